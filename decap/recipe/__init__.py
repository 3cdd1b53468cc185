"""What we add to the paper's model, noise and sampler. docs/method.md explains each part."""
