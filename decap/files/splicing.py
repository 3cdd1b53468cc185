"""A caption file's bytes, with new captions in the places of old ones, and without the rows that are dropped.

Each new caption is spliced into the text that was read. The result is given back only if all else has kept its bytes,
and it reads again as the same rows with the new captions.
"""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import ftfy

from decap.cli import InputError, warn
from decap.files.captions import Span, sidecar_spans, split_markers, with_plain_line_ends
from decap.files.headers import NO_CAPTIONS, Place, plain
from decap.files.json_layouts import Document
from decap.files.records import CaptionFile, parse, parse_sidecar
from decap.files.sheets import Sheet, guard, is_quoted

_REST_OF_LINE = re.compile(r"[^\S\r\n]*(\r\n?|\n)?")
_Splice = tuple[int, int, str]  # the text from here to there becomes this


def edited(file: CaptionFile, changes: dict[int, str], dropped: Collection[int] = ()) -> bytes:
    """The bytes of a file in which some records, given by their number in it, have new captions, and some are gone."""
    text, encoding = _decoded(file.data)
    new, kept = _new_text(file, changes, dropped)
    new_encoding = encoding if _holds(encoding, new) else "utf-8"
    if text.encode(encoding, "replace") != file.data or kept.encode(encoding) != kept.encode(new_encoding):
        cause = "the new captions can't be put in its encoding without changing other rows"
        raise InputError(f"{file.path}: {cause}, so nothing was written. Save it as UTF-8 first")
    if new_encoding != encoding:
        warn(f"{file.path}: is written in UTF-8, as its own encoding can't hold the new captions")
    return new.encode(new_encoding)


def unwritable(file: CaptionFile, changes: dict[int, str]) -> list[int]:
    """The numbers of the changes that this file can't hold, found by halving."""
    try:
        if changes:
            _new_text(file, changes, ())
        return []
    except InputError:
        if len(changes) == 1:
            return list(changes)
    pairs = list(changes.items())
    return unwritable(file, dict(pairs[::2])) + unwritable(file, dict(pairs[1::2]))


def _new_text(file: CaptionFile, changes: dict[int, str], dropped: Collection[int]) -> tuple[str, str]:
    """The file's new text, and what it keeps of the old."""
    texts: dict[Place, str] = {}
    for number, caption in changes.items():
        place = file.places[number]
        if place is None:
            raise InputError(f"{file.records[number].problem}. So its caption can't be changed; nothing was written")
        texts[place] = _as_stored(file, number, caption)

    text, encoding = _decoded(file.data)
    body = text.lstrip("\ufeff")
    if isinstance(file.layout, Sheet):
        splices = _sheet_splices(file.layout, texts, {file.places[number] for number in dropped})
    elif isinstance(file.layout, Document):
        splices = _json_splices(file.layout, texts, escaped=body.isascii() or not encoding.startswith("utf"))
    else:
        splices = _sidecar_splices(body, texts)
    splices += [(start, end, "") for start, end in _spans_to_drop(file, body, dropped)]
    bom = text[: len(text) - len(body)]
    new = bom + _spliced(body, splices)
    kept = bom + _spliced(body, [(start, end, "") for start, end, _ in splices])
    if re.search("[\ud800-\udfff]", new):
        raise InputError(f"{file.path}: a caption holds half of a character, so nothing was written")
    _check_reads_back(file, texts, dropped, new)
    return new, kept


def followed(data: bytes, new: dict[str, str]) -> bytes:
    """The .json beside a sidecar, as img2dataset writes one. If its `caption` repeats an old one, it gets the `new`."""
    try:
        document = Document(data.decode())
        caption = new[with_plain_line_ends(document.content["caption"].strip())]
        return _spliced(document.text, _json_splices(document, {("caption",): caption}, data.isascii())).encode()
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):  # it is no such file, or no repeat
        return data


def _as_stored(file: CaptionFile, number: int, caption: str) -> str:
    """A record's new caption with the old one's markers, and as its layout can hold it."""
    if number in file.markers:
        before, after = file.markers[number]
        caption = before + split_markers(caption)[1] + after
    if isinstance(file.layout, Document):
        return caption
    caption = with_plain_line_ends(caption.strip())
    if file.layout is None and _count(caption, "The next." if len(file.records) > 1 else "") != 1:
        caption = " ".join(caption.splitlines())  # another line would be another caption
    if file.layout is None and caption and number + 1 < len(file.records):
        following = file.records[number + 1].given
        if _count(caption, following) == 0 and _count(caption + ".", following) == 1:
            return caption + "."  # or the next caption would go on from it
    return caption


