"""Rules on a caption's text: its words, what it claims, its phrases, and the way from edits back to typed text."""
