"""Which checkpoint is meant where none is named."""

from pathlib import Path

from decap.cli import BUNDLED, FLICKR8K


def checkpoint_for(checkpoint: str | Path | None, backbone_weights: str | None) -> Path:
    """Without a checkpoint, the bundled model; or the Flickr8k one, if the weights given are its backbone's."""
    if checkpoint or not backbone_weights:
        return Path(checkpoint or BUNDLED)
    from decap.images.dino import is_dinov2  # brings torch

    return FLICKR8K if is_dinov2(backbone_weights) else BUNDLED
