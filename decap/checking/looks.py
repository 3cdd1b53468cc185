"""What a look at a caption finds, whoever takes it: the judge, the rule of a model that has none, or the reader."""

import math
from dataclasses import dataclass, field

from decap.english.starts import Start
from decap.english.text import sentences
from noise import Edit

RARER_MISMATCH = 2.0  # in log-odds: a judge is fitted on as many mismatches as matches, and they are rarer than that
MISMATCHES = 0.99  # suspicions from here up are kept for captions of another photo
ONE_IN_TEN = math.log(1 / 9)  # the log-odds that a caption is wrong, at which an edit's confidence is given


@dataclass
class Suspect:
    """One word."""

    log_odds: float  # that it is wrong, against "nothing in its sentence is"
    edits: list[Edit] = field(default_factory=list)  # the likeliest first. A confidence supposes that the word is wrong
    confidence: float | None = None  # from the reader: that it is wrong and the first edit puts it right, as in a Mend


@dataclass
class Look:
    start: Start
    suspects: dict[int, Suspect]  # by position, from 1
    unjudged: list[str] = field(default_factory=list)
    mismatch: float = -math.inf  # the log-odds that the caption is about another photo
    prior: float = 0.0  # the log-odds of a wrong caption that `suspects` assume
    cosines: dict[str, float] = field(default_factory=dict)  # on SigLIP: the clues of the caption beside its photo

    def by_sentence(self) -> list[list[int]]:
        """The positions of the suspects in each sentence that has any."""
        found = [[i + 1 for i in span if i + 1 in self.suspects] for span in sentences(self.start.text)]
        return [places for places in found if places]

    def chances(self, prior: float | None = None) -> dict[int, float]:
        """That each word is wrong. A sentence's words share one chance, as an error makes its neighbours look odd.

        A name is suspect only as far as no other word is, so it can't hide a wrong word beside it.
        """
        shift = 0.0 if prior is None else prior - self.prior
        chances = {}
        for places in self.by_sentence():
            odds = {at: math.exp(min(self.suspects[at].log_odds + shift, 50)) for at in places}
            of_all = 1 + sum(odds.values())
            of_free = 1 + sum(odds[at] for at in places if at not in self.start.held)
            for at in places:
                chances[at] = odds[at] / of_all / of_free if at in self.start.held else odds[at] / of_free
        return chances

    def suspicion(self) -> float:
        """The chance that the caption is wrong."""
        if self.mismatch >= 0:
            return MISMATCHES + (1 - MISMATCHES) * self.mismatch / (1 + self.mismatch)
        chances = self.chances()
        all_right = math.prod(max(0.0, 1 - sum(chances[at] for at in places)) for places in self.by_sentence())
        return MISMATCHES * (1 - all_right * sigmoid(RARER_MISMATCH - self.mismatch))


def sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def logit(chance: float) -> float:
    chance = min(max(chance, 1e-9), 1 - 1e-9)
    return math.log(chance / (1 - chance))
