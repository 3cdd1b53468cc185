"""The review page's export, matched to the rows of the input as they are now."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from decap.cli import InputError, warn
from decap.files.records import Record
from decap.migrations import reviews
from decap.migrations.reading import OldRow
from decap.review.identity import Identity, Source, content_of, differ, fingerprint, match, nths

_EXAMPLE = '{"row": 1, "original": "A cat runs.", "caption": "A dog runs."}'
_UNSURE = "may be of another data set, and its photo can't be compared (name the photos' folder with --images)"


def read(
    path: Path,
    rows: list[Record],
    source: Source,
    photos: Callable[[], dict[Any, Path]],
    old_rows: Callable[[], list[OldRow]],
) -> dict[int, str]:
    """The caption that was decided on for each listed row, by its index from 0.

    `photos` finds the photo of each image_id, and `old_rows` reads the input as release 0.2 did. Either takes time, so
    it is only called where an entry needs it.
    """
    entries = _entries(path)
    _check_is_the_latest(path)
    numbered = [entry for entry in entries if "column" not in entry]
    identified = [entry for entry in entries if "column" in entry]
    captions = reviews.captions_by_number(path, numbered, rows, old_rows()) if numbered else {}
    if identified:
        captions |= _captions_by_identity(path, identified, rows, source, photos())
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
    kinds |= {key: kind for key, kind in [("data_set", str), ("beside", list)] if key in entry}
    if any(type(entry.get(key)) is not kind for key, kind in kinds.items()):
        return False
    if "column" not in entry:
        return True
    return all(isinstance(caption, str) for caption in entry["earlier"]) and all(map(_is_pair, entry.get("beside", ())))


def _is_pair(it: Any) -> bool:
    return isinstance(it, list) and [type(each) for each in it] == [int, str] and it[0] > 0


def _check_is_the_latest(path: Path) -> None:
    """A browser saves a second export beside the first, as "x (1).json", and the page's command names the first."""
    numbered = re.compile(rf"{re.escape(path.stem)} ?\(\d+\){re.escape(path.suffix)}")
    copies = [copy for copy in path.parent.glob("*(*)*") if numbered.fullmatch(copy.name)]
    latest = max([path, *copies], key=lambda copy: copy.stat().st_mtime)
    if latest != path and latest.read_bytes() != path.read_bytes():
        raise InputError(f"{path}: {latest.name} is a later export. Give that to --reviewed, or move it away")


def _captions_by_identity(
    path: Path, entries: list[dict[str, Any]], rows: list[Record], source: Source, photos: dict[Any, Path]
) -> dict[int, str]:
    decisions = {number: _identity(entry) for number, entry in enumerate(entries)}
    content = cache(lambda image_id: content_of(photos.get(image_id)))
    candidates = _candidates(decisions, rows, content)
    found = match(decisions, candidates)

    # Release 0.3 took each line of a wrapped caption for a row.
    left = {number: decision for number, decision in decisions.items() if number not in found}
    of_0_3 = {number: decision for number, decision in left.items() if "data_set" not in entries[number]}
    lines = reviews.lines_as_in_0_3(rows) if of_0_3 else []
    line_rows = [replace(rows[line.row], given=line.given) for line in lines]
    line_candidates = _candidates(of_0_3, line_rows, content)
    in_lines = match(of_0_3, line_candidates)

    matched = {number: candidates[index] for number, index in found.items()}
    matched |= {number: line_candidates[index] for number, index in in_lines.items()}
    unsure = _unsure(path, entries, matched, source)
    skipped = _skipped(entries, decisions, matched.keys() - unsure, unsure, candidates)
    if len(skipped) == len(entries):
        raise InputError(f"{path}: none of its decisions is about this input: {skipped[0]}. Nothing was written")
    if any(entry.get("data_set", source.data_set) != source.data_set for entry in entries):
        warn(f"{path}: is of a data set in another place. It is applied where the photo and the caption are the same")
    for problem in skipped:
        warn(f"{path}: {problem}, so its decision is skipped")

    decided = [(lines[index], entries[n]["caption"]) for n, index in in_lines.items() if n not in unsure]
    captions = reviews.joined(decided, rows)
    for number, index in found.items():
        entry, given = entries[number], rows[index].given
        is_done = given != entry["original"] and fingerprint(given) == fingerprint(entry["caption"])
        if number not in unsure:
            captions[index] = given if is_done else entry["caption"]
    return captions


def _identity(entry: dict[str, Any]) -> Identity:
    known = [fingerprint(entry["original"]), fingerprint(entry["caption"]), *entry["earlier"]]
    photo = entry.get("photo") or None
    return Identity(photo, entry["column"], known, entry["image"], entry["nth"], entry.get("beside", ()))


def _candidates(
    decisions: dict[int, Identity], rows: list[Record], content: Callable[[Any], str | None]
) -> dict[int, Identity]:
    """The rows with a name or a caption that some decision knows. Only their photos are read."""
    names = {decision.image for decision in decisions.values()}
    known = {caption for decision in decisions.values() for caption in decision.captions}
    numbers = nths((str(row.image_id), row.column) for row in rows)
    candidates = {}
    for index, row in enumerate(rows):
        image, caption = str(row.image_id), fingerprint(row.given)
        if image in names or caption in known:
            candidates[index] = Identity(content(row.image_id), row.column, [caption], image, numbers[index])
    return candidates


def _unsure(path: Path, entries: list[dict[str, Any]], matched: dict[int, Identity], source: Source) -> set[int]:
    """The entries that have only a photo's name to go by, and may be of another data set."""
    by_name = {number for number, row in matched.items() if not (row.photo and entries[number].get("photo"))}
    # Release 0.3 didn't say which data set an export is of, but in the file's name.
    is_named_for_another = ".decisions" in path.name and not path.name.startswith(
        source.export_name().removesuffix(".json")
    )
    fits_by_captions = any(entries[n]["original"].strip() for n in matched) and len(matched) >= len(entries) / 2
    seems_ours = len(by_name) < len(matched) or (fits_by_captions and not is_named_for_another)
    unnamed = source.data_set if seems_ours else None
    return {number for number in by_name if entries[number].get("data_set", unnamed) != source.data_set}


def _skipped(
    entries: list[dict[str, Any]],
    decisions: dict[int, Identity],
    taken: set[int],
    unsure: set[int],
    candidates: dict[int, Identity],
) -> list[str]:
    """Why each entry that is not taken has no row."""
    named = defaultdict(list)
    for row in candidates.values():
        named[row.image].append(row)
    problems = []
    for number, decision in decisions.items():
        if number not in taken:
            cause = _UNSURE if number in unsure else _why_unmatched(decision, named[decision.image])
            problems.append(f"row {entries[number]['row']} ({decision.image}) {cause}")
    return problems


def _why_unmatched(decision: Identity, namesakes: list[Identity]) -> str:
    if not namesakes:
        return "is about a photo that the input no longer has"
    if all(row.column != decision.column for row in namesakes):
        return f"was reviewed under {decision.column!r}, not {namesakes[0].column!r}"
    if any(differ(decision, row) for row in namesakes):
        return "was reviewed with another photo of that name"
    return "no longer holds the caption that was reviewed"
