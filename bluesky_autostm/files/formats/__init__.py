"""One module a format. Each reads a path into channels, and leaves the choice among them to others."""
