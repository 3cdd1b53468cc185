"""Before a given caption is edited in steps (ours, not the paper's): flag its suspect words, and pin the others."""

import math

import torch
from torch import Tensor

from data import PAD, START, UNKNOWN
from decap.english.starts import Start
from decap.recipe.decoding import Decoding
from decap.recipe.network import OurDECap
from decap.recipe.rereading import blank_photo, log_chances
from noise import DELETE, KEEP, OPS, REPLACE

# A word is flagged when its log-odds of being wrong pass a threshold. It is then favoured to be written back, by a
# constant less those log-odds. These two were chosen on COCO's validation photos:
THRESHOLDS = -1.0, -1.75, -2.5
BOLD_FAVOUR = 1.5
# And these, for a model that has also seen right captions. All log-odds move by their mean less USUAL.
USUAL = -3.0
GAUGED_FAVOUR = 2.5
# But a nearly right caption loses only the words that are plainly wrong, and the one that is most out of place.
NEARLY_RIGHT = -2.5
PLAINLY_WRONG = 1.5
OUT_OF_PLACE = 3.5

# And these on Flickr8k's. A caption whose misfit passes MISFIT adds STRAY to its log-odds.
DOUBT = 2
FAVOUR = 10
MISFIT = 0.2
STRAY = 7


Flags = dict[int, float]  # each doubted word's position, and how much it is favoured to be written back


def flags(model: OurDECap, photos: Tensor, starts: list[Start], options: Decoding) -> list[list[Flags]]:
    """For each caption, the flags of each of its drafts."""
    ids = model.ids_of([start.words for start in starts])  # (B, L)
    doubled = torch.tensor([[at in start.doubled for at in range(ids.shape[1])] for start in starts], device=ids.device)
    if options.bold:
        log_odds, favours = _boldly(model, photos, ids, doubled, options.gauged)
    else:
        log_odds, favours = _warily(model, photos, ids, doubled)

    found = []
    for start, odds, favour in zip(starts, log_odds.tolist(), favours.tolist(), strict=True):
        places = range(1, len(start.words) + 1)
        thresholds = THRESHOLDS if options.bold else [DOUBT]
        found.append([{at: favour[at] for at in places if odds[at] > threshold} for threshold in thresholds])
    return found


def op_chances(model: OurDECap, photos: Tensor, ids: Tensor) -> Tensor:
    """Edit-FC's chances (B, L, 4)."""
    t = torch.ones(1, dtype=torch.long, device=photos.device)
    return model.edit_fc(model.encode(photos, ids, t)).float().softmax(-1)


def chances_wrong(chances: Tensor) -> Tensor:
    """(B, L), from `op_chances`: that a word should go."""
    return chances[..., OPS.index(DELETE)] + chances[..., OPS.index(REPLACE)]


def _boldly(model: OurDECap, photos: Tensor, ids: Tensor, doubled: Tensor, gauged: bool) -> tuple[Tensor, Tensor]:
    """Each word's log-odds of being wrong, and its favour, for a model that has learned from borrowed captions."""
    log_odds = chances_wrong(op_chances(model, photos, ids)).logit(1e-6)
    if gauged:
        for b, length in enumerate((ids != PAD).sum(1).tolist()):
            log_odds[b, 1:length] = _gauged(model, photos[b, None], ids[b, :length], log_odds[b, 1:length])
    log_odds = log_odds.masked_fill(doubled, 10)
    return log_odds, ((GAUGED_FAVOUR if gauged else BOLD_FAVOUR) - log_odds).clamp(0, 3)


def _gauged(model: OurDECap, photo: Tensor, ids: Tensor, log_odds: Tensor) -> Tensor:
    """One caption's log-odds (words), made as bold as the whole of it looks wrong.

    Edit-FC's doubts alone don't tell, as it also doubts a right caption that is put in an unusual way. A caption of
    another photo has doubted content words, and yet is put in the usual way.
    """
    own, likeliest = log_chances(model, photo, model.word_evidence(photo), ids)
    content = model.content[ids[1:]]
    doubt = log_odds[content].sum() / content.sum().clamp(min=1)
    if doubt + own.quantile(0.5) > NEARLY_RIGHT:
        return log_odds + (log_odds.mean() - USUAL).clamp(-1, 1.5)

    # A word is out of place where the model is sure of another. Beside a word that is only unusual, it is sure of none.
    oddness = (log_odds - own + 3 * likeliest).masked_fill(ids[1:] == UNKNOWN, -math.inf)
    oddest = (oddness == oddness.max()) & (oddness > OUT_OF_PLACE)
    flagged = oddest | (log_odds > PLAINLY_WRONG)
    return torch.where(flagged, log_odds.clamp(min=-0.5), -math.inf)  # -0.5 passes all the THRESHOLDS


def _warily(model: OurDECap, photos: Tensor, ids: Tensor, doubled: Tensor) -> tuple[Tensor, Tensor]:
    """The same for a model that has learned only from noise made word by word. It seldom doubts a fluent caption."""
    seen = op_chances(model, photos, ids)
    blind = op_chances(model, blank_photo(model), ids)

    # A caption that looks worse beside its photo than alone is about another photo.
    misfit = _mean((blind - seen)[..., OPS.index(KEEP)], ids)
    log_odds = chances_wrong(seen).logit(1e-6) + STRAY * (misfit > MISFIT)
    log_odds = log_odds.masked_fill(doubled & (ids != UNKNOWN), FAVOUR)
    return log_odds, (FAVOUR - log_odds).clamp(min=0)


def _mean(values: Tensor, ids: Tensor) -> Tensor:
    """(B, 1): over each caption's words."""
    is_word = ids > START
    return (values * is_word).sum(1, keepdim=True) / is_word.sum(1, keepdim=True)
