"""A WebDataset shard's samples as rows. Only the members that a row needs are read.

A caption is in a .txt, in the .json or in the tar's metadata. A sample counts as blank only if no text could be its
caption. Any other that can't be understood fails, with the cause.
"""

import re
import tarfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ftfy
import pyarrow as pa

from decap.cli import printable, some
from decap.files import headers
from decap.files.folders import Strays
from decap.files.json_layouts import Document
from decap.files.photo_ids import is_photo_name
from decap.files.records import CaptionFile, elsewhere, parse_sidecar
from decap.pipeline import metadata, samples
from decap.pipeline.samples import CAPTIONS, Member, Sample
from decap.pipeline.shards import Columns, Shard, reading
from decap.rows import Job

MAX_PHOTO = 500 * 10**6  # bytes
MAX_TEXT = 16 * 10**6  # bytes, of a .txt or a .json
NO_LINKS = "Pack it again with tar --dereference --hard-dereference"

_BOOKKEEPING = {"url", "key", "uid", "status", "error_message", "exif", "md5", "sha256", "sha512"}  # img2dataset's
_TEXT_NAME = re.compile(r"(?i)cap|te?xt|descr|prompt|sentence|title|\balt")
_PHRASE = re.compile(r"[^\W\d]\W*\s\W*[^\W\d]|[^\x00-\u024f]")  # two words, or a script that may have no spaces


class _Unclear(Exception):
    """Why a sample can't be a row."""


@dataclass
class Slot:
    """Where a member holds a caption."""

    caption: Any
    note: str | None  # its key in a .json
    before: str  # the member's text around it
    after: str


