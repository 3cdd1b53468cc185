"""From looks to a Result: make the sure changes, look again at what they leave, and offer the less sure ones."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from decap.checking.looks import MISMATCHES, Look
from decap.checking.mending import Mend, mends
from decap.english.changes import Change, merged, passes, slips, typed
from decap.english.starts import Start, from_caption
from decap.english.text import FUNCTION_WORDS
from decap.files.records import Record
from decap.result import CHANGED, IN_DOUBT, MISMATCH, Doubt, Result
from noise import REPLACE, apply

ROUNDS = 3  # of changes. A wrong word makes its neighbours look wrong too, so a sentence gets one change a round
LISTED = 0.002  # the suspicion from which a word is among the doubts
SLIP = 0.97  # the suspicion of a loop, a loose end or a doubled word, which no photo is needed to see
SUITS = -3.0  # the log-odds of a mismatch under which a caption suits its photo well. Chosen on validation photos
LOOSE = 0.5  # the confidence in deleting the first two: a loop may be meant, and an end may be worth finishing

Looker = Callable[[list[int], list[Start]], list[Look]]  # at these captions, of the rows with these numbers


@dataclass
class _Row:
    """A caption on its way."""

    start: Start  # as it is now
    origins: list[int | None]  # where each of its words stood at first. A new one stood nowhere
    result: Result = field(init=False)

    def __post_init__(self) -> None:
        self.result = Result(self.start.words, [], self.start.text)


def edited(starts: list[Start], looker: Looker, caution: float) -> list[Result]:
    rows = [_Row(start, list(range(1, len(start.words) + 1))) for start in starts]
    going = list(range(len(rows)))
    for turn in range(ROUNDS + 1):
        looks = looker(going, [_without_slips(rows[i].start) for i in going]) if going else []
        looks = looks if turn else [_unless_one_word(look, i, looker) for i, look in enumerate(looks)]
        bar = caution if turn < ROUNDS else 1.0
        going = [i for i, look in zip(going, looks, strict=True) if _round(rows[i], look, caution, bar)]
    return [row.result for row in rows]


def _unless_one_word(look: Look, number: int, looker: Looker) -> Look:
    """A wrong subject makes a caption look like a mismatch. It is none, if one change makes it suit the photo well."""
    found = mends(look, 1.0) if look.mismatch >= 0 else []
    if not found:
        return look
    [mended] = looker([number], [from_caption(Record(0, given=typed(look.start, found[0].change)))])
    return replace(look, mismatch=mended.mismatch) if mended.mismatch < SUITS else look


def _without_slips(start: Start) -> Start:
    """Their words are set aside, so that they don't hide a wrong one."""
    places = {at for slip in slips(start) for at in slip.places}
    return replace(start, pinned=start.pinned | places, held=start.held | places, aside=start.aside | places)


def _round(row: _Row, look: Look, caution: float, bar: float) -> bool:
    """Make the changes that are surer than `bar`, or if there are none, offer the others. True if any were made."""
    result, start = row.result, row.start
    garbled = slips(start) if look.mismatch < 0 else []
    chances = look.chances() | {at: SLIP for slip in garbled for at in slip.places}
    suspicion = max(look.suspicion(), MISMATCHES * SLIP * bool(garbled))
    if result.edits:
        result.remaining = suspicion
    else:
        _describe(result, look, chances, start)
        result.suspicion = suspicion

    of_slips = [
        Mend(slip.places[0], slip.change, SLIP if _is_doubled(start, slip.places) else LOOSE) for slip in garbled
    ]
    of_words = [mend for mend in mends(look, caution) if row.origins[mend.at - 1] and look.mismatch < 0]
    sure = [mend for mend in of_slips if mend.confidence > bar] + _leading(of_words, look, bar)
    if sure:
        _make(row, look, sure)
    elif of_slips or of_words:
        change = _merged(start, of_slips + of_words)
        result.proposal = typed(start, change)
        result.offered = result.edits + passes(start, change)
        result.confidence = min(edit.confidence for edit in change.edits)
    return bool(sure)


def _is_doubled(start: Start, places: list[int]) -> bool:
    return start.doubled.issuperset(places)


def _leading(found: list[Mend], look: Look, bar: float) -> list[Mend]:
    """The sure ones that pass over no word that is more doubted than theirs."""
    chances = look.chances()
    sure = [mend for mend in found if mend.confidence > bar]
    touched = {edit.at for mend in sure for edit in mend.change.edits} | {mend.at for mend in sure}
    staying = max((chance for at, chance in chances.items() if at not in touched), default=0.0)
    return [mend for mend in sure if chances[mend.at] >= staying]


def _merged(start: Start, found: list[Mend]) -> Change:
    surest_first = sorted(found, key=lambda mend: -mend.confidence)
    return merged(start, [mend.change.as_sure_as(mend.confidence) for mend in surest_first])


def _describe(result: Result, look: Look, chances: dict[int, float], start: Start) -> None:
    """What the first round found in the given caption."""
    least = min(LISTED, max(chances.values(), default=0.0))
    result.doubts = [_doubt(look, at, chance) for at, chance in sorted(chances.items()) if chance >= least]
    doubted = {doubt.word for doubt in result.doubts if doubt.suspicion >= IN_DOUBT}
    claimed = {word for at, word in enumerate(start.words, 1) if at not in start.aside}
    aside = [word for word in start.without_markup()[0].words if word not in claimed and word not in FUNCTION_WORDS]
    result.unjudged = list(dict.fromkeys([word for word in look.unjudged if word not in doubted] + aside))
    if look.mismatch >= 0:
        result.status = MISMATCH


def _doubt(look: Look, at: int, suspicion: float) -> Doubt:
    edits = look.suspects[at].edits if at in look.suspects else []
    alternatives = [edit.word for edit in edits if edit.op == REPLACE]
    return Doubt(at, look.start.words[at - 1], suspicion, alternatives[:3])


def _make(row: _Row, look: Look, sure: list[Mend]) -> None:
    result, start = row.result, row.start
    if result.edits:  # a word that an earlier error had hidden gets the doubt that it has now
        doubts = {doubt.at: doubt for doubt in result.doubts}
        chances = look.chances()
        for mend in sure:
            origin = row.origins[mend.at - 1]
            if origin:
                doubts[origin] = replace(_doubt(look, mend.at, chances.get(mend.at, SLIP)), at=origin)
        result.doubts = [doubts[at] for at in sorted(doubts)]

    change = _merged(start, sure)
    controls = start.pinned - start.held
    is_control = [at in controls for at in range(1, len(start.words) + 1)]
    for edits in passes(start, change):
        result.edits.append(edits)
        blank = [edit._replace(word=None) for edit in edits]
        row.origins, is_control = apply(row.origins, blank), apply(is_control, blank)
    result.caption, result.status = typed(start, change), CHANGED
    row.start = from_caption(Record(0, given=result.caption))
    row.start.pinned |= {at for at, pinned in enumerate(is_control, 1) if pinned}
