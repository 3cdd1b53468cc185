"""Which word of a caption is wrong, and what it should be. docs/careful-edit.md explains it."""
