"""CSV and its kin, as spreadsheets save them and as people type them. `csv` parses every row that is well formed."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

from decap.files import headers
from decap.files.captions import Span, with_plain_line_ends
from decap.files.headers import NO_CAPTIONS, Entry, Meaning, Place, Reading, ask_for_captions, ask_for_photos
from decap.files.photo_ids import is_photo_name

_MARKS = ",\t;|"
_TITLE_LINES = 20
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_STARTS_WITH_PHOTO = re.compile(r'"?([^\t,;|"]+?)(?:#\d+)?"?(?<! ) *([\t,;|])')
_QUOTED = r' *"[^"]*(?:""[^"]*)*" *'


def guard(cell: object) -> str:
    """A cell that no spreadsheet will run as a formula. Reading takes the added ' away again."""
    text = "" if cell is None else str(cell)
    return "'" + text if _FORMULA.match(text) else text


def _text(cell: str) -> str:
    cell = cell.strip()
    if cell.startswith("'") and _FORMULA.match(cell):
        cell = cell[1:].strip()
    return with_plain_line_ends(cell)


def is_quoted(cell: str) -> bool:
    return bool(re.fullmatch(_QUOTED, cell))


def _unquoted(cell: str) -> str:
    return cell.strip()[1:-1].replace('""', '"') if is_quoted(cell) else cell


def cell_text(cell: str) -> str:
    """What a cell says, given as it stands in the file."""
    return _text(_unquoted(cell))


def cell_spans(raw: str, mark: str) -> list[Span]:
    """Where a row's cells lie, which `csv` doesn't tell. Quotes that don't enclose a cell are text: "Stop" it says."""
    cell = re.compile(rf'{_QUOTED}(?=[{mark}]|\Z)| *"[^"]*"(?= )[^{mark}]*|[^{mark}]*')
    spans: list[Span] = []
    start = 0
    while start <= len(raw):
        match = cell.match(raw, start)
        assert match  # its last branch matches anywhere
        spans.append(match.span())
        start = match.end() + 1
    return spans


def _cells(line: str, mark: str) -> list[str]:
    raw = line.rstrip("\r\n")
    return [_unquoted(raw[start:end]).strip() for start, end in cell_spans(raw, mark)]


def _photo_mark(line: str) -> str | None:
    """The delimiter of a line that starts with a photo's name."""
    match = _STARTS_WITH_PHOTO.match(line)
    return match[2] if match and is_photo_name(match[1]) else None


def _names_a_file(cell: str, row: list[str]) -> bool:
    """A file of any type, a web address, or an id beside several words. A title or a header is none of these."""
    if re.search(r".\.[A-Za-z]\w{1,4}$|://", cell):
        return True
    return " " not in cell and any(map(str.isdigit, cell)) and any(" " in other for other in row)


