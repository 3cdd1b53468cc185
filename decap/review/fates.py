"""What --write-back does with a row that nobody has reviewed. Sheets, sidecars and shards all go by this."""

from collections import Counter
from enum import Enum

from decap.cli import is_missing
from decap.english.prefix import split
from decap.result import CHANGED, FAILED, UNJUDGED, Result

TRUSTED = 0.5  # the most suspicion that a caption from scratch may have, to be written back without a review


class Fate(str, Enum):
    STAYS = "stays"
    UNCHECKED = "unchecked"  # it stays, as it failed or could not be judged
    CHANGES = "changes"  # to `Result.caption`. A `proposal` is only ever written by a review
    HELD_BACK = "held_back"  # it stays blank, as the caption that was written for it is suspect
    DROPPED = "dropped"


def fate_of(original: str, result: Result, drop_above: float | None = None, prefix: str = "") -> Fate:
    """Of the result, this reads only `status`, `suspicion` and `remaining`."""
    if result.status in (FAILED, UNJUDGED):
        return Fate.UNCHECKED
    suspicion = result.suspicion if result.remaining is None else result.remaining
    if drop_above is not None and (suspicion or 0) > drop_above:
        return Fate.DROPPED
    if is_doubtful_writing(original, result, prefix):
        return Fate.HELD_BACK
    return Fate.CHANGES if result.status == CHANGED else Fate.STAYS


def is_doubtful_writing(original: str, result: Result, prefix: str = "") -> bool:
    return result.status == CHANGED and (result.suspicion or 0) > TRUSTED and is_missing(split(original, prefix)[1])


def about(fates: Counter[Fate], drop_above: float | None) -> list[str]:
    """Lines on the rows that a write-back has left out."""
    lines = []
    if drop_above is not None:
        dropped, unchecked = fates[Fate.DROPPED], fates[Fate.UNCHECKED]
        lines.append(f"{_rows(dropped)} above {drop_above} dropped; {unchecked} failed or unjudged, and left in")
    if fates[Fate.HELD_BACK]:
        cause = f"the caption that was written has a suspicion above {TRUSTED}"
        lines.append(f"{_rows(fates[Fate.HELD_BACK])} held back, and left blank: {cause}")
    return lines


def _rows(count: int) -> str:
    return f"{count} {'row' if count == 1 else 'rows'}"
