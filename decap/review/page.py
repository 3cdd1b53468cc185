"""The review page: one file, made of page.html, page.css, the scripts, the rows and their photos."""

import base64
import html
import io
import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from decap.cli import InputError, atomic, chunks
from decap.english import text
from decap.images.photos import open_photo
from decap.migrations import reviews
from decap.result import FAILED, UNJUDGED, Result
from decap.review import choices, identity

MAX_HELD = 5000  # photos. A page with more refers to them by path.
THUMBNAIL = 512, 512  # the smallest size that photos are held at
_LARGEST = 1280  # pixels a side
_PIXELS = 200 * _LARGEST**2  # that a page's photos share, so that a long page still opens quickly
_WRITTEN = "written"  # a caption from scratch, which the page tells apart from a changed one
_HERE = Path(__file__).resolve().parent
_SCRIPTS = "identity", "choices", "decisions", "exchange", "legacy", "card", "list", "page"


@dataclass(frozen=True)
class Source:
    """The data set that rows come from."""

    name: str = ""  # for the page's title and the export's file
    path: str = ""
    prefix: str = ""  # that new captions start with
    legacy: dict[str, Any] = field(default_factory=dict)  # how release 0.2 read it, if that may differ

    def export_name(self) -> str:
        """Of plain characters, since a browser would change others and the page's command would miss the file."""
        plain = "-".join(re.findall(r"\w+", self.name))[:60]
        return f"{plain}.decisions.json" if plain else "decisions.json"


@dataclass
class Entry:
    row: int  # counts the input's captions from 1
    image: str
    original: str
    photo: Path | bytes | None
    result: Result | None  # None where the row failed
    problem: str = ""  # why it failed
    prefix: str = ""  # a fixed trigger word at the front of the caption; the result's positions count its words too
    column: str = ""
    source: Source = field(default_factory=Source)  # the same for all of a page's entries


def write(
    path: Path, entries: list[Entry], next_command: str, summary: Sequence[str] = (), read_only: bool = False
) -> None:
    """Write the page, whole or not at all. `next_command` is empty where there is no input file to write back.

    `summary` is lines of plain text for the top. A `read_only` page is one to look at, without decisions.
    """
    nths = identity.nths((entry.image, entry.column) for entry in entries)
    numbers: dict[Path | bytes, int] = {}  # each photo once, in the order that the page needs them
    rows = []
    for entry, nth in sorted(zip(entries, nths, strict=True), key=lambda pair: _rank(pair[0])):
        number = numbers.setdefault(entry.photo, len(numbers)) if entry.photo else None
        rows.append(_row(entry) | {"nth": nth, "picture": number})
    photos = list(numbers)

    held = len(photos) <= MAX_HELD or any(isinstance(photo, bytes) for photo in photos)
    side = min(max(int((_PIXELS / max(len(photos), 1)) ** 0.5), THUMBNAIL[0]), _LARGEST)
    data = {"command": next_command, "summary": list(summary), "readOnly": read_only, "held": held, "rows": rows}
    if not held or side < _LARGEST:
        data["links"] = [_link(photo, path) if isinstance(photo, Path) else None for photo in photos]
    data["contents"] = [] if read_only else [identity.content_of(photo) for photo in _progress(photos)]
    top = Template((_HERE / "page.html").read_text("utf-8")).substitute(
        style=(_HERE / "page.css").read_text("utf-8"),
        script="\n".join((_HERE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
        data=html.escape(json.dumps(data | _about(entries), separators=(",", ":")), quote=False),
    )
    with atomic(path) as part, part.open("w", encoding="utf-8") as page:
        page.write(top)
        if held:  # after the script, so that the page works while the browser is still reading them
            _write_photos(page, photos, side)


def _about(entries: list[Entry]) -> dict[str, Any]:
    source = entries[0].source if entries else Source()
    legacy = source.legacy
    if not legacy:
        legacy = {"key": reviews.storage_key([(each.row, each.image, each.original, each.photo) for each in entries])}
    return {
        "name": source.name,
        "file": source.export_name(),
        "place": identity.fingerprint(source.path),
        "prefix": identity.fingerprint(source.prefix),
        "legacy": legacy,
    }


def _status(entry: Entry) -> str:
    if entry.result is None:
        return FAILED
    blank = len(text.words(entry.original)) <= len(text.words(entry.prefix))
    if blank and entry.result.caption != entry.original:
        return _WRITTEN
    return entry.result.status


def _rank(entry: Entry) -> tuple[int, float, int]:
    """The most suspect first. Then the rows that have no suspicion to go by: written, unjudged and failed."""
    group = {_WRITTEN: 1, UNJUDGED: 2, FAILED: 3}.get(_status(entry), 0)
    if group or entry.result is None:
        return group, 0, 0
    edits = sum(map(len, entry.result.edits))  # after --steps, these are all there is to go by
    return group, -(entry.result.suspicion or 0), -edits


def _row(entry: Entry) -> dict[str, Any]:
    """What the page knows of a row. The first comment of page.js lists the fields."""
    status = _status(entry)
    row: dict[str, Any] = {"row": entry.row, "image": entry.image, "column": entry.column, "status": status}
    row["before"] = text.WORD.split(entry.original)
    result = entry.result
    if result is None or status == FAILED:
        return row | {"problem": entry.problem or (result and result.problem)}

    if (result.proposal or result.caption) != entry.original:
        row["suggestion"] = result.proposal or result.caption
    row["fixed"] = len(text.words(entry.prefix))
    if status not in (_WRITTEN, UNJUDGED):
        row["suspicion"] = result.suspicion
        row["spots"] = choices.spots(entry.original, result, row["fixed"])
    row["unjudged"] = result.unjudged
    row["passes"] = []
    for number, words, edits in result.passes():
        row["passes"].append([number, " ".join(words), [edit[:3] for edit in edits]])
    return row


def _progress(photos: list[Path | bytes]) -> tqdm:
    return tqdm(photos, "page", unit="photo", delay=2, leave=False, disable=None)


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
