"""What we add to sample.py's options and drafts. docs/method.md says why, and docs/results.md measures it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from data import RANDOM, SPECIALS, Vocabulary
from noise import EFFECTS, KEEP, OPS, REPLACE, Edit
from sample import Draft, Options

SHORTLIST = 512  # words for each photo
GOING = [op for op in OPS if EFFECTS[op].old is None]  # the operations that take a word away


@dataclass
class OurDraft(Draft):
    """A flagged word is taken to be random: the model isn't shown it, and it must go, unless it is written back."""

    flagged: dict[int, float] = field(default_factory=dict)  # position: what is added to the logit of writing it back
    timed: bool = True  # a model that isn't told t has finished once it finds no edit

    def visible(self) -> list[str]:
        return [SPECIALS[RANDOM] if at in self.flagged else word for at, word in enumerate(super().visible(), 1)]

    def operations(self, at: int) -> Sequence[str]:
        if at == 0 and 0 in self.pinned:  # no new first word
            return [KEEP]
        return GOING if at in self.flagged else super().operations(at)

    def apply(self, edits: list[Edit]) -> None:
        if self.finished:
            return
        for edit in edits:
            if edit.at in self.flagged and edit.word == self.words[edit.at - 1]:  # doubted once is enough
                del self.flagged[edit.at]
                self.pinned = self.pinned | {edit.at}
        before = Draft(self.words, rng=self.rng)
        super().apply(edits)
        if self.flagged:
            moves = before.moves(self.edits[-1])
            self.flagged = {moves[at]: favour for at, favour in self.flagged.items() if at in moves}
        self.finished = not (self.timed or self.edits[-1] or any(edit.op == REPLACE for edit in edits))


@dataclass(frozen=True)
class Decoding(Options):
    """How to sample. As it stands, it is the paper's literal loop; `Decoding.of` gives a checkpoint's defaults."""

    drafts: int = 1  # starting lengths to try
    flag: bool = False  # hide the words that are known or thought to be random
    doubt: bool = False  # before editing, flag the suspect words and pin the others
    bold: bool = False  # doubt more of them, as suits a model that has learned from borrowed captions
    shortlist: int = 0  # write with only this many of the vocabulary's words, picked for each photo
    mend: bool = False  # put "a" and "an" right after writing, as evidence can favour a word that doesn't suit its own
    apart: bool = False  # edit each sentence of a caption by itself
    compiled: bool = False  # run the encoder as one graph, for a GPU
    gauged: bool = False  # be as bold as the whole caption looks wrong, and prefer a draft that reads

    @classmethod
    def of(cls, s: Any) -> "Decoding":
        flag = bool(s.told)  # a model that never saw a flag can't be shown one
        return replace(
            cls(**vars(Options.of(s))),
            drafts=s.drafts,
            flag=flag,
            doubt=flag and bool(s.blind or s.borrowed),
            bold=bool(s.borrowed),
            shortlist=SHORTLIST if flag and s.evidence else 0,
            mend=bool(s.evidence),
            apart=bool(s.evidence),
            gauged=bool(s.planted),
        )

    def adjust(self, logits: Tensor, wanted: list[tuple[OurDraft, Edit]], vocabulary: Vocabulary) -> None:
        """A doubted word is hidden from the model, but may have been right: give it a head start."""
        super().adjust(logits, wanted, vocabulary)
        favours = [[x.flagged.get(edit.at, 0.0)] for x, edit in wanted]
        if any(favour for [favour] in favours):
            hidden = [vocabulary.encode([x.words[edit.at - 1]]) for x, edit in wanted]
            logits.scatter_add_(1, logits.new_tensor(hidden).long(), logits.new_tensor(favours))
