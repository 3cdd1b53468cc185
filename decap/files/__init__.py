"""Caption files as people keep them."""
