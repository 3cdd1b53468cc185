"""Caption files, in the layouts that people have, become records; and a record's id finds its photo.

sheets.py and json_layouts.py turn a file into rows, headers.py says which cell means what, folders.py lists a folder's
files, and photo_ids.py finds the photos. docs/files.md describes the layouts.
"""

import json
import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import ftfy

from data import Row, photo_key
from decap.cli import InputError, some, warn
from decap.files import headers
from decap.files.captions import sidecar_spans, split_markers, with_plain_line_ends
from decap.files.folders import Listing, listing, passed_over, strays
from decap.files.formats import refusal
from decap.files.headers import NO_CAPTIONS, SPLIT_NAMES, Entry, Meaning, Place, Reading, ask_for_captions
from decap.files.json_layouts import Document, question_in, texts_in
from decap.files.photo_ids import coco_number, file_name, is_photo_name, photos_in
from decap.files.photo_ids import find_photos as find_photos
from decap.files.sheets import Sheet

_LIST_AS_TEXT = re.compile(r"""\[\s*["']""")  # as pandas writes a list into a sheet


@dataclass(slots=True)
class Record(Row):
    """A row of any caption file. `given` is the Ref-Cap where there is one, and else the caption."""

    control: tuple[str, ...] = ()
    id: int | str | None = None  # the file's own id for the photo, where image_id is its file name
    line: int | None = field(default=None, compare=False)
    problem: str | None = None  # why the row can't be used, with its file and line
    column: str = field(default="", compare=False)  # the header, key or sidecar suffix under which `given` stands
    key: int | str | None = field(default=None, compare=False)  # the row's own uid, key or id
    question: str = field(default="", compare=False)  # what a chat's user asked, where `given` is the answer


@dataclass
class CaptionFile:
    """One file as it was read. `places` says where each record's `given` stands in it, for writing back."""

    path: Path
    data: bytes = b""
    reading: Reading = Reading()
    layout: Sheet | Document | None = None  # None for a sidecar, which need not exist yet
    records: list[Record] = field(default_factory=list)
    places: list[Place | None] = field(default_factory=list)
    markers: dict[int, tuple[str, str]] = field(default_factory=dict)  # before and after a record's `given`, by number
    strays: list[Path] = field(default_factory=list)  # for a sidecar that is missing: where its caption may be

    def add(self, record: Record, place: Place | None) -> None:
        if "<" in record.given or "<" in record.caption:
            before, record.given, after = split_markers(record.given)
            record.caption = split_markers(record.caption)[1]
            if before or after:
                self.markers[len(self.records)] = before, after
        self.records.append(record)
        self.places.append(place)

    def problem(self, row: Entry, cause: str) -> str:
        return f"{self.path}: {self.where(row)}: {cause}"

    def where(self, row: Entry) -> str:
        if row.line is None and isinstance(self.layout, Document):  # the whole file may be on one line
            numbers = [key for key in row.place if isinstance(key, int)]
            return f"line {self.layout.line(row.place)}, entry {numbers[0] + 1}"
        return f"line {row.line}"


def read(
    path: Path, image_column: str | None = None, caption_column: str | None = None, lenient: bool = False
) -> list[Record]:
    """A caption file, or a folder that holds metadata files or an x.txt beside each x.jpg.

    A row that can't be used is an error, or with `lenient` a record that has a `problem`.
    """
    files = caption_files(path, Reading(image_column, caption_column, lenient))
    records = [record for file in files for record in file.records]
    if path.is_dir():
        _warn_of_what_is_left_out(path, files, records)
    return records


def read_texts(path: Path, image_column: str | None = None, caption_column: str | None = None) -> list[Record]:
    """Captions that have no photos. Those that share an id describe one photo, and each of the others gets its own."""
    records = []
    for file in caption_files(path, Reading(image_column, caption_column, photos=False)):
        records += [record for record in file.records if record.caption.strip()]
    if not records:
        raise InputError(f"{path}: holds no captions")
    for number, record in enumerate(records, 1):
        if record.image_id == "":
            record.image_id = f"{path}:{number}"
    return records


def files_read(path: Path) -> list[Path]:
    """Every caption file that reading `path` opens."""
    if not path.is_dir():
        return [path]
    return list(dict.fromkeys(file for file, _ in listing(path) if file.exists()))


