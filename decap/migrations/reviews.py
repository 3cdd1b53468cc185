"""Decisions as release 0.2 kept them, in its exports and in a browser: by the number of their row."""

import hashlib
import json
import os
from pathlib import Path, PurePath
from typing import Any

from decap.cli import InputError
from decap.files.photo_ids import is_photo_name, photo_key
from decap.files.records import Record
from decap.migrations.reading import OldRow


def captions_by_number(
    path: Path, entries: list[dict[str, Any]], rows: list[Record], old_rows: list[OldRow]
) -> dict[int, str]:
    """The captions of today's rows, by index. One entry that doesn't fit refuses them all.

    The numbers count 0.2's rows, or else today's, as in a list that a program has made.
    """
    todays = [OldRow(row.image_id, row.given, index, (0, len(row.given))) for index, row in enumerate(rows)]
    problems = []
    for reading in filter(None, (old_rows, todays)):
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
    captions: dict[int, str] = {}
    for entry in sorted(entries, key=lambda entry: reading[entry["row"] - 1].span, reverse=True):  # so that spans hold
        old = reading[entry["row"] - 1]
        if old.index is None:
            continue
        caption = captions.get(old.index, rows[old.index].given)
        if old.given == entry["original"] != entry["caption"]:
            caption = caption[: old.span[0]] + old.for_span(entry["caption"]) + caption[old.span[1] :]
        captions[old.index] = caption
    return captions


def storage_key(rows: list[tuple[int, str, str, Path | bytes | None]]) -> str:
    """Where a browser has 0.2's decisions on these rows: each a number, an image, a caption and a photo."""
    digest = hashlib.sha256()
    for number, image, original, photo in sorted(rows, key=lambda row: row[0]):
        stamp = None
        if isinstance(photo, Path) and os.path.isfile(photo):
            stamp = os.path.realpath(photo), os.path.getsize(photo)
        digest.update(json.dumps([number, image, original, stamp]).encode())
    return f"decap-review-{digest.hexdigest()[:24]}"


def for_page(old_rows: list[OldRow], rows: list[Record], photos: dict[Any, Path | None]) -> dict[str, Any]:
    """What legacy.js needs: the storage key, and where 0.2 read other rows, the place of each in today's."""
    numbered = [
        (number, str(old.image_id), old.given, photos.get(old.image_id)) for number, old in enumerate(old_rows, 1)
    ]
    key = storage_key(list(numbered))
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
