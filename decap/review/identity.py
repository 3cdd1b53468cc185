"""Which row a decision belongs to: the one with its photo's content, its column, and a caption that it knows.

A decision knows the caption that was reviewed, the one decided on, and any that a write-back may have put in their
place. So it finds its row before and after writing back. identity.js has the same rules, for the page.
"""

import hashlib
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Source:
    """The data set that rows come from."""

    name: str = ""  # of its file or folder, with any --caption-column
    path: str = ""
    data_set: str = ""  # see `data_set_of`
    prefix: str = ""  # that new captions start with

    def title(self) -> str:
        """As in: v1/captions.csv #5d1b07. A person knows it by the folder, and the tag differs where that doesn't."""
        return self.name and f"{Path(self.path).parent.name}/{self.name} #{self.data_set[:6]}"

    def export_name(self) -> str:
        """As in: v1-captions-csv.5d1b07.decisions.json."""
        name = plain_name(f"{Path(self.path).parent.name[:24]} {self.name}")
        return f"{name}.{self.data_set[:6]}.decisions.json".lstrip(".")


class Identity(NamedTuple):
    """Of a row, which has one caption, or of a decision."""

    photo: str | None  # None where the photo is not found
    column: str
    captions: Sequence[str]  # fingerprints: of the one reviewed, the one decided on, and any others
    image: str  # the name tells copies of a photo apart, and stands in for one that is not found
    nth: int  # among the captions under that name and column, from 1
    beside: Sequence[tuple[int, str]] = ()  # the `nth` and caption of rows there that could be taken for this one


# Where a photo has several captions, its decisions are read together, in the way that finds the most of them a row.
# Each reading says which captions a decision's row holds, and whether it still has its place among the photo's.
_READINGS = [
    (slice(0, 2), True),  # nothing has moved
    (slice(1, 2), False),  # they were written back, and sorted
    (slice(0, 1), False),  # they were only sorted
]
_FOR_THE_REST = [(slice(None), True), (slice(None), False)]


def data_set_of(*paths: Path) -> str:
    """A data set is known by where it is: two can have the same name, photos and captions."""
    return hashlib.sha256(b"\0".join(os.fsencode(os.path.realpath(path)) for path in paths)).hexdigest()[:12]


def plain_name(name: str) -> str:
    """Of plain characters, since a browser would change others and the page's command would miss the file."""
    return "-".join(re.findall(r"\w+", name))[:60]


def content_of(photo: Path | bytes | None) -> str | None:
    try:
        data = photo.read_bytes() if isinstance(photo, Path) else photo
    except OSError:
        return None
    return None if data is None else hashlib.sha256(data).hexdigest()[:16]


def fingerprint(caption: str) -> str:
    """Short, as it only tells one photo's captions apart. It ignores spacing, which a file may not keep as typed."""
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
    found = _match_by(lambda it: it.image, decisions, rows)

    named = _grouped(lambda it: it.image, rows)
    renamed = {}
    for number, decision in decisions.items():
        namesakes = named.get((decision.image, decision.column), {})
        if decision.photo and all(differ(decision, row) for row in namesakes.values()):
            renamed[number] = decision
    taken = set(found.values())
    free = {index: row for index, row in rows.items() if index not in taken}
    return found | _match_by(lambda it: it.photo, renamed, free)


def _grouped(likeness: Callable[[Identity], object], them: dict[int, Identity]) -> dict[object, dict[int, Identity]]:
    groups: dict[object, dict[int, Identity]] = defaultdict(dict)
    for number, it in them.items():
        groups[likeness(it), it.column][number] = it
    return groups


def _match_by(
    likeness: Callable[[Identity], object], decisions: dict[int, Identity], rows: dict[int, Identity]
) -> dict[int, int]:
    alike = _grouped(likeness, rows)
    found: dict[int, int] = {}
    for key, group in _grouped(likeness, decisions).items():
        wanted = dict(sorted((group | _undecided(group)).items(), key=lambda item: item[1].nth))
        placed = max((_placed(wanted, alike[key], {}, *reading) for reading in _READINGS), key=len)
        for reading in _FOR_THE_REST:
            placed = _placed(wanted, alike[key], placed, *reading)
        found |= {number: index for number, index in placed.items() if number in group}
    return found


def _undecided(group: dict[int, Identity]) -> dict[int, Identity]:
    """Stand-ins for the rows beside these decisions, which so keep their own captions. Their numbers are negative."""
    decided = {decision.nth for decision in group.values()}
    stand_ins = {}
    for decision in group.values():
        for nth, caption in decision.beside:
            if nth not in decided:
                stand_ins[-nth] = decision._replace(captions=[caption, caption], nth=nth)
    return stand_ins


def _placed(
    wanted: dict[int, Identity], rows: dict[int, Identity], placed: dict[int, int], held: slice, in_place: bool
) -> dict[int, int]:
    """`placed`, and each other decision in the first free row that fits."""
    placed = dict(placed)
    taken = set(placed.values())
    free = {index: row for index, row in rows.items() if index not in taken}
    for number, decision in wanted.items():
        if number in placed:
            continue
        for index, row in free.items():
            fits = row.captions[0] in decision.captions[held] and not differ(decision, row)
            if fits and (row.nth == decision.nth or not in_place):
                placed[number] = index
                del free[index]
                break
    return placed


def differ(one: Identity, other: Identity) -> bool:
    """Whether the two are known to be about different photos."""
    return None not in (one.photo, other.photo) and one.photo != other.photo
