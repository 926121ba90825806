"""A scanning tunneling microscope as an ophyd device."""
