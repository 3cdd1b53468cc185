"""The review page's export, matched to the rows of the input as they are now."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from decap.cli import InputError, warn
from decap.files.records import Record
from decap.migrations import reviews
from decap.migrations.reading import OldRow
from decap.migrations.reviews import Line
from decap.review import written
from decap.review.identity import Identity, Source, content_of, differ, fingerprint, match, nths, plain_name

_EXAMPLE = '{"row": 1, "original": "A cat runs.", "caption": "A dog runs."}'
_ONLY_A_NAME = "has no caption, and its photo can't be compared (name the photos' folder with --images)"

_Entry = dict[str, Any]


class _Found(NamedTuple):
    """An entry with its place in the input."""

    entry: _Entry
    line: Line  # a whole row, but in an export of 0.3
    by_content: bool  # the photos could be compared


def read(
    path: Path,
    rows: list[Record],
    source: Source,
    photos: Callable[[], dict[Any, Path]],
    old_rows: Callable[[], list[OldRow]],
    other_data_set: bool = False,
) -> dict[int, str]:
    """The caption that was decided on for each listed row, by its index from 0.

    `photos` finds the photo of each image_id, and `old_rows` reads the input as release 0.2 did. Either takes time, so
    it is only called where an entry needs it. With `other_data_set`, the export need not be of this `source`.
    """
    entries = _entries(path)
    _check_is_the_latest(path, entries)
    numbered = [entry for entry in entries if "column" not in entry]
    identified = [entry for entry in entries if "column" in entry]
    captions = reviews.captions_by_number(path, numbered, rows, old_rows()) if numbered else {}
    if not identified:
        return captions

    found, skipped = _matched(identified, rows, photos())
    if found and not _is_of(source, path, identified, found):
        if not other_data_set:
            raise InputError(
                f"{path}: may be of another data set than {source.title()}, whose export is {source.export_name()}. "
                "If the set was moved, or to apply it where photo and caption are the same, add --other-data-set"
            )
        skipped += [f"{_named(each.entry)} {_ONLY_A_NAME}" for each in found if not _is_sure(each)]
        found = list(filter(_is_sure, found))
    if not found:
        raise InputError(f"{path}: none of its decisions is about this input: {skipped[0]}. Nothing was written")
    for problem in skipped:
        warn(f"{path}: {problem}, so its decision is skipped")
    return captions | reviews.joined(_decided(path, found, written.ours(Path(source.path), rows)), rows)


def _entries(path: Path) -> list[_Entry]:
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


def _check_is_the_latest(path: Path, entries: list[_Entry]) -> None:
    """A browser saves a second export beside the first, as "x (1).json", and the page's command names the first."""
    stem = re.sub(r" ?\(\d+\)$", "", path.stem)
    numbered = re.compile(rf"{re.escape(stem)}( ?\(\d+\))?{re.escape(path.suffix)}")
    namesakes = [copy for copy in path.parent.glob("*") if numbered.fullmatch(copy.name) and copy != path]
    copies = [copy for copy in namesakes if _may_follow(copy, entries)]
    latest = max([path, *copies], key=lambda copy: copy.stat().st_mtime)
    if latest != path and latest.read_bytes() != path.read_bytes():
        raise InputError(f"{path}: {latest.name} is a later export. Give that to --reviewed, or move it away")


def _may_follow(copy: Path, entries: list[_Entry]) -> bool:
    """Release 0.4 gave the exports of two data sets one name, where the sets had one."""
    with suppress(InputError, OSError):
        return len({entry.get("data_set") for entry in entries + _entries(copy)} - {None}) <= 1
    return False


def _matched(entries: list[_Entry], rows: list[Record], photos: dict[Any, Path]) -> tuple[list[_Found], list[str]]:
    """The entries that have a place in the input, and why each of the others has none."""
    content = cache(lambda image_id: content_of(photos.get(image_id)))
    left = {number: _identity(entry) for number, entry in enumerate(entries)}
    found = {}
    named = defaultdict(list)

    def place(decisions: dict[int, Identity], lines: list[Line]) -> None:
        candidates = _candidates(decisions, [replace(rows[line.row], given=line.given) for line in lines], content)
        for row in candidates.values():
            named[row.image].append(row)
        for number, index in match(decisions, candidates).items():
            by_content = bool(left.pop(number).photo and candidates[index].photo)
            found[number] = _Found(entries[number], lines[index], by_content)

    place(dict(left), [Line(row.given, index, (0, len(row.given))) for index, row in enumerate(rows)])
    of_0_3 = {number: decision for number, decision in left.items() if "data_set" not in entries[number]}
    if of_0_3:
        place(of_0_3, reviews.lines_as_in_0_3(rows))
    skipped = [f"{_named(entries[number])} {_why_unmatched(it, named[it.image])}" for number, it in left.items()]
    return [found[number] for number in sorted(found)], skipped


def _named(entry: _Entry) -> str:
    return f"row {entry['row']} ({entry['image']})"


def _is_of(source: Source, path: Path, entries: list[_Entry], found: list[_Found]) -> bool:
    data_sets = {entry.get("data_set") for entry in entries}
    if data_sets != {None}:
        return data_sets <= {source.data_set, None}
    # Release 0.3 said it only in the file's name, which may have been changed since.
    names = f"{plain_name(source.name)}.decisions", source.export_name().removesuffix(".json")
    if ".decisions" in path.name and not path.name.startswith(names):
        return False
    fits_by_captions = any(map(_is_sure, found)) and len(found) >= len(entries) / 2
    return fits_by_captions or any(each.by_content for each in found)


def _is_sure(found: _Found) -> bool:
    """A name such as 1.png, with no caption, fits any data set."""
    return found.by_content or bool(found.entry["original"].strip() and found.line.given.strip())


def _decided(path: Path, found: list[_Found], ours: set[int]) -> list[tuple[Line, str]]:
    """The lines that change, each with its caption. One that the review never saw is replaced only if we wrote it."""
    decided = []
    for entry, line, _ in found:
        held, caption = fingerprint(line.given), entry["caption"]
        if held == fingerprint(caption) and line.given != entry["original"]:
            continue  # it was written back, perhaps with other spacing
        is_shown = held == fingerprint(entry["original"])
        is_as_at_first = [held] == entry["earlier"][:1]
        if not (is_shown or is_as_at_first or line.row in ours):
            warn(f"{path}: {_named(entry)} stays {line.given!r}, as DECap has no note of having written that")
            continue
        if caption != line.given and (entry.get("withdrawn") or not is_shown):
            warn(f"{path}: {_named(entry)} gets {caption!r} in place of {line.given!r}")
        decided.append((line, caption))
    return decided


def _identity(entry: _Entry) -> Identity:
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


def _why_unmatched(decision: Identity, namesakes: list[Identity]) -> str:
    if not namesakes:
        return "is about a photo that the input no longer has"
    if all(row.column != decision.column for row in namesakes):
        return f"was reviewed under {decision.column!r}, not {namesakes[0].column!r}"
    if any(differ(decision, row) for row in namesakes):
        return "was reviewed with another photo of that name"
    return "no longer holds the caption that was reviewed"
