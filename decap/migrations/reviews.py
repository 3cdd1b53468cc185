"""Decisions as earlier releases kept them, in exports and in a browser.

Release 0.2 went by the number of a row. Release 0.3 took each line of a wrapped caption for a row.
"""

import hashlib
import json
import os
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from data import photo_key
from decap.cli import InputError
from decap.files.captions import line_spans
from decap.files.photo_ids import is_photo_name
from decap.files.records import Record
from decap.migrations.reading import OldRow, unchanged


def captions_by_number(
    path: Path, entries: list[dict[str, Any]], rows: list[Record], old_rows: list[OldRow]
) -> dict[int, str]:
    """The captions of today's rows, by index. One entry that doesn't fit refuses them all.

    The numbers count 0.2's rows, or else today's, as in a list that a program has made.
    """
    problems = []
    for reading in filter(None, (old_rows, unchanged(rows))):
        unfit = [(entry["row"], problem) for entry in entries if (problem := _problem(entry, reading, rows))]
        if not unfit:
            return _captions(entries, reading, rows)
        problems += unfit
    number, problem = problems[0] if problems else (1, "is not among the input's rows")
    raise InputError(f"{path}: row {number} {problem}. Nothing was written")


def _problem(entry: dict[str, Any], reading: list[OldRow], rows: list[Record]) -> str:
    if not 1 <= entry["row"] <= len(reading):
        return f"is not among the input's {len(reading)} rows"
    old = reading[entry["row"] - 1]
    row = Record(old.image_id) if old.index is None else rows[old.index]
    where = f"(line {row.line}) " if row.line else ""
    if old.given != entry["original"] and old.given.split() != entry["caption"].split():
        return f"{where}is now {old.given!r}, but {entry['original']!r} was reviewed"
    # Originals can't tell uncaptioned photos apart, and one more photo in a folder moves every later row.
    if entry.get("image") is not None and not _names_photo(str(entry["image"]), str(old.image_id), row.id):
        return f"{where}is now about {old.image_id}, but {entry['image']} was reviewed"
    if old.index is None and old.given == entry["original"] != entry["caption"]:
        return f"({old.image_id}) is no longer a caption that can be written"
    return ""


def _names_photo(name: str, image: str, own_id: int | str | None) -> bool:
    """By its id, or by a path where one is the end of the other."""
    theirs, ours = PurePath(name), PurePath(image)
    if is_photo_name(name) and is_photo_name(image) and theirs.suffix.lower() != ours.suffix.lower():
        return False
    if name == str(own_id) or photo_key(name) == photo_key(image):
        return True
    shared = min(len(theirs.parts), len(ours.parts))
    return theirs.parts[-shared:] == ours.parts[-shared:]


def _captions(entries: list[dict[str, Any]], reading: list[OldRow], rows: list[Record]) -> dict[int, str]:
    decided = []
    for entry in entries:
        old = reading[entry["row"] - 1]
        if old.index is not None and old.given == entry["original"] != entry["caption"]:
            decided.append((Line(old.given, old.index, old.span), old.for_span(entry["caption"])))
    return joined(decided, rows)


class Line(NamedTuple):
    """What was once a row, and is now these characters of today's `row`, from 0."""

    given: str
    row: int
    span: tuple[int, int]


def lines_as_in_0_3(rows: list[Record]) -> list[Line]:
    """Those of the photos that have a caption of several lines."""
    wrapped = {row.image_id for row in rows if len(line_spans(row.given)) > 1}
    lines = []
    for index, row in enumerate(rows):
        if row.image_id in wrapped:
            lines += [Line(row.given[start:end], index, (start, end)) for start, end in line_spans(row.given)]
    return lines


def joined(decided: list[tuple[Line, str]], rows: list[Record]) -> dict[int, str]:
    """The captions of today's rows, by index, from those decided for their lines."""
    captions: dict[int, str] = {}
    for line, caption in sorted(decided, key=lambda pair: pair[0].span, reverse=True):  # so that spans hold
        whole = captions.get(line.row, rows[line.row].given)
        captions[line.row] = whole[: line.span[0]] + caption + whole[line.span[1] :]
    return captions


def for_page(old_rows: list[OldRow], rows: list[Record], photos: dict[Any, Path | None]) -> dict[str, Any]:
    """What legacy.js needs: 0.2's storage key, and where 0.2 read other rows, the place of each in today's."""
    digest = hashlib.sha256()
    for number, old in enumerate(old_rows, 1):
        photo = photos.get(old.image_id)
        stamp = (os.path.realpath(photo), os.path.getsize(photo)) if photo and os.path.isfile(photo) else None
        digest.update(json.dumps([number, str(old.image_id), old.given, stamp]).encode())
    key = f"decap-review-{digest.hexdigest()[:24]}"
    if [(old.image_id, old.given) for old in old_rows] == [(row.image_id, row.given) for row in rows]:
        return {"key": key}
    places: list[list[Any] | None] = []
    for old in old_rows:
        if old.index is None:
            places.append(None)
            continue
        kept = rows[old.index].given[slice(*old.span)]
        lead, _, tail = old.given.partition(kept) if kept else (old.given, "", "")  # markers, such as <image>
        places.append([old.index + 1, *old.span, lead, tail])
    return {"key": key, "places": places}
