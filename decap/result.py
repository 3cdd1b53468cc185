"""What DECap gives back for one photo: the caption, every edit that made it, and what it doubts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from noise import Edit, apply

KEPT = "kept"
CHANGED = "changed"  # a caption written from scratch counts as changed
UNJUDGED = "unjudged"  # not a sentence that the model can weigh, so left as it is
MISMATCH = "mismatch"  # about another photo: left as it is, with a new caption as `proposal`
FAILED = "failed"  # a row that could not be done, for the reason in `problem`
STATUSES = KEPT, CHANGED, UNJUDGED, MISMATCH, FAILED
EDIT_MODEL, READER = "edit model", "reader"  # who may write a caption from scratch
IN_DOUBT = 0.05  # the suspicion from which a word is worth a person's look


@dataclass
class Doubt:
    at: int  # counts the words of `start` from 1
    word: str
    suspicion: float  # the chance that this word is wrong
    alternatives: list[str]  # the likeliest first


@dataclass
class Result:
    start: list[str]
    edits: list[list[Edit]]  # what each pass did
    caption: str
    suspicion: float | None = None  # after a careful edit: the chance that the given caption is wrong
    status: str = KEPT
    doubts: list[Doubt] = field(default_factory=list)  # after a careful edit, in the order of the words
    unjudged: list[str] = field(default_factory=list)  # the words that could not be weighed
    proposal: str | None = None  # a caption to look at: with the less sure edits too, or a new one for a mismatch
    problem: str | None = None  # why a row among many failed
    offered: list[list[Edit]] = field(default_factory=list)  # the passes from `start` to `proposal`, if no mismatch
    remaining: float | None = None  # where a careful edit changed the caption: the suspicion of the new one
    confidence: float | None = None  # of the least sure edit that `proposal` adds: a lower `caution` makes them all
    writer: str | None = None  # of a caption from scratch, or of a mismatch's `proposal`: EDIT_MODEL or READER

    def main_doubts(self) -> list[Doubt]:
        """Those to show to a person: the words in doubt, and any that come near the most doubted one."""
        least = min(IN_DOUBT, max((doubt.suspicion for doubt in self.doubts), default=0.0) / 4)
        return [doubt for doubt in self.doubts if doubt.suspicion >= least]

    def passes(self) -> Iterator[tuple[int, list[str], list[Edit]]]:
        """Each pass that did something: its number, the words that it found, and its edits."""
        x = self.start
        for number, edits in enumerate(self.edits, 1):
            if edits:
                yield number, x, edits
            x = apply(x, edits)
