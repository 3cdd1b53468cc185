"""The careful edit (ours, not the paper's): change a word only where that is very likely right, and offer the rest.

The first look is the checkpoint's: judge.py, or rule.py where it has no judge. The second is the reader's: second.py.
rounds.py turns what they find into edits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from data import SIGLIP
from decap.checking import judge, rounds, rule, second
from decap.checking.looks import MISMATCHES, Look, sigmoid
from decap.checking.reader import Reader
from decap.checking.rereading import blank_photo
from decap.checking.vlm import Prompt
from decap.english import screening
from decap.english.starts import Row, Start, from_caption
from decap.files.records import Record
from decap.recipe import sampling
from decap.recipe.evidence import Embed
from decap.result import CHANGED, MISMATCH, Result
from model import DECap
from sample import Decoding

# For a written caption, on SigLIP. They were chosen on validation photos.
NONSENSE = 0.033  # the cosine with its photo, under which it is more likely wrong than not
SPREAD = 0.015  # of that cosine, for one unit of log-odds
USUAL, STRANGE = 0.7, 0.2  # a photo's usual cosine with the mean training photo, and the weight of falling short of it

SecondLook = Callable[[Sequence[Row]], tuple[Reader, list[Prompt]]]  # the reader, once it has seen these rows' photos


@dataclass
class Batch:
    """Some rows' photos, and all that is needed to look at their captions."""

    model: DECap
    features: Tensor  # (B, V, C), from the backbone
    photos: Tensor  # as the model sees them
    options: Decoding
    embed: Embed

    def first_looks(self, numbers: list[int], starts: list[Start]) -> list[Look]:
        if self.model.judge is not None:
            return judge.looks(self.model, self.features[numbers], starts, self.embed)
        blank = blank_photo(self.model)
        pairs = zip(self.photos[numbers].split(1), starts, strict=True)
        return [rule.look(self.model, photo, blank, start, self.options) for photo, start in pairs]


def correct(batch: Batch, rows: Sequence[Row], caution: float, second_look: SecondLook | None) -> list[Result]:
    starts = [from_caption(row) for row in rows]
    results = [Result(start.words, [], start.text, 1.0, MISMATCH) for start in starts]  # if it describes nothing
    described = [i for i, row in enumerate(rows) if not screening.describes_nothing(row.given)]
    seen = second_look([rows[i] for i in described]) if second_look and described else None

    def looker(numbers: list[int], current: list[Start]) -> list[Look]:
        looks = batch.first_looks([described[i] for i in numbers], current)
        if seen:
            reader, prompts = seen
            looks = second.looks(reader, [prompts[i] for i in numbers], looks, caution)
        return looks

    for i, result in zip(described, rounds.edited([starts[i] for i in described], looker, caution), strict=True):
        results[i] = result
    for photo, row, result in zip(batch.photos.split(1), rows, results, strict=True):
        if result.status == MISMATCH:
            result.proposal = sampling.write(batch.model, photo, [row], None, 0, batch.options)[0].caption
        elif result.caption != row.given:  # a control word may be all that is new
            result.status = CHANGED
    return results


def judge_written(batch: Batch, results: list[Result]) -> None:
    """Give each a suspicion. A first look misses the model's own nonsense about a diagram. A plain cosine doesn't."""
    captions = [result.caption for result in results]
    evidence = batch.model.evidence
    if evidence and batch.model.backbone["name"] == SIGLIP:
        photos = batch.features[:, 0].float().cpu()
        unlike = (USUAL - F.cosine_similarity(photos, evidence.photo_centre[:1].cpu())).clamp(min=0)
        fits = F.cosine_similarity(photos, batch.embed(captions)) - STRANGE * unlike
        suspicions = [MISMATCHES * sigmoid((NONSENSE - fit) / SPREAD) for fit in fits.tolist()]
    else:
        starts = [from_caption(Record(0, given=caption)) for caption in captions]
        suspicions = [look.suspicion() for look in batch.first_looks(list(range(len(starts))), starts)]
    for result, suspicion in zip(results, suspicions, strict=True):
        result.suspicion = suspicion