def _count(caption: str, following: str) -> int:
    """How many captions this adds to a sidecar, when it stands above `following`."""
    return len(sidecar_spans(f"{caption}\n{following}")) - bool(following)


def _spliced(text: str, splices: list[_Splice]) -> str:
    pieces = []
    done = 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[done:start], new]
        done = end
    return "".join(pieces) + text[done:]


def _decoded(data: bytes) -> tuple[str, str]:
    """The text, with any BOM, and the codec that turns it back into these bytes."""
    text, encoding = ftfy.guess_bytes(data)
    if encoding == "utf-16":
        return "\ufeff" + text, "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
    return text, "utf-8" if encoding.startswith("utf-8") else encoding


def _holds(encoding: str, text: str) -> bool:
    """Whether the text can be saved so. A file that mixed two encodings may be left with UTF-8 alone, which is fine."""
    content = text.encode(encoding, "replace")
    return content.decode(encoding) == text and _decoded(content)[1] in (encoding, "utf-8")


def _check_reads_back(file: CaptionFile, texts: dict[Place, str], dropped: Collection[int], new: str) -> None:
    expected = []
    for number, (record, place) in enumerate(zip(file.records, file.places, strict=True)):
        given = split_markers(texts[place])[1] if place in texts else record.given
        is_emptied = not file.layout and place in texts and not texts[place]  # a sidecar's line is then gone
        if not (is_emptied or number in dropped):
            expected.append((record, number, given))
    if file.layout:
        column = None if texts and file.reading.caption_column == NO_CAPTIONS else file.reading.caption_column
        again = parse(file.path, new.encode(), replace(file.reading, caption_column=column, lenient=True)).records
    elif "\0" in new:
        again = []
    else:
        again = parse_sidecar(file.path, new.encode(), file.records[0].image_id).records

    for at, (record, number, given) in enumerate(expected):
        found = again[at] if len(again) == len(expected) else None
        if not found or found.given != given or (found.image_id == "") != (record.image_id == ""):
            where = f"line {record.line}" if record.line else f"caption {number + 1}"
            raise InputError(f"{file.path}: {where}: would not read back as {given[:200]!r}, so nothing was written")


# Layouts


def _line_end(text: str) -> str:
    found = re.search(r"\r\n?|\n", text)
    return found[0] if found else "\n"


def _sidecar_splices(text: str, captions: dict[Place, str]) -> list[_Splice]:
    line_end = _line_end(text)
    if captions and not text.strip():
        [caption] = captions.values()
        return [(0, len(text), (caption + "\n").replace("\n", line_end))] if caption else []
    splices = []
    for place, caption in captions.items():
        start, end = int(place[0]), int(place[1])
        if not caption:  # a blank line would turn the lines around it into one caption
            start, end = _whole_lines(text, start, end)
        splices.append((start, end, caption.replace("\n", line_end)))
    return splices


def _sheet_splices(sheet: Sheet, captions: dict[Place, str], gone: set[Place | None]) -> list[_Splice]:
    splices = []
    if sheet.meaning.given:
        column = sheet.header.index(sheet.meaning.given)
    elif not captions:
        return []
    else:  # a list of photos gains a column
        column = len(sheet.header)
        assert sheet.header_at is not None
        end = sheet.starts[sheet.header_at] + len(sheet.lines[sheet.header_at].rstrip("\r\n"))
        splices.append((end, end, sheet.mark + "caption"))
        places = [(*row.place, "caption") for row in sheet.rows() if not row.problem]
        captions = {place: "" for place in places if place not in gone} | captions

    for place, caption in captions.items():
        raw = sheet.raw(place)
        spans = sheet.spans(raw)
        if "\n" in caption:  # Excel breaks a cell's lines with \n, even where rows end in \r\n
            caption = caption.replace("\n", "\r" if sheet.lines[0].endswith("\r") else _line_end(raw))
        if column < len(spans):
            start, end = spans[column]
            cell = _cell(caption, raw[start:end], sheet.mark)
            if column and raw[start - 1] != sheet.mark:  # the row had lost this delimiter
                start, cell = spans[column - 1][1], sheet.mark + cell
        else:
            start = end = spans[-1][1]
            cell = sheet.mark * (column + 1 - len(spans)) + _cell(caption, "", sheet.mark)
        offset = sheet.starts[int(place[0])]
        splices.append((offset + start, offset + end, cell))
    return splices


