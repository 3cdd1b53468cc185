"""Photos, the frozen backbones that see them, and the cache of what they saw."""
