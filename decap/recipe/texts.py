"""The text tower, for callers of `sample.run` who have a model but no Captioner."""

from collections.abc import Sequence

from torch import Tensor

from decap.images import vision
from model import DECap

_backbones: dict[tuple[str, str], vision.Backbone] = {}


def embed_for(model: DECap, texts: Sequence[str]) -> Tensor:
    key = str(model.backbone), str(model.segment.device)
    if key not in _backbones:
        _backbones[key] = vision.Backbone.of(model.backbone, None, str(model.segment.device))
    return _backbones[key].embed(texts)
