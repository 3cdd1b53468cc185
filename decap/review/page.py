"""The review page: one file, made of page.html, page.css, page.js, the rows and their photos.

All that needs to know what a word is happens here. A caption reaches the page as its *parts*: the words at the odd
places, and what stands between them at the even ones. So word `at` is part 2 * at - 1.
"""

import base64
import hashlib
import html
import io
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from decap import text
from decap.cli import InputError, atomic, chunks
from decap.images.photos import open_photo
from decap.result import FAILED, UNJUDGED, Result
from decap.retyping import retype
from noise import REPLACE, Edit, apply

MAX_HELD = 5000  # photos. A page with more refers to them by path.
THUMBNAIL = 400, 300  # as page.css shows them
_WRITTEN = "written"  # a caption from scratch, which the page tells apart from a changed one
_HERE = Path(__file__).resolve().parent


@dataclass
class Entry:
    row: int  # counts the input's captions from 1
    image: str
    original: str
    photo: Path | bytes | None
    result: Result | None  # None where the row failed
    problem: str = ""  # why it failed
    prefix: str = ""  # a fixed trigger word at the front of the caption; the result's positions count its words too


def write(
    path: Path, entries: list[Entry], next_command: str, summary: Sequence[str] = (), read_only: bool = False
) -> None:
    """Write the page, whole or not at all. `next_command` is empty where there is no input file to write back.

    `summary` is lines of plain text for the top. A `read_only` page is one to look at, without decisions.
    """
    ranked = sorted(entries, key=_rank)
    numbers: dict[Path | bytes, int] = {}  # each photo once, in the order that the page needs them
    rows = []
    for entry in ranked:
        number = numbers.setdefault(entry.photo, len(numbers)) if entry.photo else None
        rows.append(_row(entry) | {"photo": number})
    photos = list(numbers)

    files = [photo for photo in photos if isinstance(photo, Path)]
    held = len(files) <= MAX_HELD or len(files) < len(photos)
    links = None if held else [_link(photo, path) for photo in files]
    data: dict[str, Any] = {"id": _identity(entries), "command": next_command, "links": links, "rows": rows}
    data |= {"summary": list(summary), "readOnly": read_only}
    top = Template((_HERE / "page.html").read_text("utf-8")).substitute(
        style=(_HERE / "page.css").read_text("utf-8"),
        script=(_HERE / "page.js").read_text("utf-8"),
        data=html.escape(json.dumps(data, separators=(",", ":")), quote=False),
    )
    with atomic(path) as part, part.open("w", encoding="utf-8") as page:
        page.write(top)
        if held:  # after the script, so that the page works while the browser is still reading them
            _write_photos(page, photos)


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


def _identity(entries: list[Entry]) -> str:
    """The name that a browser keeps the decisions under. It depends on the input, and not on what the model said."""
    digest = hashlib.sha256()
    for entry in sorted(entries, key=lambda entry: entry.row):
        photo = None
        if isinstance(entry.photo, Path) and os.path.isfile(
            entry.photo
        ):  # two sets may both be 1.jpg, 2.jpg ... without captions
            photo = os.path.realpath(entry.photo), os.path.getsize(entry.photo)
        digest.update(json.dumps([entry.row, entry.image, entry.original, photo]).encode())
    return digest.hexdigest()[:24]


def _row(entry: Entry) -> dict[str, Any]:
    """What page.js knows of a row. Its first comment lists the fields."""
    before = text.WORD.split(entry.original)
    status = _status(entry)
    row: dict[str, Any] = {"row": entry.row, "image": entry.image, "status": status, "before": before}
    result = entry.result
    if result is None:
        return row | {"problem": entry.problem}

    after = text.WORD.split(result.proposal or result.caption)
    if after != before:
        row["after"] = after
        if result.proposal is None and status != _WRITTEN:
            row["gone"], row["fresh"] = _differences(before[1::2], after[1::2])
    if status not in (_WRITTEN, UNJUDGED):
        row["suspicion"] = result.suspicion
        row["base"], row["doubts"] = _doubts(entry, result)
    row["fixed"] = len(text.words(entry.prefix))
    row["unjudged"] = result.unjudged
    row["passes"] = []
    for number, words, edits in result.passes():
        row["passes"].append([number, " ".join(words), [edit[:3] for edit in edits]])
    return row


