"""What we add to the paper, and the judge. docs/method.md explains each part."""
