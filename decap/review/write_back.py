"""The user's own file back, with only the captions changed.

Each new caption is spliced into the text that was read, so every other character stays. Nothing is written until every
new file has been made in memory, and has been read again to the expected captions.
"""

import codecs
import filecmp
import json
import os
import re
import shutil
from collections import defaultdict
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import ftfy

from decap.cli import InputError, atomic, some, warn
from decap.files.headers import NO_CAPTIONS, Place, plain
from decap.files.json_layouts import Document
from decap.files.photo_ids import is_photo_name, photos_in
from decap.files.records import CaptionFile, caption_files, files_read, parse, shared_sidecars
from decap.files.sheets import Sheet, guard, is_quoted

_Splice = tuple[int, int, str]  # the text from here to there becomes this
_JSON_SUFFIXES = ".json", ".jsonl"
_SHEET_SUFFIXES = ".csv", ".tsv"


def check(source: Path, target: Path) -> None:
    """Refuse, before any work, what `write_back` could not do."""
    in_place = _same(source, target)
    if not target.parent.is_dir():
        raise InputError(f"{target}: there is no such folder as {target.parent}")
    if source.is_dir():
        _check_folder(source, target, in_place)
    elif target.exists() and not target.is_file():
        raise InputError(f"{target}: is not a file, but {source} is. Give --write-back a file's name")
    elif not in_place:
        _check_suffix(source, target)

    paths = [target]
    if source.is_dir():
        paths += [target / file.relative_to(source) for file in files_read(source)]
    for path in paths:
        needed = [path] if path.is_dir() else [path, path.parent]
        for part in needed:
            if part.exists() and not os.access(part, os.W_OK):
                raise InputError(f"{part}: is read-only. Give --write-back another place")


def _same(source: Path, target: Path) -> bool:
    return source.exists() and target.exists() and source.samefile(target)


def _check_suffix(source: Path, target: Path) -> None:
    old, new = source.suffix.lower(), target.suffix.lower()
    names_a_layout = new in (*_JSON_SUFFIXES, *_SHEET_SUFFIXES, ".xlsx", ".xls", ".ods", ".parquet", ".html", ".pt")
    if old != new and (is_photo_name(target.name) or names_a_layout) and (old, new) != (".txt", ".csv"):
        raise InputError(f"{target}: --write-back keeps the layout of {source}, so give it a name that ends the same")


def _check_folder(source: Path, target: Path, in_place: bool) -> None:
    for sidecar, photos in shared_sidecars(source).items():
        raise InputError(f"{sidecar}: would hold the captions of both {some(photos)}. Rename one of the photos")
    if in_place:
        return
    if target.exists() and not target.is_dir():
        raise InputError(f"{target}: is a file, but {source} is a folder. Give --write-back a folder")
    if not target.exists() and target.suffix.lower() in (*_JSON_SUFFIXES, *_SHEET_SUFFIXES, ".txt"):
        raise InputError(f"{target}: --write-back gives a folder back as a folder. For one file, use --output")
    if target.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(target.resolve()):
        raise InputError(f"{target}: one of it and {source} is inside the other. Give --write-back a folder apart")
    for photo in photos_in(source):
        copy = target / photo.relative_to(source)
        if copy.exists() and not filecmp.cmp(photo, copy):
            raise InputError(f"{copy}: is another photo than {photo}. Give --write-back a new folder")


def write_back(
    source: Path,
    target: Path,
    captions: dict[int, str],
    image_column: str | None = None,
    caption_column: str | None = None,
) -> list[Path]:
    """Write `source` again as `target`, and return the files that were written.

    The keys of `captions` count the records of `records.read(source, lenient=True)` from 0.
    """
    check(source, target)
    in_place = _same(source, target)
    files = caption_files(source, image_column, caption_column, lenient=True)
    starts = [0, *accumulate(len(file.records) for file in files)]
    strays = [number + 1 for number in captions if not 0 <= number < starts[-1]]
    if strays:
        raise InputError(f"{source}: has {starts[-1]} captions, so there is no row {some(strays)}")

    contents: dict[Path, bytes] = {}
    if not in_place:
        contents = {path: path.read_bytes() for path in files_read(source)}
    for file, start in zip(files, starts, strict=False):
        changes = {}
        for number, record in enumerate(file.records):
            caption = captions.get(start + number, record.given)
            if caption != record.given:
                changes[number] = caption
        if changes:
            contents[file.path] = _edited(file, changes, image_column, caption_column)

    written = []
    if source.is_dir() and not in_place:
        written += _copy_photos(source, target)
    replaced = []
    for path, content in contents.items():
        destination = target / path.relative_to(source) if source.is_dir() else target
        if in_place and not destination.exists() and not content:
            continue
        if destination.exists() and destination.read_bytes() == content:
            written += [] if in_place else [destination]
            continue
        if destination.exists():
            replaced.append(_back_up(destination))
        _replace(destination.resolve() if in_place else destination, content)  # in place, a link stays a link
        written.append(destination)
    if replaced and not in_place:
        warn(f"{target}: was there already. What it held is kept as {some(replaced)}")
    return written


