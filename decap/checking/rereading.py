"""Rereading a caption (ours, not the paper's): flag each word in turn, and ask the model what belongs there.

The careful edit finds wrong words this way.
Shapes: S captions, L positions, N places, D the width.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from data import RANDOM
from model import DECap
from noise import KEEP, OPS, REPLACE


def reread_all(model: DECap, photos: Tensor, ids: Tensor, owner: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden state (N, D) at each place when it alone is flagged. `owner` (N) says in which caption (S, L) it is.

    And Edit-FC's log-odds (N, 4) of each operation there against KEEP, when nothing is. One photo may serve them all.
    """
    flagged = ids[owner].scatter(1, places[:, None], RANDOM)
    if len(photos) > 1:
        photos = torch.cat([photos[owner], photos])
    h = model.encode(photos, torch.cat([flagged, ids]), ids.new_ones(1))  # (N + S, L, D)
    ops = model.edit_fc(h[len(places) + owner, places]).float()
    return h[torch.arange(len(places), device=h.device), places], ops - ops[:, OPS.index(KEEP), None]


def reread(model: DECap, photo: Tensor, ids: Tensor, places: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The same for one caption (L), with only the log-odds (N) of a REPLACE."""
    at = ids.new_tensor(list(places))
    h, log_odds = reread_all(model, photo, ids[None], torch.zeros_like(at), at)
    return h, log_odds[:, OPS.index(REPLACE)]


def blank_photo(model: DECap) -> Tensor:
    """What the model sees of no photo at all."""
    return model.see(model.segment.new_zeros(1, *model.backbone["shape"]))


def usage_vectors(model: DECap) -> Tensor:
    """A unit vector for each word of the vocabulary. They are alike where words are used alike."""
    table = model.language_fc.weight.detach()
    return F.normalize(table - table.mean(0), dim=1)
