"""A WebDataset shard: its samples as rows, and its copy with other captions. Both are streamed.

A sample is a run of members that share a key: 0007.jpg, 0007.txt, 0007.json. webdataset reads them. Its writer makes
each member's header anew, so the copy is made with tarfile.
"""

import copy
import io
import json
import posixpath
import re
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import ftfy
import pyarrow as pa
from webdataset.tariterators import base_plus_ext, group_by_keys, tar_file_expander

from decap.cli import atomic, printable, some
from decap.files import headers
from decap.files.photo_ids import is_photo_name
from decap.pipeline import parquet
from decap.pipeline.rows import Row
from decap.pipeline.shards import Broken, Columns, Shard, Verdict, reading

_CAPTIONS = "txt", "caption", "text"
_LITTER = re.compile(r"__[^/]*__($|/)")  # webdataset's own notes
_JSON_TEXT = r'"(?:[^"\\]|\\.)*"|null'


def key_type(shard: Shard) -> Any:
    return pa.string()


def rows(shard: Shard, columns: Columns) -> Iterator[Row]:
    with reading("a tar"), shard.path.open("rb") as file:
        _check_whole(shard.path)
        files = tar_file_expander([dict(url="", stream=file)], select_files=_key)
        for sample in group_by_keys(files):
            yield _row(sample, columns)


def _key(name: str) -> str | None:
    """None for a member of no sample, such as the ._0007.jpg that macOS adds."""
    if posixpath.basename(name).startswith(".") or _LITTER.match(name):
        return None
    return base_plus_ext(name)[0]


def _members(tar: Any) -> Iterator[tarfile.TarInfo]:
    while member := tar.next():
        yield member
        tar.members.clear()  # or tarfile keeps every header


def _check_whole(path: Path) -> None:
    """tarfile takes a header that is cut or damaged for the end, without a word. After the true end come only zeros."""
    with tarfile.open(path, "r:") as tar, path.open("rb") as file:
        count = sum(1 for _ in _members(tar))
        file.seek(tar.offset)
        rest = file.read(2**20)
        if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0") or file.read(1):
            raise Broken(f"is cut off or damaged after {count} members")


def _row(sample: dict[str, Any], columns: Columns) -> Row:
    key = printable(sample["__key__"])
    parts = {name: content for name, content in sample.items() if not name.startswith("__")}
    notes = _notes(parts.get("json", b""))
    member, note = _caption_member(parts, columns), _caption_note(notes, columns)
    caption = _text(parts[member]).rstrip("\r\n") if member else notes.get(note)
    row = Row(None, "" if caption is None else caption, key=key)

    photos = [name for name in parts if is_photo_name(f".{name}")]
    image = _extension(columns.image) if columns.image else min(photos, key=len, default="")  # jpg, not mask.png
    if image in parts:
        row.photo = parts[image]
    else:
        row.problem = f"{key}: no {image or 'photo'} among {some(list(parts))}"
    if columns.caption not in (None, headers.NO_CAPTIONS) and not (member or note):
        row.problem = f"{key}: no {columns.caption} among {some([*parts, *notes], 12)}"
    return row


def _extension(column: str) -> str:
    return column.lower().lstrip(".")


def _text(content: bytes) -> str:
    return ftfy.guess_bytes(content)[0].lstrip("\ufeff")


def _notes(content: bytes) -> dict[Any, Any]:
    """What a sample's .json holds. One that isn't a JSON object holds nothing for us, and is copied as it is."""
    try:
        notes = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return notes if isinstance(notes, dict) else {}


def _caption_member(extensions: Collection[str], columns: Columns) -> str | None:
    wanted = _CAPTIONS if columns.caption in (None, headers.NO_CAPTIONS) else [_extension(str(columns.caption))]
    return next((name for name in wanted if name in extensions), None)


def _caption_note(names: Collection[str], columns: Columns) -> str | None:
    """The key of a .json, or the column of a tar's metadata, that holds the caption or a copy of it."""
    if columns.caption in names:
        return columns.caption
    if columns.caption in (None, headers.NO_CAPTIONS) or _extension(str(columns.caption)) in _CAPTIONS:
        return headers.columns(tuple(names)).get("caption")
    return None


