"""A tar's members, and which of them form a sample.

As in WebDataset, neighbours whose names agree up to the first dot share a key: 0007.jpg, 0007.mask.png, 0007.txt. But
shot.01.jpg and shot.02.jpg, each with its own .txt, are two samples.
"""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from decap.files.photo_ids import is_photo_name
from decap.pipeline.shards import Broken, Columns

CAPTIONS = "txt", "caption", "text"  # the extensions of a member that is a caption
_LITTER = re.compile(r"(\./)?__[^/]*__($|/)")  # webdataset's own notes
_SORT = "Pack it again with tar --sort=name"


@dataclass(eq=False)
class Member:
    header: tarfile.TarInfo
    end: int  # its bytes in the tar run from header.offset to here

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def path(self) -> str:
        """The same for ./a.jpg and a.jpg."""
        return posixpath.normpath(self.name)

    @property
    def target(self) -> str | None:
        """The path of the member that it links to."""
        if self.header.issym():
            return posixpath.normpath(posixpath.join(posixpath.dirname(self.name), self.header.linkname))
        return posixpath.normpath(self.header.linkname) if self.header.islnk() else None

    @property
    def stem(self) -> str | None:
        """Its path up to the first dot. None for a member of no sample, such as the ._0007.jpg that macOS adds."""
        folder, name = posixpath.split(self.path)
        first, dot, _ = name.partition(".")
        if first and dot and (self.header.isreg() or self.target) and not _LITTER.match(self.name):
            return posixpath.join(folder, first)
        return None


@dataclass
class Sample:
    number: int  # from 1
    key: str  # as the tar spells it
    parts: dict[str, Member] = field(default_factory=dict)  # by the rest of the name, in lower case: jpg, mask.png

    @property
    def last(self) -> Member:
        return list(self.parts.values())[-1]


def members(tar: Any) -> Iterator[Member]:
    while header := tar.next():
        yield Member(header, tar.offset)
        tar.members.clear()  # or tarfile keeps every header


def check_whole(path: Path) -> None:
    """tarfile takes a header that is cut or damaged for the end, without a word. After the true end come only zeros."""
    with tarfile.open(path, "r:") as tar, path.open("rb") as file:
        count = sum(1 for _ in members(tar))
        file.seek(tar.offset)
        rest = file.read(2**20)
        if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0") or file.read(1):
            raise Broken(f"is cut off or damaged after {count} members")


def owned(tar: tarfile.TarFile, columns: Columns) -> Iterator[tuple[Member, Sample | None]]:
    """Each member in order, with the sample that it belongs to. That has all its parts already."""
    by_first_dot = any("." in (name or "").lstrip(".") for name in (columns.image, columns.caption))  # as in left.jpg
    count = 0
    for run in _runs(tar):
        keys = set() if by_first_dot else _dotted_keys([member.path for member in run if member.stem])
        samples: dict[str, Sample] = {}
        owners: dict[Member, Sample] = {}
        for member in run:
            if member.stem is None:
                continue
            key = _longest(member.path, keys) or member.stem
            rest = member.path[len(key) + 1 :]
            if key not in samples:
                count += 1
                samples[key] = Sample(count, member.name[: -len(rest) - 1])
            if rest.lower() in samples[key].parts:
                raise Broken(f"has a duplicate of {member.name}, so one would replace the other")
            samples[key].parts[rest.lower()] = member
            owners[member] = samples[key]
        for member in run:
            yield member, owners.get(member)


def samples_in(tar: tarfile.TarFile, columns: Columns) -> Iterator[Sample]:
    count = 0
    for _, sample in owned(tar, columns):
        if sample and sample.number > count:
            count = sample.number
            yield sample


def _runs(tar: tarfile.TarFile) -> Iterator[list[Member]]:
    """The members that share a stem, with any members of no sample that follow them."""
    seen: set[str] = set()
    stem = None
    run: list[Member] = []
    for member in members(tar):
        if member.stem and member.stem != stem:
            if member.stem in seen:
                raise Broken(f"has {member.name} apart from the other files of that name. {_SORT}")
            yield run
            stem, run = member.stem, []
            seen.add(stem)
        run.append(member)
    yield run


def _dotted_keys(paths: list[str]) -> set[str]:
    """Among files that share a stem, the names of the photos that are samples of their own, less their extensions."""
    photos = {path: path.rpartition(".")[0] for path in paths if is_photo_name(path)}
    names = set(photos.values())
    texts = [path for path in paths if path.lower().rpartition(".")[2] in CAPTIONS]
    texts = texts or [path for path in paths if path.lower().endswith(".json")]
    described = {path.rpartition(".")[0] for path in texts}
    keys = {name for path, name in photos.items() if name in described or path in described}
    if all(_longest(path, names) for path in paths):  # or else 7.left.jpg and 7.right.jpg share a 7.txt
        keys |= {name for name in names if not _longest(name, names)}  # 7.mask.png goes with 7.jpg
    return keys


def _longest(path: str, keys: set[str]) -> str:
    """The longest key that starts this path, up to a dot."""
    while path := path.rpartition(".")[0]:
        if path in keys:
            break
    return path