def _matches(x: list[str], y: list[str]) -> dict[int, int]:
    """The words that two captions share, as {place in x: place in y}, counted from 1."""
    places = {}
    for i, j, size in SequenceMatcher(None, x, y, autojunk=False).get_matching_blocks():
        for k in range(1, size + 1):
            places[i + k] = j + k
    return places


def _differences(x: list[str], y: list[str]) -> tuple[list[int], list[int]]:
    """The places of the words that only x has, and of those that only y has."""
    shared = _matches(x, y)
    only_x = set(range(1, len(x) + 1)).difference(shared)
    only_y = set(range(1, len(y) + 1)).difference(shared.values())
    return sorted(only_x), sorted(only_y)


def _doubts(entry: Entry, result: Result) -> tuple[str, list[dict[str, Any]]]:
    """The doubted words with their choices, and which caption the choices patch: "before" or "after".

    They patch the suggestion, so that picking one word keeps its other edits, unless it has dropped a doubted word.
    """
    given = text.words(entry.original)
    fixed = len(text.words(entry.prefix))
    in_given = _matches(result.start, given)  # they differ where control words were put into the caption
    doubts = []
    for doubt in result.doubts:
        if doubt.at > fixed and doubt.at in in_given:
            doubts.append(replace(doubt, at=in_given[doubt.at]))
    base, caption, places = "after", result.caption, [in_given.get(at) for at in _origins(result)]
    if caption == entry.original or any(doubt.at not in places for doubt in doubts):
        base, caption, places = "before", entry.original, list(range(1, len(given) + 1))

    typed = text.WORD.findall(entry.original)
    current = text.words(caption)
    described = []
    for doubt in doubts:
        at = places.index(doubt.at) + 1
        choices = []
        for word in doubt.alternatives:
            choices.append({"word": word, "patch": _patch(caption, at, word, fixed)})
        if current[at - 1] != given[doubt.at - 1]:  # so that one edit of several can be taken back
            patch = _patch(caption, at, given[doubt.at - 1], fixed)
            choices.append({"word": typed[doubt.at - 1], "patch": patch | {2 * at - 1: typed[doubt.at - 1]}})
        described.append({"at": doubt.at, "suspicion": round(doubt.suspicion, 3), "choices": choices})
    return base, described


def _origins(result: Result) -> list[int]:
    """Each word's place in `start`, for the result's caption. A replaced word keeps it; an inserted one has 0."""
    places = list(range(1, len(result.start) + 1))
    for edits in result.edits:
        moves = [edit._replace(word=0) for edit in edits if edit.op != REPLACE]
        places = apply(places, moves)
    return places


def _patch(caption: str, at: int, word: str, fixed: int) -> dict[int, str]:
    """The parts that change when `word` takes the place of word `at`: that word, and the a or an in front of it."""
    skipped = 2 * fixed  # the prefix's parts
    old = text.WORD.split(caption)[skipped:]
    rest = "".join(old)
    replacement = [Edit(REPLACE, at - fixed, word)]
    articles = text.article_edits(apply(text.words(rest), replacement), [at - fixed])
    new = text.WORD.split(retype(rest, [replacement, articles]))
    if len(new) != len(old):  # the alternative is not one word as typed text counts them
        return {2 * at - 1: word}
    patch = {}
    for i, part in enumerate(new):
        if part != old[i]:
            patch[skipped + i] = part
    return patch


def _write_photos(page: io.TextIOBase, photos: list[Path | bytes]) -> None:
    """Each as text that the browser doesn't decode until its row comes into view."""
    progress = tqdm(desc="page", total=len(photos), unit="photo", delay=2, leave=False, disable=None)
    with progress, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for chunk in chunks(list(range(len(photos))), 64):  # so that Ctrl-C doesn't wait for them all
            thumbnails = pool.map(_thumbnail, [photos[number] for number in chunk])
            for number, thumbnail in zip(chunk, thumbnails, strict=True):
                page.write(f'<script type="text/plain" id="photo-{number}">{thumbnail}</script>\n')
            progress.update(len(chunk))


def _thumbnail(photo: Path | bytes) -> str:
    """A small JPEG in base64, or nothing for a photo that doesn't open."""
    try:
        image = open_photo(photo, at_least=min(THUMBNAIL))
    except InputError:
        return ""
    image.thumbnail(THUMBNAIL)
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