# Writing back


def write_back(shard: Shard, columns: Columns, verdicts: Iterator[Verdict], target: Path) -> None:
    """Every member keeps its header, its place and, unless it holds a changed caption, its bytes."""
    notable: dict[object, Verdict] = {}
    with (
        atomic(target, like=shard.path) as part,
        tarfile.open(shard.path, "r:") as tar,
        tarfile.open(part, "w") as out,
    ):
        for members in _samples(tar):
            verdict = next(verdicts) if any(map(_sample_key, members)) else None
            _copy_sample(tar, out, members, verdict, columns)
            out.members.clear()  # type: ignore[attr-defined]
            if shard.metadata and verdict and (verdict.dropped or verdict.caption is not None):
                notable[verdict.key] = verdict
        if shard.metadata:
            _copy_metadata(shard.metadata, target.with_suffix(".parquet"), notable, columns)


def _sample_key(member: tarfile.TarInfo) -> str | None:
    return _key(member.name) if member.isreg() else None


def _samples(tar: tarfile.TarFile) -> Iterator[list[tarfile.TarInfo]]:
    """The members of each sample, with any members of no sample that follow them."""
    key = None
    members: list[tarfile.TarInfo] = []
    for member in _members(tar):
        if _sample_key(member) not in (None, key):
            yield members
            key, members = _sample_key(member), []
        members.append(member)
    yield members


def _copy_sample(
    tar: Any, out: tarfile.TarFile, members: list[tarfile.TarInfo], verdict: Verdict | None, columns: Columns
) -> None:
    own = {base_plus_ext(member.name)[1].lower(): member for member in members if _sample_key(member)}
    new: dict[tarfile.TarInfo, bytes] = {}
    if verdict and verdict.dropped:
        members = [member for member in members if not _sample_key(member)]
    elif verdict and verdict.caption is not None:
        name = _caption_member(own, columns)
        if name:
            old = _text(tar.extractfile(own[name]).read())
            new[own[name]] = (verdict.caption + old[len(old.rstrip("\r\n")) :]).encode(errors="replace")
        if "json" in own and (notes := _with_caption(tar.extractfile(own["json"]).read(), verdict, columns)):
            new[own["json"]] = notes
        if not new:  # the sample had no caption
            added = copy.copy(members[0])
            added.name, added.pax_headers = f"{_sample_key(added)}.txt", {}
            members = [*members, added]
            new[added] = verdict.caption.encode(errors="replace")

    for member in members:
        if member in new:
            member.size = len(new[member])
            member.pax_headers = {name: value for name, value in member.pax_headers.items() if name != "size"}
            out.addfile(member, io.BytesIO(new[member]))
        else:
            out.addfile(member, tar.extractfile(member) if member.isreg() else None)


def _with_caption(content: bytes, verdict: Verdict, columns: Columns) -> bytes | None:
    """A .json with the new caption in place of the old one, in its own layout. None if it doesn't hold the old one."""
    notes = _notes(content)
    name = _caption_note(notes, columns)
    if name is None or not verdict.repeated_by(notes[name]):
        return None
    for found in re.finditer(rf'"{re.escape(name)}"\s*:\s*({_JSON_TEXT})'.encode(), content):
        changed = content[: found.start(1)] + json.dumps(verdict.caption).encode() + content[found.end(1) :]
        if _notes(changed).get(name) == verdict.caption:  # or it was a key of the same name, further in
            return changed
    return json.dumps(notes | {name: verdict.caption}).encode()


def _copy_metadata(path: Path, target: Path, verdicts: dict[object, Verdict], columns: Columns) -> None:
    """Its rows are in another order than the samples, and include the downloads that failed. So they go by key."""

    def decide(batch: Any) -> list[Verdict | None]:
        return [verdicts.get(key) for key in batch.column("key").to_pylist()]

    try:
        names = parquet.schema_of(path).names
        if "key" not in names:
            raise Broken("has no column key, by which its rows could follow the samples")
        parquet.copy(path, target, _caption_note(names, columns), decide)
    except Broken as error:
        raise Broken(f"its metadata {path.name} {error}") from error
