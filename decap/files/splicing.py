"""A caption file's bytes, with new captions in the places of old ones."""

import codecs
import json
import re
from collections import defaultdict
from itertools import accumulate
from typing import Any

import ftfy

from decap.cli import InputError, warn
from decap.files.headers import NO_CAPTIONS, Place, plain
from decap.files.json_layouts import Document
from decap.files.records import CaptionFile, parse
from decap.files.sheets import Sheet, guard, is_quoted

_Splice = tuple[int, int, str]  # the text from here to there becomes this


def edited(file: CaptionFile, changes: dict[int, str], image_column: str | None, caption_column: str | None) -> bytes:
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
