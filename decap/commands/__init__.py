"""The flags of each command, and what it prints."""
