"""Before a given caption is edited in steps (ours, not the paper's): flag its suspect words, and pin the others."""

import torch
from torch import Tensor

from model import DECap
from noise import DELETE, KEEP, OPS, REPLACE
from tensors import Captions
from text import UNKNOWN

# Chosen on Flickr8k's dev photos. A word is flagged when its log-odds of being wrong pass DOUBT, and is then favoured
# to be written back, by FAVOUR less those log-odds. A caption whose misfit passes MISFIT adds STRAY to them.
DOUBT = 2
FAVOUR = 10
MISFIT = 0.2
STRAY = 7


def op_chances(model: DECap, photos: Tensor, x: Captions) -> Tensor:
    """Edit-FC's chances (B, L, 4)."""
    t = torch.ones(1, dtype=torch.long, device=photos.device)
    return model.edit_fc(model.encode(photos, x.shown(), t)).float().softmax(-1)


def flag_suspects(model: DECap, photos: Tensor, blank: Tensor, x: Captions, doubled: Tensor) -> Captions:
    seen = op_chances(model, photos, x)
    blind = op_chances(model, blank, x)
    is_word = x.is_word()
    wrong = seen[..., OPS.index(DELETE)] + seen[..., OPS.index(REPLACE)]  # (B, L)

    # A caption that looks worse beside its photo than alone is about another photo.
    worse = (blind - seen)[..., OPS.index(KEEP)] * is_word
    misfit = worse.sum(1, keepdim=True) / is_word.sum(1, keepdim=True)
    log_odds = wrong.logit(1e-6) + STRAY * (misfit > MISFIT)
    log_odds = log_odds.masked_fill(doubled & (x.ids != UNKNOWN), FAVOUR)

    flagged = is_word & ~x.pinned & (log_odds > DOUBT)
    favour = (FAVOUR - log_odds).clamp(min=0) * flagged
    return Captions(x.ids, flagged, x.pinned | (is_word & ~flagged), favour)
