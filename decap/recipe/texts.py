"""The text tower, for callers of `run_rows` who have a model but no Captioner."""

from collections.abc import Sequence

from torch import Tensor

from decap.images import vision
from decap.recipe.network import OurDECap

_backbones: dict[tuple[str, str], vision.Backbone] = {}


def embed_for(model: OurDECap, texts: Sequence[str]) -> Tensor:
    key = str(model.backbone), str(model.segment.device)
    if key not in _backbones:
        _backbones[key] = vision.Backbone.of(model.backbone, None, str(model.segment.device))
    return _backbones[key].embed(texts)
