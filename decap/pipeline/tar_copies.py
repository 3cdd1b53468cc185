"""A tar's copy. It has the source's bytes, headers too, but for the members that get a new caption or are dropped."""

import json
import tarfile
from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import IO, Any

from decap.cli import InputError
from decap.files.guards import stream_sha256
from decap.files.splicing import edited
from decap.pipeline import metadata, samples
from decap.pipeline.copies import Copy, Piece, Verdict, Verdicts
from decap.pipeline.samples import Sample
from decap.pipeline.shards import Broken, reading
from decap.pipeline.tars import NO_LINKS, Slot, Tar

_Splice = tuple[int, int, bytes]  # the tar's bytes from here to there become these
_SIZE, _CHECKSUM = slice(124, 136), slice(148, 156)  # in a header's block
_FIELDS = "name", "type", "linkname", "mode", "uid", "gid", "uname", "gname", "mtime"
_BLOCK = 2**20


def copies(shard: Tar, verdicts: Verdicts) -> list[Copy]:
    """Of the tar, and then of any metadata."""
    verdicts = _by_sample(shard, verdicts)
    found = [Copy(shard.shard.path, verdicts, partial(_write, shard, verdicts), partial(_pieces, shard))]
    if shard.shard.metadata:
        found.append(metadata.copy(shard.shard.metadata, shard.keys, verdicts, shard.note_among))
    return found


def _by_sample(shard: Tar, by_row: Verdicts) -> Verdicts:
    """A .txt with several captions is edited as a sidecar is. Its sample goes only with the last of them."""
    found, first = {}, 1
    for number in range(1, len(shard.keys) + 1):
        file = shard.several.get(number)
        count = len(file.records) if file else 1
        own = {line: by_row[first + line] for line in range(count) if first + line in by_row}
        first += count
        dropped = {line for line, verdict in own.items() if verdict.drops}
        if file and own and len(dropped) < count:
            changes = {line: verdict.caption for line, verdict in own.items() if verdict.caption is not None}
            try:
                text = edited(file, changes, dropped).decode().rstrip("\r\n")
            except InputError as error:
                raise Broken(str(error)) from error
            found[number] = Verdict(file.data.decode(), text, tuple(own.values()))
        elif own:
            found[number] = own[0]
    return found


def _write(shard: Tar, verdicts: Verdicts, target: Path) -> None:
    splices: list[_Splice] = []
    with reading("a tar"), tarfile.open(shard.shard.path, "r:") as tar:
        for sample in samples.samples_in(tar, shard.columns):
            if sample.number in verdicts:
                splices += _splices(shard, tar, sample, verdicts[sample.number])
        last = tar.offset  # after it come only zeros

    with shard.shard.path.open("rb") as source, target.open("wb") as out:
        for start, end, new in sorted(splices):
            _pass_on(source, out, start)
            out.write(new)
            source.seek(end)
        _pass_on(source, out, last)
        if out.tell() == last:
            out.write(source.read())
        else:
            out.write(bytes(2 * tarfile.BLOCKSIZE))
            out.write(bytes(-out.tell() % tarfile.RECORDSIZE))


def _pass_on(source: IO[bytes], out: IO[bytes], end: int) -> None:
    while block := source.read(min(_BLOCK, end - source.tell())):
        out.write(block)


def _splices(shard: Tar, tar: tarfile.TarFile, sample: Sample, verdict: Verdict) -> Iterator[_Splice]:
    if verdict.caption is None:
        for member in sample.parts.values():
            if member.path in shard.links:
                link = shard.links[member.path]
                raise Broken(f"is not written back, as {link} is a link to {member.name}, which is dropped. {NO_LINKS}")
            yield member.header.offset, member.end, b""
        return

    slots = shard.slots(tar, sample)
    for member, slot in slots.items():
        new = verdict.instead_of(slot.caption)
        if new is not None:
            content = _filled(slot, new)
            yield member.header.offset, member.end, _resized(tar, member.header, len(content)) + _padded(content)
    if not slots and verdict.instead_of("") is not None:
        content = verdict.caption.encode()
        yield sample.last.end, sample.last.end, _new_header(sample, len(content)).tobuf() + _padded(content)


def _filled(slot: Slot, caption: str) -> bytes:
    if slot.note is not None:
        caption = json.dumps(caption, ensure_ascii=(slot.before + slot.after).isascii())
    return (slot.before + caption + slot.after).encode(errors="replace")


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % tarfile.BLOCKSIZE)


def _resized(tar: Any, header: tarfile.TarInfo, size: int) -> bytes:
    """A member's header with another size. tarfile would write it anew, in its own dialect."""
    if "size" in header.pax_headers:
        header = copy(header)
        header.size, header.pax_headers = size, {**header.pax_headers, "size": str(size)}
        return header.tobuf()
    tar.fileobj.seek(header.offset)
    extended = tar.fileobj.read(header.offset_data - header.offset - tarfile.BLOCKSIZE)  # a long name, say
    block = bytearray(tar.fileobj.read(tarfile.BLOCKSIZE))
    block[_SIZE] = b"%011o\0" % size
    block[_CHECKSUM] = b" " * 8
    block[_CHECKSUM] = b"%06o\0 " % sum(block)
    return extended + block


def _new_header(sample: Sample, size: int = 0) -> tarfile.TarInfo:
    """For the .txt that a sample without a caption gains. Its owner, mode and time are those of its neighbour."""
    header = tarfile.TarInfo(f"{sample.key}.txt")
    header.size = size
    for name in "mode", "uid", "gid", "uname", "gname", "mtime":
        setattr(header, name, getattr(sample.last.header, name))
    return header


def _pieces(shard: Tar, path: Path) -> Iterator[Piece]:
    """Each member; and after a sample that has no place for a caption, the .txt that it could gain."""
    with reading("a tar"), tarfile.open(path, "r:") as tar:
        samples.check_whole(path)
        for member, sample in samples.owned(tar, shard.columns):
            slots = shard.slots(tar, sample) if sample else {}
            facts = _facts(member.header)
            content = tar.extractfile(member.header) if member.header.isreg() else None
            piece = Piece(member.name, sample.number if sample else 0, (facts, content and stream_sha256(content)))
            slot = slots.get(member)
            if slot and isinstance(slot.caption, str):
                piece = piece._replace(caption=slot.caption, rest=(facts, slot.before, slot.after))
            yield piece
            if sample and not slots and member is sample.last:
                new = _new_header(sample)
                yield Piece(new.name, sample.number, new.name, "", (_facts(new), "", ""))


def _facts(header: tarfile.TarInfo) -> list[object]:
    """All but its size, however the tar spells them."""
    ordinary = *_FIELDS, "size", "path", "linkpath", "hdrcharset"
    others = {name: value for name, value in header.pax_headers.items() if name not in ordinary}
    return [*(getattr(header, name) for name in _FIELDS), others]
