"""The review page: one file, made of page.html, page.css, the scripts, the rows and their photos."""

import base64
import html
import io
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from decap.cli import InputError, chunks
from decap.english import text
from decap.files.guards import private_file
from decap.images.photos import open_photo
from decap.result import FAILED, MISMATCH, UNJUDGED, Result
from decap.review import choices, identity
from decap.review.fates import is_doubtful_writing
from decap.review.identity import Source

MAX_HELD = 5000  # photos. A page with more refers to them by path.
THUMBNAIL = 512, 512  # the smallest size that photos are held at
_LARGEST = 1280  # pixels a side
_PIXELS = 200 * _LARGEST**2  # that a page's photos share, so that a long page still opens quickly
_WRITTEN = "written"  # a caption from scratch, which the page tells apart from a changed one
_DOUBTFUL = "doubtful"  # one from scratch that is too suspect to accept in bulk
_HERE = Path(__file__).resolve().parent
_SCRIPTS = "identity", "choices", "storage", "decisions", "exchange", "legacy", "card", "list", "page"


@dataclass
class Entry:
    row: int  # counts the input's captions from 1, or its shard's
    image: str
    original: str
    photo: Path | bytes | None
    result: Result | None  # None where the row failed
    problem: str = ""  # why it failed
    prefix: str = ""  # a fixed trigger word at the front of the caption; the result's positions count its words too
    column: str = ""
    applied: bool = False  # the same run writes the result's caption into the input
    ours: bool = False  # an earlier write-back put `original` there


def write(
    path: Path,
    entries: list[Entry],
    next_command: str,
    summary: Sequence[str] = (),
    read_only: bool = False,
    source: Source | None = None,
    of_0_2: dict[str, Any] | None = None,
    holds: Iterable[Path] = (),
) -> None:
    """Write the page, whole or not at all. `next_command` is empty where there is no input file to write back.

    `summary` is lines of plain text for the top. A `read_only` page is one to look at, without decisions.
    `of_0_2` is from `reviews.for_page`. The page is as private as its source, its photos, and what else it `holds`.
    """
    source = source or Source()
    nths = identity.nths((entry.image, entry.column) for entry in entries)
    numbers: dict[Path | bytes, int] = {}  # each photo once, in the order that the page needs them
    rows = []
    for entry, nth in _progress(sorted(zip(entries, nths, strict=True), key=lambda pair: _rank(pair[0])), "row"):
        number = numbers.setdefault(entry.photo, len(numbers)) if entry.photo else None
        rows.append(_row(entry) | {"nth": nth, "picture": number})
    photos = list(numbers)

    held = len(photos) <= MAX_HELD or any(isinstance(photo, bytes) for photo in photos)
    side = min(max(int((_PIXELS / max(len(photos), 1)) ** 0.5), THUMBNAIL[0]), _LARGEST)
    data = {"command": next_command, "summary": list(summary), "readOnly": read_only, "held": held, "rows": rows}
    if not held or side < _LARGEST:
        data["links"] = [_link(photo, path) if isinstance(photo, Path) else None for photo in photos]
    data["contents"] = [] if read_only else [identity.content_of(photo) for photo in _progress(photos)]
    data["legacy"] = of_0_2 or {}
    top = Template((_HERE / "page.html").read_text("utf-8")).substitute(
        style=(_HERE / "page.css").read_text("utf-8"),
        script="\n".join((_HERE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
        data=html.escape(json.dumps(data | _about(source), separators=(",", ":")), quote=False),
    )
    holds = [*holds, *(Path(each) for each in (source.path, *photos) if each and not isinstance(each, bytes))]
    with private_file(path, holds) as part, part.open("w", encoding="utf-8") as page:
        page.write(top)
        if held:  # after the script, so that the page works while the browser is still reading them
            _write_photos(page, photos, side)


def _about(source: Source) -> dict[str, Any]:
    return {
        "title": source.title(),
        "dataSet": source.data_set,
        "file": source.export_name(),
        "place": identity.fingerprint(source.path),  # how release 0.3 noted the data set
        "prefix": identity.fingerprint(source.prefix),
    }


def _status(entry: Entry) -> str:
    if entry.result is None:
        return FAILED
    blank = len(text.words(entry.original)) <= len(text.words(entry.prefix))
    if blank and entry.result.caption != entry.original:
        return _DOUBTFUL if is_doubtful_writing(entry.original, entry.result, entry.prefix) else _WRITTEN
    return entry.result.status


def _rank(entry: Entry) -> tuple[int, float, int]:
    """The most suspect first. Then the other captions from scratch, the unjudged and the failed."""
    group = {_WRITTEN: 1, UNJUDGED: 2, FAILED: 3}.get(_status(entry), 0)
    if group > 1 or entry.result is None:
        return group, 0, 0
    edits = sum(map(len, entry.result.edits))  # after --steps, these are all there is to go by
    return group, -(entry.result.suspicion or 0), -edits


def _row(entry: Entry) -> dict[str, Any]:
    """What the page knows of a row. The first comment of page.js lists the fields."""
    status = _status(entry)
    row: dict[str, Any] = {"row": entry.row, "image": entry.image, "column": entry.column, "status": status}
    row["before"] = text.WORD.split(entry.original)
    if entry.ours:
        row["ours"] = True
    result = entry.result
    if result is None or status == FAILED:
        return row | {"problem": entry.problem or (result and result.problem)}

    suggestion = (status == MISMATCH and result.proposal) or result.caption
    if suggestion != entry.original:
        row["suggestion"] = suggestion
    if result.proposal and result.proposal != suggestion:
        row["proposal"] = result.proposal
    if entry.applied:
        row["applied"] = True
    row["fixed"] = len(text.words(entry.prefix))
    if status != UNJUDGED:
        row["suspicion"] = result.suspicion
    if status not in (_WRITTEN, _DOUBTFUL, UNJUDGED):
        row |= choices.offers(entry.original, result, row["fixed"])
    row["unjudged"] = result.unjudged
    row["passes"] = []
    for number, words, edits in result.passes():
        row["passes"].append([number, " ".join(words), [edit[:3] for edit in edits]])
    return row


def _progress(items: list[Any], unit: str = "photo") -> tqdm:
    return tqdm(items, "page", unit=unit, delay=2, leave=False, disable=None)


def _write_photos(page: io.TextIOBase, photos: list[Path | bytes], side: int) -> None:
    """Each as text that the browser doesn't decode until its row comes into view."""
    with _progress(photos) as progress, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for chunk in chunks(list(range(len(photos))), 64):  # so that Ctrl-C doesn't wait for them all
            copies = pool.map(partial(_small_copy, side=side), [photos[number] for number in chunk])
            for number, copy in zip(chunk, copies, strict=True):
                page.write(f'<script type="text/plain" id="photo-{number}">{copy}</script>\n')
            progress.update(len(chunk))


def _small_copy(photo: Path | bytes, side: int) -> str:
    """A JPEG in base64, or nothing for a photo that doesn't open."""
    try:
        image = open_photo(photo, at_least=side * 2 // 3, rough=True)
    except InputError:
        return ""
    image.thumbnail((side, side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=60, optimize=True)
    return base64.b64encode(jpeg.getvalue()).decode()


def _link(photo: Path, page: Path) -> str:
    """The photo's address from the page's folder, so that the two can move together."""
    photo = Path(os.path.realpath(photo))
    folder = page.parent.resolve()
    if photo.drive != folder.drive:
        return photo.as_uri()
    relative = Path(os.path.relpath(photo, folder))
    return quote(os.fsencode(relative.as_posix()))
