"""The rules for every file that DECap writes.

1. No output takes the place of an input, a photo or another output: `check_outputs`.
2. A file is replaced only if we made it, or once a copy of it is kept: `is_ours`, `make_way`.
3. An output is whole, and as private as what it holds: `private_file`, `make_folder`.
"""

import filecmp
import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from data import InputError, atomic, private, warn
from decap.files.photo_ids import is_photo_name

NOTES = platformdirs.user_cache_path("decap", appauthor=False) / "made"  # see `remember`

# Before any work


def same(a: Path, b: Path) -> bool:
    """One file or folder under two names, whether or not it exists yet."""
    return _identity(a) == _identity(b)


def _identity(path: Path) -> object:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return os.path.realpath(path)
    return found.st_dev, found.st_ino


def check_outputs(outputs: list[Path], inputs: Iterable[Path], streamed: Collection[Path] = ()) -> None:
    """Refuse files that can't be written, or whose writing would lose something.

    An output is taken to be written with `atomic`. One that is also in `streamed` is opened as it is, so it may be a
    pipe or a device.
    """
    for path in outputs:
        _check_writable(path, replaced=path not in streamed)
    check_apart(outputs, inputs)


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that is an input, a photo or another output. Its folder need not exist yet."""
    taken: dict[object, Path] = {}
    for path in outputs:
        if _identity(path) in taken:
            raise InputError(f"{path}: is named for two outputs, and one would overwrite the other")
        taken[_identity(path)] = path
    present = {identity: path for identity, path in taken.items() if os.path.isfile(path)}
    if not present:
        return
    for path in inputs:
        output = present.get(_identity(path))
        if output:
            alias = "" if path == output else f" ({path})"
            raise InputError(f"{output}: is an input{alias}, and would be overwritten")
    for path in present.values():
        if is_photo_name(path.name):  # one that no row names
            raise InputError(f"{path}: is a photo, and would be overwritten")


def _check_writable(path: Path, replaced: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no such folder")
    if replaced and path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a plain file. Name a file")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path}: no permission to write it")
    if (replaced or not path.exists()) and not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: no permission to write in its folder")


# Whose a file is


def remember(path: Path, source: Path | None = None) -> None:
    """Note that we made this file, as it is now, from `source`.

    Its looks can't tell: a sheet of ours may since have been edited, and any model's COCO results look like ours. The
    note is in the user's cache folder, so it litters no data set. Without it, the file counts as a stranger's.
    """
    with suppress(OSError):
        NOTES.parent.mkdir(0o700, parents=True, exist_ok=True)
        NOTES.mkdir(0o700, exist_ok=True)
        (NOTES / _name_of(path)).write_text(_state(path, source))


def is_ours(path: Path, source: Path | None = None) -> bool:
    """Whether we made this file from `source`, and nobody has changed it since."""
    try:
        return (NOTES / _name_of(path)).read_text() == _state(path, source)
    except (OSError, ValueError):
        return False


def was_ours(path: Path) -> bool:
    """Whether we made a file of this name, whatever has become of it."""
    return os.path.isfile(NOTES / _name_of(path))


def was_changed(path: Path) -> bool:
    """Whether it now has other bytes than we gave it."""
    return was_ours(path) and path.is_file() and file_sha256(path) not in (NOTES / _name_of(path)).read_text()


def _name_of(path: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()


def _state(path: Path, source: Path | None) -> str:
    return f"{file_sha256(path)} {_name_of(source) if source else ''}"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return stream_sha256(file)


def stream_sha256(file: IO[bytes]) -> str:
    total = hashlib.sha256()
    while block := file.read(2**20):
        total.update(block)
    return total.hexdigest()


@contextmanager
def make_way(path: Path, source: Path | None = None) -> Iterator[None]:
    """Around the writing of `path`: a stranger's file there is first kept as a backup, and the new one is ours."""
    if path.is_file() and path.stat().st_size and not is_ours(path, source):
        warn(f"{path}: was there already. What it held is kept as {back_up(path)}")
    before = _written_at(path)
    try:
        yield
    finally:  # a run that was stopped may have written its first rows
        if _written_at(path) not in (None, before):
            remember(path, source)


def _written_at(path: Path) -> tuple[int, int, int] | None:
    if not path.is_file():
        return None
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns


def back_up(path: Path) -> Path:
    """Keep a copy as NAME.bak, or else as NAME.bak2, NAME.bak3, ... A write that failed may have just made it."""
    backup, last, number = path.with_name(f"{path.name}.bak"), None, 1
    while os.path.lexists(backup):
        number += 1
        backup, last = path.with_name(f"{path.name}.bak{number}"), backup
    if last and last.is_file() and not same(last, path) and filecmp.cmp(last, path, shallow=False):
        return last
    with private_file(backup, [path]) as part:
        shutil.copyfile(path, part)
        os.utime(part, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
    return backup


# Who may read it


@contextmanager
def private_file(path: Path, holds: Iterable[Path]) -> Iterator[Path]:
    """`data.atomic`, for a file that is as private as the files whose content it `holds`."""
    with atomic(path) as part:
        make_private(holds, part, path)  # it will take the mode of `path`
        yield part


def make_private(holds: Iterable[Path], *files: Path) -> None:
    """For files that exist already. A pipe or a terminal is left as it is."""
    with private(holds, *files):
        pass


def make_folder(path: Path, holds: Iterable[Path]) -> None:
    """With any folders above it. Those that are new are as private as what they will hold."""
    try:
        with private(() if path.is_dir() else holds, path):
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be made ({error.strerror})") from error
