"""A training run on any data: its corpus, its settings, and its state."""
