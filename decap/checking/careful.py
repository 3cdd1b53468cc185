"""The careful edit (ours, not the paper's): change a word only where that is very likely right, and offer the rest.

The first look is the checkpoint's: judge.py, or rule.py where it has no judge. The second is the reader's: second.py.
rounds.py turns what they find into edits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

import sample
from decap.checking import blend, judge, rounds, rule, second
from decap.checking.looks import MISMATCHES, Look
from decap.checking.reader import Reader
from decap.checking.rereading import blank_photo
from decap.checking.vlm import Prompt
from decap.english import screening
from decap.english.starts import Row, Start, from_caption
from decap.english.text import words
from decap.files.records import Record
from decap.recipe import sampling
from decap.recipe.evidence import Embed
from decap.result import CHANGED, MISMATCH, READER, Result
from model import DECap
from sample import Decoding

DOUBTED = 0.15  # the suspicion of a written caption from which the reader writes one instead
UNREADABLE, GARBLED = -10.0, 0.7  # under this log-chance of a word ("on the side of it"), it has this suspicion

SecondLook = Callable[[Sequence[Row]], tuple[Reader, list[Prompt]]]  # the reader, once it has seen these rows' photos


@dataclass
class Batch:
    """Some rows' photos, and all that is needed to look at their captions."""

    model: DECap
    features: Tensor  # (B, V, C), from the backbone
    photos: Tensor  # as the model sees them
    options: Decoding
    embed: Embed | None  # which a judge needs

    def first_looks(self, numbers: list[int], starts: list[Start]) -> list[Look]:
        if self.model.judge is not None:
            assert self.embed
            return judge.looks(self.model, self.features[numbers], starts, self.embed)
        blank = blank_photo(self.model)
        pairs = zip(self.photos[numbers].split(1), starts, strict=True)
        return [rule.look(self.model, photo, blank, start, self.options) for photo, start in pairs]

    def both_looks(self, numbers: list[int], starts: list[Start], reader: Reader, prompts: list[Prompt]) -> list[Look]:
        """The reader has its own weights for a checkpoint without a judge, and no use for the rule."""
        has_judge = self.model.judge is not None
        firsts = self.first_looks(numbers, starts) if has_judge else [Look(start, {}) for start in starts]
        return second.looks(reader, prompts, firsts, blend.stored()["with a judge" if has_judge else "alone"])


def correct(
    batch: Batch, rows: Sequence[Row], caution: float, second_look: SecondLook | None, check_written: bool
) -> list[Result]:
    starts = [from_caption(row) for row in rows]
    results = [Result(start.words, [], start.text, 1.0, MISMATCH) for start in starts]  # if it describes nothing
    described = [i for i, row in enumerate(rows) if not screening.describes_nothing(row.given)]
    seen = second_look(rows) if second_look else None

    def looker(numbers: list[int], current: list[Start]) -> list[Look]:
        numbers = [described[i] for i in numbers]
        if seen:
            return batch.both_looks(numbers, current, seen[0], [seen[1][i] for i in numbers])
        return batch.first_looks(numbers, current)

    for i, result in zip(described, rounds.edited([starts[i] for i in described], looker, caution), strict=True):
        results[i] = result
    for i, (row, result) in enumerate(zip(rows, results, strict=True)):
        if result.status == MISMATCH:
            [written] = sampling.write(batch.model, batch.photos[i, None], [row], None, 0, batch.options)
            if seen and check_written:
                written = checked(batch, i, row, written, seen[0], seen[1][i])
            result.proposal, result.writer = written.caption, written.writer
        elif result.caption != row.given:  # a control word may be all that is new
            result.status = CHANGED
    return results


def checked(batch: Batch, number: int, row: Row, written: Result, reader: Reader, prompt: Prompt) -> Result:
    """What the edit model wrote, or if the reader doubts that, the reader's own sentence.

    Each is checked by the other, as a writer shares its own blind spots.
    """
    if not screening.can_edit(batch.model, Record(0, given=written.caption), None):  # as in another language
        return written
    doubt = written.suspicion = _by_the_reader(written.caption, reader, prompt)
    if doubt <= DOUBTED or row.control:  # the reader would leave control words out
        return written
    own = reader.write(prompt)
    if not words(own):
        written.suspicion = max(doubt, GARBLED)  # neither has a caption, so none is written back
        return written
    doubt = _by_the_reader(own, reader, prompt)
    if batch.model.judge is not None:
        doubt = max(doubt, batch.first_looks([number], [from_caption(Record(0, given=own))])[0].suspicion())
    return Result(words(own), [], own, doubt, CHANGED, writer=READER)


def _by_the_reader(caption: str, reader: Reader, prompt: Prompt) -> float:
    first = Look(from_caption(Record(0, given=caption)), {})
    [read] = second.words_of(reader, [prompt], [first])
    is_garbled = any(word.log_chance < UNREADABLE for at, word in read.items() if at > 1)
    return max(second.revised(first, read, blend.stored()["alone"]).suspicion(), GARBLED * is_garbled)


def judge_written(batch: Batch, results: list[Result]) -> None:
    """Give each sample.py's suspicion or, for a model that has none, that of a first look."""
    for i, result in enumerate(results):
        chance = sample.suspicion(batch.model, batch.photos[i, None], words(result.caption))
        if chance is None:
            result.suspicion = batch.first_looks([i], [from_caption(Record(0, given=result.caption))])[0].suspicion()
        else:
            result.suspicion = min(chance, MISMATCHES - 0.01)
