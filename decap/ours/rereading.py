"""Rereading a caption (ours, not the paper's): flag each word in turn, and ask the model what belongs there.

The careful edit finds wrong words this way, and editing chooses among its drafts. Shapes: N places, D the width.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from decap.text import RANDOM
from model import DECap
from noise import KEEP, OPS, REPLACE


def reread(model: DECap, photo: Tensor, ids: Tensor, places: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The hidden state (N, D) at each place of a caption (L) when it alone is flagged.

    And Edit-FC's log-odds (N) of a REPLACE there, when nothing is.
    """
    rows, places = list(range(len(places))), list(places)
    flagged = ids.repeat(len(places) + 1, 1)  # the last row gets no flag
    flagged[rows, places] = RANDOM
    h = model.encode(photo, flagged, ids.new_ones(1))
    ops = model.edit_fc(h[-1, places]).float()
    return h[rows, places], ops[:, OPS.index(REPLACE)] - ops[:, OPS.index(KEEP)]


def blank_photo(model: DECap) -> Tensor:
    """What the model sees of no photo at all."""
    return model.see(model.segment.new_zeros(1, *model.backbone["shape"]))


def usage_vectors(model: DECap) -> Tensor:
    """A unit vector for each word of the vocabulary. They are alike where words are used alike."""
    table = model.language_fc.weight.detach()
    return F.normalize(table - table.mean(0), dim=1)
