"""The rows of a caption file as release 0.2 counted them, since its exports name a row by number.

They are worked out from today's reading. 0.2 took each line of a sidecar for a caption, markers for a part of one, and
masks for photos; it dropped what stood above a sheet's first photo, and read some rows that are malformed.
"""

import csv
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path

from decap.files import folders
from decap.files.captions import line_spans, split_markers
from decap.files.headers import Reading
from decap.files.records import CaptionFile, Record, caption_files, files_in
from decap.files.sheets import Sheet, cell_spans, cell_text


@dataclass(frozen=True)
class OldRow:
    image_id: int | str
    given: str
    index: int | None  # of the row of today's reading that holds it; None if that is gone, or can't be written
    span: tuple[int, int]  # where it stands in that row's `given`

    def for_span(self, caption: str) -> str:
        """A caption of 0.2 for this row, as it goes into `span`: without the markers, such as <image>, around it."""
        start, end = self.span
        return caption if end - start == len(self.given) else split_markers(caption)[1]


def unchanged(rows: list[Record]) -> list[OldRow]:
    return [OldRow(row.image_id, row.given, index, (0, len(row.given))) for index, row in enumerate(rows)]


def rows_as_in_0_2(path: Path, image_column: str | None = None, caption_column: str | None = None) -> list[OldRow]:
    reading = Reading(image_column, caption_column, lenient=True)
    files = caption_files(path, reading)
    firsts = {}  # the index of each file's first row
    count = 0
    for file in files:
        firsts[_key(file)] = count
        count += len(file.records)
    if path.is_dir():
        files = files_in(path, folders.listing(path, masks=True), reading)

    rows: list[OldRow] = []
    for file in files:
        rows += _old_rows(file, firsts.get(_key(file)))
    return rows


def _key(file: CaptionFile) -> tuple[Path | None, int | str]:
    """A sidecar may serve two photos, and the name of one that doesn't exist yet depends on the others."""
    return file.path if file.path.exists() else None, file.records[0].image_id if file.records else ""


def _old_rows(file: CaptionFile, first: int | None) -> Iterator[OldRow]:
    ends = {}  # of a sheet's rows, by their first line
    if isinstance(file.layout, Sheet) and None in file.places:
        ends = {row.line: int(row.place[1]) for row in file.layout.rows()}
    for number, (record, place) in enumerate(zip(file.records, file.places, strict=True)):
        index = first + number if place and first is not None else None
        before, after = file.markers.get(number, ("", ""))
        text = before + record.given + after
        if isinstance(file.layout, Sheet) and (record.line or 0) <= file.layout.first_photo_at:
            continue
        if isinstance(file.layout, Sheet) and not place:
            yield from _malformed(file.layout, record, ends[record.line])
        elif file.layout or len(line_spans(text)) <= 1:
            yield OldRow(record.image_id, text, index, (0, len(record.given)))
        else:
            for start, end in line_spans(text):
                span = max(start - len(before), 0), min(end - len(before), len(record.given))
                is_markers = span[0] >= span[1]
                yield OldRow(record.image_id, text[start:end], *((None, (0, 0)) if is_markers else (index, span)))


def _malformed(sheet: Sheet, record: Record, end: int) -> Iterator[OldRow]:
    """Extra cells were joined to the caption, and the lines of a cell over the limit were rows."""
    first = (record.line or 1) - 1
    raw = sheet.raw((first, end))
    spans = cell_spans(raw, sheet.mark)
    if end - first > 1 and max(stop - start for start, stop in spans) > csv.field_size_limit():
        inner = copy(sheet)
        inner.lines, inner.body_at = sheet.lines[first + 1 : end], 0
        yield OldRow(record.image_id, "", None, (0, 0))
        for row in inner.rows():
            given = "" if row.problem else row.cells.get(sheet.meaning.given or "", "")
            yield OldRow(row.cells[sheet.meaning.photos[0]], given, None, (0, 0))
        return
    given = ""
    if sheet.meaning.given and len(spans) >= len(sheet.header):
        column = sheet.header.index(sheet.meaning.given)
        given = cell_text(raw[spans[column][0] : spans[column + len(spans) - len(sheet.header)][1]])
    yield OldRow(record.image_id, given, None, (0, 0))