def caption_files(path: Path, reading: Reading) -> list[CaptionFile]:
    """What `read` reads, file by file."""
    entries: Listing = listing(path) if path.is_dir() else [(path, None)]
    files = files_in(path, entries, reading)
    problems = [record.problem for file in files for record in file.records if record.problem]
    count = sum(len(file.records) for file in files)
    if problems and (not reading.lenient or len(problems) == count):
        others = f" (and {len(problems) - 1} more rows can't be used)" if len(problems) > 1 else ""
        raise InputError(problems[0] + others)
    if not count:
        others = passed_over(path, entries) if path.is_dir() else ""
        raise InputError(f"{path}: holds no captions" + (others and f"; {others}"))
    return files


def files_in(path: Path, entries: Listing, reading: Reading) -> list[CaptionFile]:
    """The files of a listing of `path`, read."""
    files = []
    unread = {} if reading.caption_column == NO_CAPTIONS else strays(path, entries)
    for file, photo in entries:
        if photo:
            files.append(_read_sidecar(file, photo.relative_to(path).as_posix(), unread.get(photo, [])))
            continue
        _check_format(file)  # before a large shard is read into memory
        files.append(parse(file, file.read_bytes(), reading))
        if file.parent != path and file != path:
            _place_in_subfolder(files[-1].records, path, file.parent.relative_to(path))
    return _without_empty_twins(files)


# One file


def _checked_text(data: bytes) -> str:
    text = ftfy.guess_bytes(data)[0].lstrip("\ufeff")
    if "\0" in text[:1000]:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line}: holds a NUL byte, so this is not text. Save it as CSV or JSON, in UTF-8")
    return text


def _check_format(path: Path, start: bytes = b"") -> None:
    cause = refusal(path.name, start)
    if cause:
        raise InputError(f"{path}: {cause}")


def parse(path: Path, data: bytes, reading: Reading) -> CaptionFile:
    """The records in the bytes of a sheet or a JSON file."""
    suffix = path.suffix.lower()
    file = CaptionFile(path, data, reading)
    _check_format(path, data[:512])
    try:
        text = _checked_text(data)
        if not text.strip():
            return file
        if suffix in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', text):
            file.layout = Document(text, reading.image_column, reading.photos, suffix)
        else:
            file.layout = Sheet(text, reading, suffix)
        _add_rows(file, file.layout)
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        advice = "JSON has no comments, code fences, or comma before a closing bracket"
        raise InputError(f"{path}: not valid JSON: {error}, in {near!r}. {advice}") from error
    except RecursionError as error:
        raise InputError(f"{path}: its JSON is nested too deeply to be a caption file") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a caption layout that DECap knows ({error!r})") from error
    return file


def _add_rows(file: CaptionFile, layout: Sheet | Document) -> None:
    captioned: dict[tuple, Meaning] = {}  # the sets of headers that hold a caption
    bare: list[tuple[int, Entry, Meaning]] = []  # the rows that hold none, each after its record's number
    vague: list[tuple[Entry, list[Record]]] = []  # the rows whose photo is only an `id` or the like
    any_is_clear = False
    for row in layout.rows():
        names = tuple(row.cells)
        first = len(file.records)
        try:
            found = headers.meaning(names, file.reading.image_column, file.reading.caption_column)
            _add_row(file, row, found)
        except ValueError as error:
            name = next(filter(is_photo_name, row.cells.values()), "")
            file.add(Record(name, line=row.line, problem=file.problem(row, str(error))), None)
            continue
        if found.vague:
            vague.append((row, file.records[first:]))
        else:
            any_is_clear = True
        if found.given or found.caption or row.texts:
            captioned[names] = found
        else:
            bare.append((first, row, found))
    if file.reading.photos:
        _check_vague_rows(file, vague, any_is_clear)
    if isinstance(layout, Document):
        _check_bare_rows(file, bare, captioned)


def _check_vague_rows(file: CaptionFile, vague: list[tuple[Entry, list[Record]]], any_is_clear: bool) -> None:
    """An `id` is not the photo where other rows have a photo column, or another cell names a photo."""
    for row, records in vague:
        is_elsewhere = not is_photo_name(records[0].image_id) and any(map(is_photo_name, row.cells.values()))
        if any_is_clear or is_elsewhere:
            cause = "names no photo" if any_is_clear else headers.ask_for_photos(row.cells)
            for record in records:
                record.image_id = ""
                record.problem = file.problem(row, cause)


