"""The stretches of a caption file's text that go when some of its records are dropped."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import accumulate
from typing import Any

from decap.files.captions import Span
from decap.files.headers import Place
from decap.files.json_layouts import Document
from decap.files.records import CaptionFile
from decap.files.sheets import Sheet

_REST_OF_LINE = re.compile(r"[^\S\r\n]*(\r\n?|\n)?")


def spans_to_drop(file: CaptionFile, text: str, dropped: Collection[int]) -> list[Span]:
    """`dropped` counts the file's records from 0."""
    gone = [place for number, place in enumerate(file.places) if place and number in dropped]
    if not gone:
        return []
    if isinstance(file.layout, Document):
        kept = [place for number, place in enumerate(file.places) if place and number not in dropped]
        return _in_json(file.layout, gone, kept)
    if isinstance(file.layout, Sheet):
        starts = [0, *accumulate(map(len, file.layout.lines))]
        return [(starts[int(place[0])], starts[int(place[1])]) for place in gone]
    return [whole_lines(text, int(start), int(end)) for start, end in gone]


def whole_lines(text: str, start: int, end: int) -> Span:
    """A span with the spaces around it, and its line end."""
    while start and text[start - 1] in " \t":
        start -= 1
    rest = _REST_OF_LINE.match(text, end)
    return start, rest.end() if rest else end


def _in_json(document: Document, gone: list[Place], kept: list[Place]) -> list[Span]:
    """A caption takes along its row. Where the row has others that stay, only its own entry in their list goes."""
    needed = {place[:length] for place in kept for length in range(len(place) + 1)}
    rows = {row.place for row in document.rows()}
    keys: dict[Place, set[Any]] = defaultdict(set)  # that leave each list or object
    for place in gone:
        for length in range(len(place) + 1):
            entry = place[:length]
            if entry in needed or not (entry in rows or (entry and isinstance(entry[-1], int))):
                continue
            if not entry:  # the file is one row
                return [(0, len(document.text))]
            keys[entry[:-1]].add(entry[-1])
            break

    spans = []
    for parent, leaving in keys.items():
        spans += _entries(document, parent, leaving)
        if parent[-1:] == ("sentences",):  # Karpathy's files list their ids once more
            row = document.value(parent[:-1])
            if isinstance(row.get("sentids"), list) and len(row["sentids"]) == len(row["sentences"]):
                spans += _entries(document, (*parent[:-1], "sentids"), leaving)
    return spans


def _entries(document: Document, parent: Place, leaving: set[Any]) -> list[Span]:
    """Each with the comma after it, or with the one before it where no later entry stays."""
    if not parent and document.is_lines:
        return [whole_lines(document.text, *document.children(())[key]) for key in leaving]
    members = document.members(parent)
    spans = list(members.values())
    last = max((at for at, key in enumerate(members) if key not in leaving), default=-1)
    found = [(spans[at][0], spans[at + 1][0]) for at, key in enumerate(members) if key in leaving and at < last]
    return [*found, (spans[last][1] if last >= 0 else spans[0][0], spans[-1][1])]