class Tar:
    """A shard, once all its headers have been looked at."""

    key_type = pa.string()

    def __init__(self, shard: Shard, columns: Columns) -> None:
        self.shard = shard
        self.columns = columns
        self.named = None if columns.caption == headers.NO_CAPTIONS else columns.caption
        self.keys: list[str] = []
        self.links: dict[str, str] = {}  # a member's path: the name of one that links to it
        self.several: dict[int, CaptionFile] = {}  # by a sample's number, its .txt if that has more than one caption
        unread = []
        with reading("a tar"), tarfile.open(shard.path, "r:") as tar:
            samples.check_whole(shard.path)
            for member, sample in samples.owned(tar, columns):
                if member.target:
                    self.links[member.target] = member.name
                if sample and sample.number > len(self.keys):
                    self.keys.append(sample.key)
                    self._note_lines(tar, sample)
                if member.stem and not (sample and self._photo(sample)):
                    unread.append(Path(member.name))
        self._strays = Strays(unread)

    def __len__(self) -> int:
        return len(self.keys) + sum(len(file.records) - 1 for file in self.several.values())

    def _note_lines(self, tar: tarfile.TarFile, sample: Sample) -> None:
        for member in self.holders(sample)[:1]:
            with suppress(_Unclear):  # its row will say so
                slot = None if member.name.lower().endswith(".json") else self._slot(tar, member)
                file = slot and parse_sidecar(Path(member.name), slot.caption.encode(errors="replace"), sample.key)
                if file and len(file.records) > 1:
                    self.several[sample.number] = file

    def rows(self) -> Iterator[Job]:
        with reading("a tar"), tarfile.open(self.shard.path, "r:") as tar:
            for sample in samples.samples_in(tar, self.columns):
                row = Job(None, key=printable(sample.key))
                try:
                    row.given = self._caption(tar, sample)
                    row.photo = _read(tar, sample.parts[self._needed_photo(sample)], MAX_PHOTO)
                except _Unclear as error:
                    row.problem = printable(f"{row.key}: {error}")
                if sample.number in self.several:
                    yield from (replace(row, given=line.given) for line in self.several[sample.number].records)
                else:
                    yield row

    def _photo(self, sample: Sample) -> str | None:
        if self.columns.image:
            wanted = _extension(self.columns.image)
            return wanted if wanted in sample.parts else None
        photos = [name for name in sample.parts if is_photo_name(f".{name}")]
        return min(photos, key=len, default=None)  # jpg, not mask.png

    def _needed_photo(self, sample: Sample) -> str:
        photo = self._photo(sample)
        if photo is None:
            raise _Unclear(f"no {_extension(self.columns.image or 'photo')} among {some(list(sample.parts))}")
        return photo

    # Where the caption is

    def holders(self, sample: Sample) -> list[Member]:
        """The members that may hold its caption: a .txt, and then a .json. Each may be named as a.jpg.txt is."""
        found = []
        for kinds in [_extension(self.named)] if self.named else CAPTIONS, ["json"]:
            names = [name for kind in kinds for name in (f"{self._photo(sample)}.{kind}", kind)]
            found += [sample.parts[name] for name in names if name in sample.parts][:1]
        return list(dict.fromkeys(found))

    def note_among(self, names: Collection[str]) -> str | None:
        """The key of a .json, or the column of the metadata, that holds the caption or a copy of it."""
        if self.named in names:
            return self.named
        if not self.named or _extension(self.named) in CAPTIONS:
            return headers.columns(tuple(names)).get("caption")
        return None

    def slots(self, tar: tarfile.TarFile, sample: Sample) -> dict[Member, Slot]:
        """Where it has its caption, and any copy of it."""
        found = {}
        for member in self.holders(sample):
            try:
                slot = self._slot(tar, member)
            except _Unclear:
                continue
            if slot:
                found[member] = slot
        return found

    def _slot(self, tar: tarfile.TarFile, member: Member) -> Slot | None:
        if not member.name.lower().endswith(".json"):
            text = ftfy.guess_bytes(_read(tar, member, MAX_TEXT))[0]
            if "\0" in text:
                raise _Unclear(f"{member.name} holds a NUL byte, so it is not text")
            body = text.lstrip("\ufeff")
            caption = body.rstrip("\r\n")
            return Slot(caption, None, text[: len(text) - len(body)], body[len(caption) :])
        bom, document = _document(tar, member)
        note = self.note_among(document.content)
        if note is None:
            return None
        if f"{note} " in document.content:
            raise _Unclear(f"{member.name} has the key {note} twice")
        start, end = document.span((note,))
        caption = document.content[note]
        return Slot("" if caption is None else caption, note, bom + document.text[:start], document.text[end:])

    def _caption(self, tar: tarfile.TarFile, sample: Sample) -> Any:
        self._check_its_own(sample)
        has_slot = False
        for member in self.holders(sample):
            slot = self._slot(tar, member)
            if slot and not _is_blank(slot.caption):
                return slot.caption
            has_slot = has_slot or slot is not None
        if self.columns.caption == headers.NO_CAPTIONS or not self._photo(sample):
            return ""

        cells = self._metadata.get(sample.number, {})
        note = self.note_among(cells)
        if note and not _is_blank(cells[note]):
            return cells[note]
        if self.named and not (has_slot or note):
            raise _Unclear(f"no {self.named} among {some([*sample.parts, *self._notes(tar, sample), *cells], 12)}")
        place = None if has_slot else self._other_text(tar, sample, cells)
        if place:
            advice = f"Name it with --caption-column, or give --caption-column {headers.NO_CAPTIONS} to write one"
            raise _Unclear(f"its caption may be in {place}. {advice}")
        strays = self._strays.named(Path(sample.key).name) or self._strays.tables
        if strays and not has_slot:
            raise _Unclear(elsewhere(f"{strays[0].as_posix()}. Unpack the tar"))
        return ""

    def _check_its_own(self, sample: Sample) -> None:
        """A new caption would change, or be lost on, whatever shares the old one."""
        for member in self.holders(sample):
            if member.path in self.links:
                raise _Unclear(f"{self.links[member.path]} is a link to {member.name}. {NO_LINKS}")
        own = [name for name in sample.parts if re.search(rf"\.({'|'.join(CAPTIONS)})$", name)]
        if not self.columns.image and len({name.rpartition(".")[0] for name in own} & sample.parts.keys()) > 1:
            raise _Unclear(f"has several photos with captions, {some(own)}. Name one with --image-column")

    @cached_property
    def _metadata(self) -> dict[int, dict[str, Any]]:
        return metadata.texts(self.shard.metadata, self.keys) if self.shard.metadata else {}

    def _notes(self, tar: tarfile.TarFile, sample: Sample) -> dict[str, Any]:
        found = [member for member in self.holders(sample) if member.name.lower().endswith(".json")]
        return _document(tar, found[0])[1].content if found else {}

    def _other_text(self, tar: Any, sample: Sample, cells: dict[str, Any]) -> str | None:
        """The name of a key, a column or a member that holds text which isn't read."""
        for name, value in [*self._notes(tar, sample).items(), *cells.items()]:
            if name not in _BOOKKEEPING and _has_text(name, value):
                return name
        for name, member in sample.parts.items():
            if is_photo_name(member.name) or member in self.holders(sample):
                continue
            if member.target or (member.header.size and _TEXT_NAME.search(name)):
                return name
            start = tar.extractfile(member.header).read(1024)
            if re.search(rb"[A-Za-z\x80-\xff]", start) and not re.search(rb"[\x00-\x08]", start):
                return name
        return None


def _read(tar: Any, member: Member, most: int) -> bytes:
    if member.target:
        raise _Unclear(f"{member.name} is a link. {NO_LINKS}")
    if member.header.size > most:
        raise _Unclear(f"{member.name} is over the limit of {most // 10**6} MB")
    return tar.extractfile(member.header).read()


def _document(tar: tarfile.TarFile, member: Member) -> tuple[str, Document]:
    """A .json's byte-order mark, and the object that it holds."""
    try:
        text = _read(tar, member, MAX_TEXT).decode()
        body = text.lstrip("\ufeff")
        document = Document(body)
    except (ValueError, RecursionError) as error:
        raise _Unclear(f"{member.name} is not valid JSON in UTF-8") from error
    if not isinstance(document.content, dict):
        raise _Unclear(f"{member.name} is not one JSON object")
    return text[: len(text) - len(body)], document


def _has_text(name: str, value: Any) -> bool:
    """Whether a value, or anything in it, may be a caption: by its name, or by being a phrase."""
    waiting = [(name, value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [(f"{name} {key}", each) for key, each in value.items()]
        elif isinstance(value, list):
            waiting += [(name, each) for each in value]
        elif isinstance(value, str) and value.strip() and (_TEXT_NAME.search(name) or _PHRASE.search(value)):
            return True
    return False


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str | None) and not (cell or "").strip()


def _extension(column: str) -> str:
    return column.lower().lstrip(".")