def _check_bare_rows(file: CaptionFile, bare: list[tuple[int, Entry, Meaning]], captioned: dict) -> None:
    """A row without a caption key is only empty if no other key of it could be its caption."""
    named = file.reading.caption_column
    if named and named != NO_CAPTIONS and bare and not captioned:
        raise ValueError(f"{file.where(bare[0][1])}: {ask_for_captions(bare[0][1].cells)}")
    harmless = {header for names in captioned for header in names}
    usual_key = next((found.given for found in captioned.values() if found.given), "caption")
    for number, row, found in bare:
        unknown = [key for key in found.others if key not in harmless and _holds_words(row.cells[key])]
        if named or not unknown:
            file.places[number] = (*row.place, usual_key)
            file.records[number].column = usual_key
        elif captioned:
            file.places[number] = None
            file.records[number].problem = file.problem(row, ask_for_captions(unknown))
        else:
            raise ValueError(f"{file.where(row)}: {ask_for_captions(unknown)}")


def _add_row(file: CaptionFile, row: Entry, found: Meaning) -> None:
    if row.problem:
        raise ValueError(row.problem)
    cells: dict[Any, Any] = row.cells
    image_id, own_id = _photo_of(cells, found)
    problem = None
    most = max((len(cells[header]) for header in found.photos if type(cells[header]) is list), default=1)
    if most > 1 and file.reading.photos and not is_photo_name(image_id):
        problem = file.problem(row, f"names {most} photos, where a caption has one")
    elif image_id == "" and file.reading.photos:
        problem = file.problem(row, headers.ask_for_photos(cells) if cells and not found.photos else "names no photo")

    split = ""
    if cells.get(found.split) is not None:
        split_name = str(cells[found.split]).strip().lower()
        if split_name not in SPLIT_NAMES and not file.reading.lenient:  # editing has no use for the split
            raise ValueError(f"the split {cells[found.split]!r} is not train, val or test")
        split = SPLIT_NAMES.get(split_name, "")
    control = _control_words(cells[found.control]) if found.control else ()
    sample_id = None if cells.get(found.sample_id) == "" else cells.get(found.sample_id)
    keys = [cells[header] for header in found.keys if type(cells[header]) in (int, str) and cells[header] != ""]

    column = found.given or "caption"
    if isinstance(file.layout, Sheet):
        column = file.layout.renamed.get(column) or column
    for place, caption, given in _captions_of(row, found):
        record = Record(image_id, caption, given, split, sample_id, control, own_id, row.line, problem, column)
        record.key = keys[0] if keys else None
        record.question = question_in(cells.get(found.given))
        file.add(record, place)


