"""Old names, and what only old checkpoints and runs need. No reader of the method has to open this package."""