# Files


def _copy_photos(source: Path, target: Path) -> list[Path]:
    """A folder of captions can't be read without its photos."""
    target.mkdir(exist_ok=True)
    copies = []
    for photo in photos_in(source):
        copy = target / photo.relative_to(source)
        if photo.exists() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with atomic(copy) as part:
                shutil.copyfile(photo, part)
            copies.append(copy)
    return copies


def _back_up(path: Path) -> Path:
    """Keep a copy as NAME.bak, or else as NAME.bak2, NAME.bak3, ..."""
    names = (f"{path.name}.bak{number if number > 1 else ''}" for number in count(1))
    backup = next(path.with_name(name) for name in names if not os.path.lexists(path.with_name(name)))
    with atomic(backup) as part:
        shutil.copy2(path, part)
    return backup


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as part:
        part.write_bytes(content)
        if path.exists():
            shutil.copymode(path, part)


def _edited(file: CaptionFile, changes: dict[int, str], image_column: str | None, caption_column: str | None) -> bytes:
    """The bytes of a file in which some records, given by their number in it, have new captions."""
    by_place: dict[Place, str] = {}
    for number, caption in changes.items():
        place = file.places[number]
        if place is None:
            raise InputError(f"{file.records[number].problem}. So its caption can't be changed; nothing was written")
        if isinstance(file.layout, Sheet):
            caption = re.sub(r"\r\n?", "\n", caption.strip())
        elif file.layout is None:
            caption = " ".join(caption.strip().splitlines())  # another line would be another caption
        by_place[place] = caption

    data = file.path.read_bytes() if file.path.exists() else b""
    text, encoding = ftfy.guess_bytes(data)
    body = text.lstrip("\ufeff")
    if isinstance(file.layout, Sheet):
        splices = _sheet_splices(file.layout, by_place)
    elif isinstance(file.layout, Document):
        splices = _json_splices(file.layout, by_place, escaped=body.isascii() or not encoding.startswith("utf"))
    else:
        splices = _sidecar_splices(body, by_place)
    bom = text[: len(text) - len(body)]
    content = _encoded(file, bom + _spliced(body, splices), encoding, data)

    if file.layout:
        column = None if caption_column == NO_CAPTIONS else caption_column
        _verify(file, by_place, parse(file.path, content, image_column, column, lenient=True))
    return content


def _verify(file: CaptionFile, by_place: dict[Place, str], again: CaptionFile) -> None:
    found = [(record.image_id, record.given) for record in again.records]
    for number, (record, place) in enumerate(zip(file.records, file.places, strict=True)):
        expected = by_place.get(place, record.given) if place else record.given
        name, given = found[number] if len(found) == len(file.records) else ("", None)
        if given != expected or (name == "") != (record.image_id == ""):
            where = f"line {record.line}" if record.line else f"caption {number + 1}"
            raise InputError(f"{file.path}: {where}: would not read back as {expected!r}, so nothing was written")


def _spliced(text: str, splices: list[_Splice]) -> str:
    pieces = []
    done = 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[done:start], new]
        done = end
    return "".join(pieces) + text[done:]


