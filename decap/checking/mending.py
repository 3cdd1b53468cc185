"""From the judge's edit of one word to all the edits that it takes (ours, not the paper's).

A deleted noun takes its phrase along, and "hot dog" is replaced as one thing. They are still the method's own edits.
"""

from decap.english.forms import plural
from decap.english.phrases import COMPOUNDS
from decap.english.removals import Removal
from decap.recipe.starts import Start
from noise import DELETE, INSERT, REPLACE, Edit

_PAIRS = {(first, last) for first, one in COMPOUNDS for last in (one, plural(one))}
_IN_FULL = {short: pair for pair, short in COMPOUNDS.items() if short}
_IN_FULL |= {plural(short): (first, plural(last)) for short, (first, last) in _IN_FULL.items()}


def spelled_out(
    start: Start, edits: list[Edit], removals: dict[range, dict[int, Removal]]
) -> tuple[list[Edit], dict[int, bool]]:
    """The edits, at most one at a position, and the commas for `removals.with_commas`."""
    made = {edit.at: edit for edit in edits}
    commas: dict[int, bool] = {}
    for edit in edits:
        if edit.op == REPLACE:
            run = _replacement(start, edit)
            if not any(other.at in made for other in run if other.at != edit.at):
                made |= {other.at: other for other in run}
        for span, found in removals.items():
            if edit.op == DELETE and (removal := found.get(edit.at - span.start)):
                run = [other._replace(at=span.start + other.at) for other in removal.edits(edit.confidence)]
                made |= {other.at: other for other in run}
                commas |= {span.start + at: wanted for at, wanted in removal.commas}
    return list(made.values()), commas


def _replacement(start: Start, edit: Edit) -> list[Edit]:
    """With the other half of a compound that goes, or of one that comes."""
    x = ["", *start.words, ""]
    at, new = edit.at, edit.word
    if at - 1 in start.pinned or (x[at - 1], new) in _PAIRS:
        return [edit]
    was_two = (x[at - 1], x[at]) in _PAIRS
    if new in _IN_FULL and x[at - 1] not in _IN_FULL[new] and x[at + 1] not in _IN_FULL[new]:
        first, last = _IN_FULL[new]
        opening = Edit(REPLACE if was_two else INSERT, at - 1, first, edit.confidence)
        return [opening, edit._replace(word=last)]
    return [Edit(DELETE, at - 1, None, edit.confidence), edit] if was_two else [edit]
