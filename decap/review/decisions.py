"""The review page's export, matched to the rows of the input as they are now."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from decap.cli import InputError, warn
from decap.files.records import Record
from decap.migrations import reviews
from decap.migrations.reading import OldRow
from decap.review.identity import Identity, content_of, differ, fingerprint, match, nths

_EXAMPLE = '{"row": 1, "original": "A cat runs.", "caption": "A dog runs."}'


def read(
    path: Path,
    rows: list[Record],
    photos: Callable[[], dict[Any, Path]] = dict,
    old_rows: Callable[[], list[OldRow]] = list,
) -> dict[int, str]:
    """The caption that was decided on for each listed row, by its index from 0.

    `photos` finds the photo of each image_id, and `old_rows` reads the input as release 0.2 did. Either takes time, so
    it is only called where an entry needs it.
    """
    entries = _entries(path)
    numbered = [entry for entry in entries if "column" not in entry]
    identified = [entry for entry in entries if "column" in entry]
    captions = reviews.captions_by_number(path, numbered, rows, old_rows()) if numbered else {}
    if identified:
        captions |= _captions_by_identity(path, identified, rows, photos())
    return captions


def _entries(path: Path) -> list[dict[str, Any]]:
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: not the review page's export, which is a list of entries like {_EXAMPLE}")
    listed = set()
    for number, entry in enumerate(entries, 1):
        if not _well_formed(entry):
            raise InputError(f"{path}: entry {number} is not like {_EXAMPLE}")
        key = entry["row"], entry.get("column"), entry.get("photo")
        if key in listed:
            raise InputError(f"{path}: row {entry['row']} is listed twice. Nothing was written")
        if entry["caption"] != entry["original"] and re.search("[\ud800-\udfff]", entry["caption"]):
            raise InputError(f"{path}: row {entry['row']} has half a character in its caption. Nothing was written")
        listed.add(key)
    return entries


def _well_formed(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    kinds: dict[str, type] = {"row": int, "original": str, "caption": str}
    if "column" in entry:
        kinds |= {"image": str, "column": str, "nth": int, "earlier": list}
    if entry.get("photo") is not None:
        kinds["photo"] = str
    if any(type(entry.get(key)) is not kind for key, kind in kinds.items()):
        return False
    return "column" not in entry or all(isinstance(caption, str) for caption in entry["earlier"])


def _captions_by_identity(
    path: Path, entries: list[dict[str, Any]], rows: list[Record], photos: dict[Any, Path]
) -> dict[int, str]:
    decisions = {number: _identity(entry) for number, entry in enumerate(entries)}
    candidates = _candidates(decisions, rows, photos)
    found = match(decisions, candidates)

    named = defaultdict(list)
    for index, row in enumerate(rows):
        named[str(row.image_id)].append(index)
    skipped = []
    for number, decision in decisions.items():
        if number not in found:
            namesakes = [(rows[index], candidates.get(index)) for index in named[decision.image]]
            skipped.append(f"row {entries[number]['row']} ({decision.image}) {_why_unmatched(decision, namesakes)}")
    if not found:
        raise InputError(f"{path}: none of its decisions is about this input: {skipped[0]}. Nothing was written")
    for problem in skipped:
        warn(f"{path}: {problem}, so its decision is skipped")

    captions = {}
    for number, index in found.items():
        entry, given = entries[number], rows[index].given
        is_done = given != entry["original"] and fingerprint(given) == fingerprint(entry["caption"])
        captions[index] = given if is_done else entry["caption"]
    return captions


def _identity(entry: dict[str, Any]) -> Identity:
    known = [fingerprint(entry["original"]), fingerprint(entry["caption"]), *entry["earlier"]]
    return Identity(entry.get("photo") or None, entry["column"], known, entry["image"], entry["nth"])


def _candidates(decisions: dict[int, Identity], rows: list[Record], photos: dict[Any, Path]) -> dict[int, Identity]:
    """The rows that hold a caption which some decision knows. Only their photos are read."""
    known = {(decision.column, caption) for decision in decisions.values() for caption in decision.captions}
    numbers = nths((str(row.image_id), row.column) for row in rows)
    contents = {}
    candidates = {}
    for index, row in enumerate(rows):
        caption = fingerprint(row.given)
        if (row.column, caption) not in known:
            continue
        if row.image_id not in contents:
            contents[row.image_id] = content_of(photos.get(row.image_id))
        candidates[index] = Identity(contents[row.image_id], row.column, [caption], str(row.image_id), numbers[index])
    return candidates


def _why_unmatched(decision: Identity, namesakes: list[tuple[Record, Identity | None]]) -> str:
    if not namesakes:
        return "is about a photo that the input no longer has"
    if all(row.column != decision.column for row, _ in namesakes):
        return f"was reviewed under {decision.column!r}, not {namesakes[0][0].column!r}"
    if any(identity and differ(decision, identity) for _, identity in namesakes):
        return "was reviewed with another photo of that name"
    return "no longer holds the caption that was reviewed"
