"""What is wrong with a data set: counts that add up over rows and shards, as JSON and as a few lines."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from decap.english.text import words
from decap.pipeline import advice
from decap.result import CHANGED, FAILED, READER, STATUSES, UNJUDGED, Result
from decap.review.fates import TRUSTED

_DOUBTED = 0.25  # the suspicion from which a word counts as doubted. The page highlights it from there too
_BINS = 1000  # of suspicion. Bin n holds what is above (n - 1) / _BINS, up to n / _BINS
_KEPT = 2000  # words in a count. Rarer ones are forgotten, so that memory doesn't grow with the rows
_LISTED = 50  # words in summary.json
_OUTCOMES = "written", "by_reader", "held_back", "fixed", "offered"
_SHARES = {"1%": 0.01, "5%": 0.05, "10%": 0.1, "25%": 0.25}


class Summary:
    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.bins: Counter[str] = Counter()  # by number, as text, which is what JSON has for keys
        self.checked: Counter[str] = Counter()  # the same bins, of given captions alone
        self.confidences: Counter[str] = Counter()  # and of the offers' confidence
        self.outcomes: Counter[str] = Counter()  # _OUTCOMES, and the "rows" that they were counted in
        self.doubted: Counter[str] = Counter()
        self.offered: Counter[str] = Counter()  # "cat dog": how often dog was the first offer for cat
        self.unknown: Counter[str] = Counter()
        self.words: Counter[str] = Counter()  # "all" and "unknown"

    def add(self, original: str, result: Result, unknown: Sequence[str] = ()) -> None:
        """One row, with those of its words that the model doesn't know."""
        if result.status == FAILED:
            self.statuses[FAILED] += 1
            return
        self.statuses[result.status] += 1
        is_written = result.status == CHANGED and result.writer is not None
        self.outcomes.update(
            rows=1,
            written=int(is_written),
            by_reader=int(is_written and result.writer == READER),
            held_back=int(is_written and (result.suspicion or 0) > TRUSTED),
            fixed=int(result.status == CHANGED and not is_written),
            offered=int(bool(result.offered)),
        )
        if result.confidence is not None:
            self.confidences[_bin(result.confidence)] += 1
        self.words.update(all=len(words(original)), unknown=len(unknown))
        self.unknown.update(unknown)
        if result.suspicion is not None and result.status != UNJUDGED:
            self.bins[_bin(result.suspicion)] += 1
            if not is_written:
                self.checked[_bin(result.suspicion)] += 1
        for doubt in result.doubts:
            if doubt.suspicion >= _DOUBTED:
                self.doubted[doubt.word] += 1
                self.offered.update(f"{doubt.word} {word}" for word in doubt.alternatives[:1])
        self._forget_rare_words()

    def counts(self) -> dict[str, dict[str, int]]:
        """As plain data, which `merge` takes."""
        return {name: dict(_commonest(counter, _KEPT)) for name, counter in vars(self).items()}

    def merge(self, counts: dict[str, dict[str, int]]) -> None:
        for name, counter in vars(self).items():
            counter.update(counts.get(name, {}))
        self._forget_rare_words()

    def _forget_rare_words(self) -> None:
        for counter in self.doubted, self.offered, self.unknown:
            if len(counter) > 10 * _KEPT:
                for word, _ in _commonest(counter)[_KEPT:]:
                    del counter[word]

    def histogram(self) -> list[int]:
        """The rows in each tenth of suspicion."""
        tenths = [0] * 10
        for number, count in self.bins.items():
            tenths[max(int(number) - 1, 0) * 10 // _BINS] += count
        return tenths

    def threshold(self, share: float) -> float:
        """The lowest suspicion that at most this share of the judged rows is above."""
        room = share * self.bins.total()
        for number in range(_BINS, 0, -1):
            room -= self.bins[str(number)]
            if room < 0:
                return number / _BINS
        return 0.0

    def _offers(self, word: str) -> dict[str, int]:
        pairs = [(pair.partition(" "), count) for pair, count in _commonest(self.offered)]
        return dict([(offer, count) for (doubted, _, offer), count in pairs if doubted == word][:5])

    def _has_outcomes(self) -> bool:
        """The shards' results of release 0.4 and before have none."""
        return self.outcomes["rows"] == self.statuses.total() - self.statuses[FAILED]

    def _advice(self) -> advice.Advice | None:
        return advice.advice(_by_value(self.checked), _by_value(self.confidences)) if self._has_outcomes() else None

    def as_json(self) -> dict[str, Any]:
        advised = self._advice()
        doubted = _commonest(self.doubted, _LISTED)
        return {
            "rows": self.statuses.total(),
            **{status: self.statuses[status] for status in STATUSES},
            **{name: self.outcomes[name] if self._has_outcomes() else None for name in _OUTCOMES},
            "advice": advised and advised._asdict(),
            "histogram": self.histogram(),
            "worst_above": {name: self.threshold(share) for name, share in _SHARES.items() if self.bins},
            "doubted": [dict(word=word, count=count, offered=self._offers(word)) for word, count in doubted],
            "unknown": [dict(word=word, count=count) for word, count in _commonest(self.unknown, _LISTED)],
            "unknown_share": self.words["unknown"] / max(self.words["all"], 1),
        }

    def lines(self) -> list[str]:
        """The last is the count of each status."""
        lines = []
        if self.bins:
            line = f"suspicion, in tenths from 0 to 1: {' '.join(map(str, self.histogram()))}"
            if self.bins.total() >= 10:
                line += f". The worst tenth of the rows is above {self.threshold(0.1)}"
            lines.append(line)
        doubted = []
        for word, count in _commonest(self.doubted, 6):
            offers = ", ".join(list(self._offers(word))[:2])
            doubted.append(f"{word} {count} ({offers})" if offers else f"{word} {count}")
        if doubted:
            lines.append(f"most doubted, with what was offered: {', '.join(doubted)}")
        if self.unknown:
            listed = ", ".join(f"{word:.30} {count}" for word, count in _commonest(self.unknown, 8))
            lines.append(f"unknown to the model, {self.words['unknown'] / self.words['all']:.1%} of words: {listed}")
        if self.bins and self._has_outcomes():
            lines.append(self._about_outcomes())
        advised = self._advice()
        if advised:
            lines += advice.lines(advised, self.outcomes["held_back"])
        rows = self.statuses.total()
        return [*lines, f"{rows} {'row' if rows == 1 else 'rows'}: {self.tally()}"]

    def _about_outcomes(self) -> str:
        written, by_reader, held_back, fixed, offered = (self.outcomes[name] for name in _OUTCOMES)
        of_them = f" ({by_reader} by the reader, {held_back} too suspect to keep)" if by_reader or held_back else ""
        return f"{written} written{of_them}, {fixed} fixed, {offered} with an offer"

    def tally(self) -> str:
        return ", ".join(f"{self.statuses[status]} {status}" for status in STATUSES)


def _bin(chance: float) -> str:
    return str(math.ceil(chance * _BINS))


def _by_value(bins: Counter[str]) -> dict[float, int]:
    """Each bin's middle, with its count."""
    return {abs(int(number) - 0.5) / _BINS: count for number, count in bins.items()}


def _commonest(counter: Counter[str], most: int | None = None) -> list[tuple[str, int]]:
    """Ties go by the alphabet, so the order in which shards finish doesn't matter."""
    return sorted(counter.items(), key=lambda item: (-item[1], item[0]))[:most]
