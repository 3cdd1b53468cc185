"""Which row a decision belongs to: the one with its photo's content, its column, and a caption that it knows.

A decision knows the caption that was reviewed, the one decided on, and any that an earlier export may have written. So
it finds its row before and after writing back. identity.js has the same rules, for the browser's storage and imports.
"""

import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Identity(NamedTuple):
    """Of a row, which has one caption, or of a decision."""

    photo: str | None  # None where the photo is not found
    column: str
    captions: Sequence[str]  # their fingerprints
    image: str  # the name tells copies of a photo apart, and stands in for one that is not found
    nth: int  # among the captions under that name and column, from 1, which tells identical captions apart


# What a row must share with a decision besides, tried in this order.
_LIKENESSES: list[Callable[[Identity], object]] = [
    lambda it: (it.image, it.nth),
    lambda it: it.image,  # a caption of the photo was added or removed
    lambda it: it.photo,  # the photo was renamed
]


def content_of(photo: Path | bytes | None) -> str | None:
    try:
        data = photo.read_bytes() if isinstance(photo, Path) else photo
    except OSError:
        return None
    return None if data is None else hashlib.sha256(data).hexdigest()[:16]


def fingerprint(caption: str) -> str:
    """Short, as it only tells one photo's captions apart. Blind to spacing, which a file may not keep as typed."""
    spaced = re.sub("[\t-\r ]+", " ", caption).strip(" ")
    return f"{zlib.crc32(spaced.encode('utf-16-le', 'surrogatepass')):08x}"


def nths(names: Iterable[tuple[str, str]]) -> list[int]:
    """Each row's `nth`, from the rows' images and columns."""
    seen: Counter[tuple[str, str]] = Counter()
    numbers = []
    for name in names:
        seen[name] += 1
        numbers.append(seen[name])
    return numbers


def match(decisions: dict[int, Identity], rows: dict[int, Identity]) -> dict[int, int]:
    """The row of each decision that has one. No row gets two."""
    found: dict[int, int] = {}
    for likeness in _LIKENESSES:
        taken = set(found.values())
        free = defaultdict(list)
        for index, row in rows.items():
            if index not in taken and likeness(row) is not None:
                free[likeness(row), row.column, row.captions[0]].append(index)
        for number, decision in decisions.items():
            if number in found:
                continue
            firsts = []  # the first row wins, whichever caption it holds, so that writing back changes no match
            for caption in decision.captions:
                alike = free.get((likeness(decision), decision.column, caption), [])
                first = next((index for index in alike if not differ(decision, rows[index])), None)
                if first is not None:
                    firsts.append((first, alike))
            if firsts:
                found[number], alike = min(firsts)
                alike.remove(found[number])
    return found


def differ(one: Identity, other: Identity) -> bool:
    """Whether the two are known to be about different photos."""
    return None not in (one.photo, other.photo) and one.photo != other.photo
