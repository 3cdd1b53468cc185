"""Caption files as people keep them, and downloads."""