class Sheet:
    def __init__(self, text: str, reading: Reading, suffix: str) -> None:
        self.lines = io.StringIO(text, newline="").readlines()  # with their own line ends
        self.image_column, self.caption_column = reading.image_column, reading.caption_column
        self.photos = reading.photos
        self.suffix = suffix
        self.mark = "\t" if suffix == ".tsv" else ","
        self.header: list[str] = []
        self.renamed: dict[str, str] = {}  # the own header of a column that a flag gives by its number
        self.header_at: int | None = None
        self.body_at = 0
        self.first_photo_at = 0  # where no header is known, the line from which the columns were worked out
        self.is_list = False  # plain text, a caption a line
        self._find_header()
        try:
            self.meaning = self._checked_meaning()
        except ValueError as error:
            at = self.body_at if self.header_at is None else self.header_at
            raise ValueError(f"line {at + 1}: {error}") from error

    def _widest(self, line: str) -> tuple[list[str], str]:
        marks = self.mark + _MARKS
        return max(((_cells(line, mark), mark) for mark in marks), key=lambda split: len(split[0]))

    def _find_header(self) -> None:
        """The first line that names the needed columns, or else one that names the photos. A title may come first."""
        partial = []
        first_photo = None
        for at, line in enumerate(self.lines[:_TITLE_LINES]):
            cells = self._widest(line)[0]
            if _photo_mark(line) or any(map(is_photo_name, cells)):
                first_photo = at
                break
            names_photos, names_captions = self._named(tuple(cells))
            if self.photos:
                is_header = names_photos and names_captions
            else:
                is_prose = ", " in line and any(" " in cell for cell in cells)  # "a photo, text, and a pen"
                is_header = names_captions and not is_prose and (at == 0 or names_photos or self.suffix != ".txt")
            if is_header:
                return self._take_header(at)
            if self.photos and names_photos:
                partial.append(at)

        if first_photo is not None and self._width(first_photo) > 1:
            partial = [at for at in partial if self._width(at) > 1]  # "Photo" alone is a title
            if not partial:
                return self._start_at_photo(first_photo)
        if partial:
            return self._take_header(max(partial, key=self._width))
        if not self.photos and self._has_one_column():
            self.header = ["caption"]
            self.is_list = self.suffix not in (".csv", ".tsv")
            return None
        at = next(at for at, line in enumerate(self.lines) if line.strip())
        cells = self._widest(self.lines[at])[0]
        ask = ask_for_photos if self.photos else ask_for_captions
        raise ValueError(f"line {at + 1}: no header such as image,caption; {ask(cell[:30] for cell in cells)}")

    def _width(self, at: int) -> int:
        return len(self._widest(self.lines[at])[0])

    def _named(self, cells: tuple[str, ...]) -> tuple[bool, bool]:
        known = headers.columns(cells)
        photos, captions = "image_id" in known, "given" in known or "caption" in known
        if self.image_column and headers.flagged(self.image_column, cells):
            photos = True
        if self.caption_column and not self.caption_column.isdecimal() and headers.flagged(self.caption_column, cells):
            captions = True
        return photos, captions

    def _has_one_column(self) -> bool:
        """Whether the delimiters in most lines are only those of prose, with a space after them."""
        lines = [line.strip() for line in self.lines[:1000] if line.strip()]
        divided = [line for line in lines if not is_quoted(line) and re.search(r"\t|[,;|]\S", line)]
        return len(divided) <= len(lines) / 2

    def _take_header(self, at: int) -> None:
        self.header, self.mark = self._widest(self.lines[at])
        self.header_at, self.body_at = at, at + 1
        self._number_columns()

    def _start_at_photo(self, at: int) -> None:
        """No header is known. Two columns are a photo and its caption, as in Flickr's token file; more need a flag."""
        starts_with_photo = _photo_mark(self.lines[at])
        self.mark = starts_with_photo or self._widest(self.lines[at])[1]
        cells = _cells(self.lines[at], self.mark)
        column = 0 if starts_with_photo else list(map(is_photo_name, cells)).index(True)
        rows = [_cells(line, self.mark) for line in self.lines[:at]]
        earlier = [i for i, row in enumerate(rows) if len(row) > max(column, 1) and _names_a_file(row[column], row)]
        self.first_photo_at, self.body_at = at, min(earlier, default=at)
        above = rows[self.body_at - 1] if self.body_at else []
        if len(above) == len(cells) and all(above) and (len(cells) > 2 or not starts_with_photo):
            return self._take_header(self.body_at - 1)
        if self.caption_column and self.caption_column.isdecimal():
            self.header = [""] * len(cells)
            self.header[column] = "image"
            self._number_columns()
        elif starts_with_photo:
            self.header = ["image", "caption"]
        else:
            raise ValueError(f"line {at + 1}: no header above it. Add one, or give --caption-column a number")

    def _number_columns(self) -> None:
        """A column that a flag gives by its number takes that number as its header."""
        for column in self.image_column, self.caption_column:
            if column and column.isdecimal() and column not in self.header and 1 <= int(column) <= len(self.header):
                self.renamed[column] = self.header[int(column) - 1]
                self.header[int(column) - 1] = column

    def _checked_meaning(self) -> Meaning:
        found = headers.meaning(tuple(self.header), self.image_column, self.caption_column)
        named = [name for name in self.header if name]
        if not found.photos and (self.photos or self.image_column):
            raise ValueError(ask_for_photos(named))
        if not (found.given or found.caption) and self.caption_column != NO_CAPTIONS:
            if found.others or self.caption_column:
                raise ValueError(ask_for_captions(found.others or named))
        return found

    @cached_property
    def starts(self) -> list[int]:
        """Where each line starts in the text."""
        return [0, *accumulate(map(len, self.lines))]

    def raw(self, place: Place) -> str:
        """A row as it stands in the file, without its line end."""
        return "".join(self.lines[int(place[0]) : int(place[1])]).rstrip("\r\n")

    def _reader(self, first: int) -> Any:
        rest = (self.lines[at] for at in range(first, len(self.lines)))
        return csv.reader(rest, delimiter=self.mark, skipinitialspace=True, strict=True)

    def _parsed(self) -> Iterator[tuple[int, int, list[str] | None]]:
        """Each row's first line, its end and its cells. A row at which `csv` stops has None, and the rest go on."""
        first = self.body_at
        while first < len(self.lines):
            offset = first
            reader = self._reader(offset)
            try:
                for cells in reader:
                    yield first, offset + reader.line_num, cells
                    first = offset + reader.line_num
            except csv.Error:
                end = self._end_of_stopped_row(first)
                yield first, end, None
                first = end

    def _end_of_stopped_row(self, first: int) -> int:
        """A row that is only too long for `csv` may have many lines. One with a stray quote is taken to have one."""
        limit = csv.field_size_limit(2**31 - 1)
        reader = self._reader(first)
        try:
            next(reader)
            return first + reader.line_num
        except csv.Error:
            return first + 1
        finally:
            csv.field_size_limit(limit)

    def rows(self) -> Iterator[Entry]:
        if self.is_list:
            for at, line in enumerate(self.lines):
                yield Entry({self.header[0]: line.strip()}, at + 1, (at, at + 1))
            return
        for first, end, cells in self._parsed():
            place = first, end
            problem = ""
            if end - first > 1 and cells is None:
                limit = f"the limit of {csv.field_size_limit():,} characters"
                problem = f"a cell, in quotes down to line {end}, is over {limit}"
            elif end - first > 1 and self._takes_in_rows(first, end):
                problem = f"a quote opens here and takes in the rows down to line {end}"
            if cells is None or len(cells) != len(self.header):
                raw = self.raw(place)
                try:
                    spans = self.spans(raw)
                except ValueError as error:
                    spans, problem = cell_spans(raw, self.mark)[: len(self.header)], problem or str(error)
                cells = [_unquoted(raw[start:stop]) for start, stop in spans]
            cells = list(map(_text, cells))
            if problem or (any(cells) and cells != self.header):
                cells += [""] * (len(self.header) - len(cells))
                yield Entry(dict(zip(self.header, cells, strict=True)), first + 1, place, problem)

    def _takes_in_rows(self, first: int, end: int) -> bool:
        """Whether two of a row's lines would each name a photo, if its quotes were text."""
        lines = [_cells(line, self.mark) for line in self.lines[first:end]]
        for header in self.meaning.photos:
            column = self.header.index(header)
            for at in column, column - len(self.header):  # from the right too, as a caption may hold the delimiter
                names = [cells[at] for cells in lines if len(cells) >= max(len(self.header), 2)]
                if sum(is_photo_name(name.partition("#")[0]) for name in names) > 1:
                    return True
                if len(names) == len(lines) and all(map(str.isdecimal, names)):
                    return True
        return any(_photo_mark(line) == self.mark for line in self.lines[first + 1 : end])

    def spans(self, raw: str) -> list[Span]:
        """Where each column lies in a row. A short row has fewer."""
        spans = cell_spans(raw, self.mark)
        if self.mark == "\t" and not self.photos and len(spans) == len(self.header):
            return spans  # a model's text may be cut off inside its quotes, and no photo can get the wrong caption
        for start, end in spans:
            cell = raw[start:end].strip()
            if cell.startswith('"') and cell.count('"') == 1:
                raise ValueError("a quote opens here and is not closed")
        if len(spans) > len(self.header):
            return self._joined(raw, spans)
        if len(spans) == 2 and len(self.header) == 3 and self.header[2] == self.meaning.given:
            start, end = spans[1]
            if re.match(r" \d   ", raw[start:end]):  # Kaggle's Flickr30k has a row without its second bar
                return [spans[0], (start, start + 2), (start + 4, end)]
        return spans

    def _joined(self, raw: str, spans: list[Span]) -> list[Span]:
        """A row with too many cells: they are empty, or else its caption is unquoted and holds the delimiter."""
        cells = [raw[start:end] for start, end in spans]
        width = len(self.header)
        filled = len(cells)
        while filled > width and not cells[filled - 1].strip():
            filled -= 1
        caption = self.meaning.caption or self.meaning.given
        if caption and self.meaning.given in (caption, None):
            first = self.header.index(caption)
            most = min(len(cells), filled + width) - width
            for extra in range(most, max(filled - width, 1) - 1, -1):
                last = first + extra
                if self._is_one_caption(cells[first : last + 1], [*cells[1 : first + 1], *cells[last + 1 : filled]]):
                    whole = spans[first][0], spans[last][1]
                    return [*spans[:first], whole, *spans[last + 1 :]][:width]
        if filled == width:
            return spans[:width]
        if self.header_at is None:
            advice = "Add a header, or give the caption's column by its number with --caption-column"
            raise ValueError(f"has {filled} cells, and no header says which is the caption. {advice}")
        raise ValueError(f"has {filled} cells under {width} headers. Put quotes around a cell that holds {self.mark!r}")

    def _is_one_caption(self, pieces: list[str], others: list[str]) -> bool:
        """Whether the delimiters between these are prose. `others` are the cells after the row's other delimiters."""
        if self.mark == "\t" or not pieces[-1].strip() or is_quoted(pieces[0]):
            return False
        has_words = any(map(str.isalpha, pieces[0]))
        spaced = all(piece.startswith(" ") for piece in pieces[1:])
        if spaced and not any(cell.startswith(" ") for cell in others):  # so a space tells the two kinds apart
            return has_words or self.header_at is not None
        if len(self.header) > 2 or not has_words:
            return False
        runs_on = not any(piece.rstrip().endswith((".", "!", "?")) for piece in pieces[:-1])
        if not (runs_on and any(map(str.isalpha, pieces[-1]))):
            return False
        return (spaced and self.header_at is not None) or self._most_rows_fit

    @cached_property
    def _most_rows_fit(self) -> bool:
        widths = [len(cells) for _, _, cells in self._parsed() if cells]
        return widths.count(len(self.header)) >= len(widths) / 2
