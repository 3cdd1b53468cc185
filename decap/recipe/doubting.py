"""Before a given caption is edited in steps (ours, not the paper's): flag its suspect words, and pin the others."""

import torch
from torch import Tensor

from decap.english.text import UNKNOWN
from decap.recipe.rereading import blank_photo
from decap.recipe.starts import Start
from model import Captions, DECap, mask_of
from noise import DELETE, KEEP, OPS, REPLACE

# A word is flagged when its log-odds of being wrong pass a threshold. It is then favoured to be written back, by a
# constant less those log-odds. These two were chosen on COCO's validation photos:
THRESHOLDS = -1.0, -1.75, -2.5
BOLD_FAVOUR = 1.5
# And these, for a model that has also seen right captions. All log-odds move by their mean less USUAL.
USUAL = -3.0
GAUGED_FAVOUR = 2.5

# And these on Flickr8k's. A caption whose misfit passes MISFIT adds STRAY to its log-odds.
DOUBT = 2
FAVOUR = 10
MISFIT = 0.2
STRAY = 7


def flag_doubted(
    model: DECap, photos: Tensor, x: Captions, starts: list[Start], bold: bool, gauged: bool = False
) -> Captions:
    """With `bold`, several drafts of each caption come back, one after another."""
    doubled = mask_of([start.doubled for start in starts], x.ids)
    if bold:
        wrong = chances_wrong(op_chances(model, photos, x))
        if gauged:
            return flag_boldly(x, _gauged(wrong, x.is_word()), doubled, GAUGED_FAVOUR)
        return flag_boldly(x, wrong, doubled)
    return flag_suspects(model, photos, blank_photo(model), x, doubled)


def op_chances(model: DECap, photos: Tensor, x: Captions) -> Tensor:
    """Edit-FC's chances (B, L, 4)."""
    t = torch.ones(1, dtype=torch.long, device=photos.device)
    return model.edit_fc(model.encode(photos, x.shown(), t)).float().softmax(-1)


def chances_wrong(chances: Tensor) -> Tensor:
    """(B, L), from `op_chances`: that a word should go."""
    return chances[..., OPS.index(DELETE)] + chances[..., OPS.index(REPLACE)]


def _gauged(wrong: Tensor, is_word: Tensor) -> Tensor:
    """A word is doubted more where all of its caption is, and less where the rest is plainly right."""
    log_odds = wrong.logit(1e-6)
    mean = (log_odds * is_word).sum(1, keepdim=True) / is_word.sum(1, keepdim=True)
    return (log_odds + (mean - USUAL).clamp(-1, 1.5)).sigmoid()


def flag_boldly(x: Captions, wrong: Tensor, doubled: Tensor, favour: float = BOLD_FAVOUR) -> Captions:
    """For a model that has learned from borrowed captions: a draft for each of THRESHOLDS, so (B · drafts, L)."""
    log_odds = wrong.logit(1e-6).masked_fill(doubled, 10)
    thresholds = log_odds.new_tensor(THRESHOLDS).repeat(len(x.ids))[:, None]
    log_odds = log_odds.repeat_interleave(len(THRESHOLDS), 0)
    x = Captions(*(field.repeat_interleave(len(THRESHOLDS), 0) for field in x))
    return _flagged(x, log_odds > thresholds, (favour - log_odds).clamp(0, 3))


def _flagged(x: Captions, suspect: Tensor, favour: Tensor) -> Captions:
    flagged = suspect & x.is_word() & ~x.pinned
    return Captions(x.ids, flagged, x.pinned | (x.is_word() & ~flagged), favour * flagged)


def flag_suspects(model: DECap, photos: Tensor, blank: Tensor, x: Captions, doubled: Tensor) -> Captions:
    """For a model that has learned only from noise made word by word. It seldom doubts a fluent caption."""
    seen = op_chances(model, photos, x)
    blind = op_chances(model, blank, x)
    is_word = x.is_word()
    wrong = chances_wrong(seen)

    # A caption that looks worse beside its photo than alone is about another photo.
    worse = (blind - seen)[..., OPS.index(KEEP)] * is_word
    misfit = worse.sum(1, keepdim=True) / is_word.sum(1, keepdim=True)
    log_odds = wrong.logit(1e-6) + STRAY * (misfit > MISFIT)
    log_odds = log_odds.masked_fill(doubled & (x.ids != UNKNOWN), FAVOUR)

    return _flagged(x, log_odds > DOUBT, (FAVOUR - log_odds).clamp(min=0))