def _cell(caption: str, old: str, mark: str) -> str:
    """A cell in the manner of the old one: quoted if that was or this must be, and with the same spaces around it."""
    text = guard(caption)
    before = old[: len(old) - len(old.lstrip(" "))]
    after = old[len(old.rstrip(" ")) :] if old.strip(" ") else ""
    needs_quotes = re.search(f"[{mark}\r\n]", text) or text.startswith('"') or ('"' in text and mark in ",;")
    if is_quoted(old) or needs_quotes:
        quoted = '"' + text.replace('"', '""') + '"'
        return before + quoted + after if is_quoted(old) else quoted
    return before + text + after


def _tokens_key(place: Place) -> str | None:
    """Where the EE files and Karpathy's repeat a caption as words. Any other file's tokens are a tokenizer's."""
    if place[-1] in ("Ref-Cap", "GT-Cap"):
        return f"{place[-1]}_tokens"
    return "tokens" if place[-1] == "raw" and "sentences" in place else None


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
        tokens_key = _tokens_key(place)
        old = holder.get(tokens_key)
        if isinstance(old, list) and all(isinstance(token, str) for token in old):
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


# Dropping rows


def _spans_to_drop(file: CaptionFile, text: str, dropped: Collection[int]) -> list[Span]:
    """`dropped` counts the file's records from 0."""
    gone = [place for number, place in enumerate(file.places) if place and number in dropped]
    if gone and isinstance(file.layout, Document):
        kept = [place for number, place in enumerate(file.places) if place and number not in dropped]
        return _in_json(file.layout, gone, kept)
    if isinstance(file.layout, Sheet):
        return [(file.layout.starts[int(place[0])], file.layout.starts[int(place[1])]) for place in gone]
    return [_whole_lines(text, int(start), int(end)) for start, end in gone]


def _whole_lines(text: str, start: int, end: int) -> Span:
    """A span with the spaces around it, and its line end."""
    while start and text[start - 1] in " \t":
        start -= 1
    rest = _REST_OF_LINE.match(text, end)
    return start, rest.end() if rest else end


def _in_json(document: Document, gone: list[Place], kept: list[Place]) -> list[Span]:
    """A caption takes along its row. Where the row has others that stay, only its own entry in their list goes."""
    needed = {place[:length] for place in kept for length in range(len(place) + 1)}
    rows = {row.place for row in document.rows()}
    keys: dict[Place, set[Any]] = defaultdict(set)  # that leave each list or object
    for place in gone:
        for length in range(len(place) + 1):
            entry = place[:length]
            if entry in needed or not (entry in rows or (entry and isinstance(entry[-1], int))):
                continue
            if not entry:  # the file is one row
                return [(0, len(document.text))]
            keys[entry[:-1]].add(entry[-1])
            break

    spans = []
    for parent, leaving in keys.items():
        spans += _entries(document, parent, leaving)
        if parent[-1:] == ("sentences",):  # Karpathy's files list their ids once more
            row = document.value(parent[:-1])
            if isinstance(row.get("sentids"), list) and len(row["sentids"]) == len(row["sentences"]):
                spans += _entries(document, (*parent[:-1], "sentids"), leaving)
    return spans


def _entries(document: Document, parent: Place, leaving: set[Any]) -> list[Span]:
    """Each with the comma after it, or with the one before it where no later entry stays."""
    if not parent and document.is_lines:
        return [_whole_lines(document.text, *document.children(())[key]) for key in leaving]
    members = document.members(parent)
    spans = list(members.values())
    last = max((at for at, key in enumerate(members) if key not in leaving), default=-1)
    found = [(spans[at][0], spans[at + 1][0]) for at, key in enumerate(members) if key in leaving and at < last]
    return [*found, (spans[last][1] if last >= 0 else spans[0][0], spans[-1][1])]
