"""The review page's export, checked against the input that it was made from. One bad entry refuses the file."""

import json
import re
from pathlib import Path
from typing import Any

from decap.cli import InputError
from decap.files.photo_ids import photo_key
from decap.files.records import Record

_EXAMPLE = '{"row": 1, "original": "A cat runs.", "caption": "A dog runs."}'


def read(path: Path, rows: list[Record]) -> dict[int, str]:
    """The caption that was decided on for each listed row, by its index from 0."""
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: not the review page's export, which is a list of entries like {_EXAMPLE}")

    captions: dict[int, str] = {}
    for number, entry in enumerate(entries, 1):
        if not _well_formed(entry):
            raise InputError(f"{path}: entry {number} is not like {_EXAMPLE}")
        index = entry["row"] - 1
        problem = "is listed twice" if index in captions else _problem(entry, rows)
        if problem:
            raise InputError(f"{path}: row {entry['row']} {problem}. Nothing was written")
        captions[index] = entry["caption"]
    return captions


def _well_formed(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    kinds = [type(entry.get(key)) for key in ("row", "original", "caption")]
    return kinds == [int, str, str]


def _problem(entry: dict[str, Any], rows: list[Record]) -> str:
    if not 1 <= entry["row"] <= len(rows):
        return f"is not among the input's {len(rows)} rows"
    row = rows[entry["row"] - 1]
    where = f"(line {row.line}) " if row.line else ""
    if entry["original"] != row.given:
        return f"{where}is now {row.given!r}, but {entry['original']!r} was reviewed"
    # Originals can't tell uncaptioned photos apart, and one more photo in a folder moves every later row.
    if entry.get("image") is not None and not _names_photo(str(entry["image"]), row):
        return f"{where}is now about {row.image_id}, but {entry['image']} was reviewed"
    if entry["caption"] != row.given and re.search("[\ud800-\udfff]", entry["caption"]):
        return "has half a character in its caption"
    return ""


def _names_photo(name: str, row: Record) -> bool:
    """By its id, or by a path where one is the end of the other."""
    if name == str(row.id) or photo_key(name) == photo_key(row.image_id):
        return True
    theirs, ours = Path(name).parts, Path(str(row.image_id)).parts
    shared = min(len(theirs), len(ours))
    return theirs[-shared:] == ours[-shared:]