def _encoded(file: CaptionFile, text: str, encoding: str, old: bytes) -> bytes:
    """In the file's own encoding, or else, where that lacks a letter, in UTF-8."""
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{file.path}: a new caption holds half of a character, so nothing was written")
    if encoding == "utf-16":
        return ("\ufeff" + text).encode("utf-16-be" if old.startswith(codecs.BOM_UTF16_BE) else "utf-16-le")
    if encoding.startswith("utf-8"):
        return text.encode()
    content = text.encode(encoding, errors="replace")
    if ftfy.guess_bytes(content)[0] == text:
        return content
    warn(f"{file.path}: is written in UTF-8, as its own encoding can't hold the new captions")
    return text.encode("utf-8-sig" if isinstance(file.layout, Sheet) else "utf-8")  # Excel needs the BOM


# Layouts


def _sidecar_splices(text: str, captions: dict[Place, str]) -> list[_Splice]:
    if not text.strip():
        [caption] = captions.values()
        return [(0, len(text), caption + ("\r\n" if "\r\n" in text else "\n"))] if caption else []
    lines = text.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, lines))]
    splices = []
    for place, caption in captions.items():
        at = int(place[0])
        indent = len(lines[at]) - len(lines[at].lstrip())
        splices.append((starts[at] + indent, starts[at] + len(lines[at].rstrip()), caption))
    return splices


def _sheet_splices(sheet: Sheet, captions: dict[Place, str]) -> list[_Splice]:
    starts = [0, *accumulate(map(len, sheet.lines))]
    splices = []
    if sheet.meaning.given:
        column = sheet.header.index(sheet.meaning.given)
    else:  # a list of photos gains a column
        column = len(sheet.header)
        assert sheet.header_at is not None
        end = starts[sheet.header_at] + len(sheet.lines[sheet.header_at].rstrip("\r\n"))
        splices.append((end, end, sheet.mark + "caption"))
        captions = {(*row.place, "caption"): "" for row in sheet.rows() if not row.problem} | captions

    for place, caption in captions.items():
        raw = sheet.raw(place)
        spans = sheet.spans(raw)
        if column < len(spans):
            start, end = spans[column]
            cell = _cell(caption, raw[start:end], sheet.mark)
            if column and raw[start - 1] != sheet.mark:  # the row had lost this delimiter
                start, cell = spans[column - 1][1], sheet.mark + cell
        else:
            start = end = spans[-1][1]
            cell = sheet.mark * (column + 1 - len(spans)) + _cell(caption, "", sheet.mark)
        offset = starts[int(place[0])]
        splices.append((offset + start, offset + end, cell))
    return splices


def _cell(caption: str, old: str, mark: str) -> str:
    """A cell in the manner of the old one: quoted if that was or this must be, and with the same spaces around it."""
    text = guard(caption)
    before = old[: len(old) - len(old.lstrip(" "))]
    after = old[len(old.rstrip(" ")) :] if old.strip(" ") else ""
    needs_quotes = mark in text or "\n" in text or text.startswith('"') or ('"' in text and mark in ",;")
    if is_quoted(old) or needs_quotes:
        quoted = '"' + text.replace('"', '""') + '"'
        return before + quoted + after if is_quoted(old) else quoted
    return before + text + after


def _json_splices(document: Document, captions: dict[Place, str], escaped: bool) -> list[_Splice]:
    values: dict[Place, dict[Any, Any]] = defaultdict(dict)  # the new values of each list or object
    for place, caption in captions.items():
        parent, key = place[:-1], place[-1]
        holder = document.value(parent)
        values[parent][key] = caption
        if not isinstance(holder, dict):
            continue
        tokens = re.findall(r"[^\W_]+", caption.lower())
        if holder.get(key) == []:
            values[parent][key] = [dict(tokens=tokens, raw=caption) if plain(str(key)) == "sentences" else caption]
        tokens_key = "tokens" if key == "raw" else f"{key}_tokens"  # Karpathy's, and the EE files'
        if isinstance(holder.get(tokens_key), list):
            values[parent][tokens_key] = tokens

    splices = []
    for parent, new in values.items():
        spans = document.children(parent)
        for key, value in new.items():
            text = json.dumps(value, ensure_ascii=escaped)
            if key in spans:
                splices.append((*spans[key], text))
            elif spans:
                end = max(spans.values())[1]
                splices.append((end, end, f", {json.dumps(key)}: {text}"))
            else:
                inside = document.span(parent)[0] + 1
                splices.append((inside, inside, f"{json.dumps(key)}: {text}"))
    return splices
