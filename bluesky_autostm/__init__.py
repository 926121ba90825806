"""A scanning tunneling microscope that tunes itself."""