def _holds_words(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(map(_holds_words, value))
    return isinstance(value, str) and any(map(str.isalpha, value)) and not is_photo_name(value)


def _control_words(value: Any) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(map(str, value))
    return () if value is None else tuple(str(value).split())


def _photo_of(cells: dict[Any, Any], found: Meaning) -> tuple[int | str, int | str | None]:
    """What names a row's photo, and its id where that is something else. A file name wins over an id."""
    own_id = cells.get(found.id)
    if type(own_id) not in (int, str) or own_id == "":
        own_id = None
    name = ""
    other: int | str = ""
    for header in found.photos:
        value = cells[header]
        if isinstance(value, list) and len(value) == 1:
            [value] = value
        if isinstance(value, str):
            value = value.strip()
            if "#" in value or value.endswith(".0"):  # Flickr's a.jpg#0, and 42.0 from pandas
                value = re.sub(r"#\d+$|^(\d+)\.0$", r"\1", value)
            if is_photo_name(value) and "://" not in value:
                if not name or value.replace("\\", "/").endswith("/" + name):  # the fuller path of the same file
                    name = value
                continue
        if type(value) in (int, str) and value != "" and (other == "" or header == found.id):
            other = value
    if not name:
        return other, (None if found.id in found.photos else own_id)

    number = coco_number(name)
    if number is not None and number == own_id and found.id == "image_id" and name == file_name(name):
        return number, None
    folder = cells.get(found.folder)
    if folder and isinstance(folder, str) and not is_photo_name(folder) and number is None:
        name = posixpath.join(folder, name)
    if isinstance(own_id, str) and own_id.strip().partition("#")[0] == name:
        own_id = None
    return name, own_id


def _captions_of(row: Entry, found: Meaning) -> list[tuple[Place, str, str]]:
    """Each caption of a row: the place of the text to edit, the text taken as right, and the text to edit."""
    cells: dict[Any, Any] = row.cells
    place = (*row.place, found.given or "caption")
    caption, given = cells.get(found.caption), cells.get(found.given)
    if row.texts is None and type(caption) is str and type(given) is str:
        if _LIST_AS_TEXT.match(given) and given.endswith(("']", '"]')):
            raise ValueError("its cell holds a list of captions. Make a row for each caption, as pandas' explode does")
        return [(place, caption, given)]
    if row.texts or found.caption == found.given:
        captions = [(at, text, text) for at, text in row.texts or texts_in(given, place)]
    else:  # an EE row
        given = "" if given is None else given
        captions = [(place, text, given) for _, text in texts_in(caption, place)]
    for _, caption, given in captions:
        if not (isinstance(caption, str) and isinstance(given, str)):
            raise ValueError("its caption is not text")
    return captions


# A folder


def _read_sidecar(path: Path, photo: str, unread: list[Path]) -> CaptionFile:
    try:  # a link to nothing is a caption that can't be read, and not a blank
        file = parse_sidecar(path, path.read_bytes() if os.path.lexists(path) else b"", photo)
    except (OSError, ValueError) as error:
        problem = f"{path}: {getattr(error, 'strerror', None) or error}"
        return CaptionFile(path, records=[Record(photo, problem=problem)], places=[None])
    if unread:
        file.strays = unread
        file.records[0].problem = f"{path}: is missing, and {elsewhere(str(unread[0]))}"
    return file


def elsewhere(name: str) -> str:
    """Why a photo without a caption of its own is not taken for a blank."""
    advice = "Save that beside the photo as its .txt, or give it as --input if it is a table"
    return f"its caption may be in {name}. {advice}. --caption-column {NO_CAPTIONS} writes a new one"


def parse_sidecar(path: Path, data: bytes, photo: int | str) -> CaptionFile:
    """The records in the bytes of a sidecar. A photo that has no caption gets an empty one."""
    file = CaptionFile(path, data)
    text = _checked_text(data)
    for start, end in sidecar_spans(text):
        caption = with_plain_line_ends(text[start:end])
        file.add(Record(photo, caption, caption, column=path.suffix.lower()), (start, end))
    return file


def _without_empty_twins(files: list[CaptionFile]) -> list[CaptionFile]:
    """An empty x.txt beside a filled x.caption is not a photo without a caption."""
    sidecars = [file for file in files if file.records and not file.layout]
    captioned = {file.records[0].image_id for file in sidecars if file.records[0].caption or file.markers}
    twins = set()
    for file in sidecars:
        first = file.records[0]
        if not (first.caption or first.problem or file.markers):
            if first.image_id in captioned:
                twins.add(id(file))
            captioned.add(first.image_id)
    return [file for file in files if id(file) not in twins]


def _place_in_subfolder(records: list[Record], folder: Path, subfolder: Path) -> None:
    """The names in train/metadata.jsonl are within train/, which is also their split."""
    splits = [SPLIT_NAMES[part.lower()] for part in subfolder.parts if part.lower() in SPLIT_NAMES]
    for record in records:
        name = str(record.image_id)
        is_file = is_photo_name(name) or os.path.isfile(folder / subfolder / name)
        if is_file and not PureWindowsPath(name).anchor and "://" not in name:
            record.image_id = posixpath.normpath(f"{subfolder.as_posix()}/{name}")
        if splits and not record.split:
            record.split = splits[-1]


def _warn_of_what_is_left_out(folder: Path, files: list[CaptionFile], records: list[Record]) -> None:
    others = passed_over(folder, listing(folder))
    if others:
        warn(f"{folder}: {others}")
    if not any(file.layout for file in files):
        return
    listed = {photo_key(file_name(record.image_id)) for record in records}
    unlisted = [photo.name for photo in photos_in(folder) if photo_key(photo.name) not in listed]
    if unlisted:
        warn(f"{folder}: its metadata has no row for {len(unlisted)} photos, which are left out: {some(unlisted)}")
