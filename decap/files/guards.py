"""The rules for every file that DECap writes.

1. No output takes the place of an input, a photo or another output: `check_outputs`.
2. A file is replaced only if we made it, or once a copy of it is kept: `is_ours`, `make_way`.
3. An output is whole, and as private as what it holds: `atomic`, `make_private`, `make_folder`.
"""

import filecmp
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from decap.cli import InputError, warn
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
        _note_of(path).write_text(_state(path, source))


def is_ours(path: Path, source: Path | None = None) -> bool:
    """Whether we made this file from `source`, and nobody has changed it since."""
    try:
        return _note_of(path).read_text() == _state(path, source)
    except (OSError, ValueError):
        return False


def was_changed(path: Path) -> bool:
    """Whether we made a file of this name, and it now has other bytes."""
    try:
        return not _note_of(path).read_text().startswith(digest(path))
    except (OSError, ValueError):
        return False


def _note_of(path: Path) -> Path:
    return NOTES / _name_of(path)


def _name_of(path: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()


def _state(path: Path, source: Path | None) -> str:
    return f"{digest(path)} {_name_of(source) if source else ''}"


def digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    total = hashlib.sha256()
    with path.open("rb") as file:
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
    with atomic(backup, holds=[path]) as part:
        shutil.copyfile(path, part)
        os.utime(part, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
    return backup


# Who may read it


@contextmanager
def atomic(path: Path, holds: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` only once it is whole and on the disk.

    A file keeps its mode and owners, and a new one follows the umask; but see `make_private` for what it `holds`.
    """
    part = None
    try:
        handle, name = tempfile.mkstemp(".part", f".{path.name[:40]}.", path.parent)
        os.close(handle)
        part = Path(name)
        yield part
        with part.open("rb+") as file:
            os.fsync(file.fileno())
        mode = 0o666 & ~_umask()
        if path.exists():
            old = path.stat()
            mode = stat.S_IMODE(old.st_mode)
            with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
                os.chown(part, -1, old.st_gid)
                os.chown(part, old.st_uid, -1)
        part.chmod(mode & _allowed(part, holds))
        part.replace(path)
    except OSError as error:
        raise InputError(f"{path}: not written ({error.strerror or error})") from error
    finally:
        if part:
            part.unlink(missing_ok=True)


def make_private(path: Path, holds: Iterable[Path]) -> None:
    """Close a file or folder to those who can't read all the files that it `holds`, or can't enter their folders."""
    mode = stat.S_IMODE(path.stat().st_mode)
    narrowed = mode & _allowed(path, holds)
    if narrowed != mode:
        path.chmod(narrowed)


def make_folder(path: Path, holds: Collection[Path] = ()) -> None:
    """With any folders above it. Those that are new are as private as what they will hold."""
    try:
        for folder in reversed([path, *path.parents]):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                make_private(folder, holds)
    except OSError as error:
        raise InputError(f"{path}: can't be made ({error.strerror})") from error


@contextmanager
def private_in(folder: Path, holds: Collection[Path]) -> Iterator[None]:
    """Make the folder. Within, a new file is as private as what it `holds` from its first byte, whoever writes it."""
    make_folder(folder, holds)
    usual = os.umask(_umask() | 0o077 & ~_allowed(folder, holds))
    try:
        yield
    finally:
        os.umask(usual)


def _allowed(output: Path, holds: Iterable[Path]) -> int:
    """The bits of a mode that `output` may have."""
    allowed, group = 0o7777, output.stat().st_gid
    seen = set(Path(os.path.realpath(output)).parents)  # a folder above both closes both
    for source in holds:
        real = Path(os.path.realpath(source))
        for each in real, *real.parents:
            if each in seen:
                break
            seen.add(each)
            with suppress(OSError):  # of a photo that is missing, nothing is held
                allowed &= _open_to(each.stat(), group)
    return allowed


def _open_to(found: os.stat_result, group: int) -> int:
    """The bits of those who may read this file, or enter this folder, for a file that belongs to `group`."""
    need = stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else stat.S_IROTH
    others = found.st_mode & need
    members = found.st_mode >> 3 & need if found.st_gid == group else others
    return 0o7700 | (stat.S_IRWXG if members else 0) | (stat.S_IRWXO if others else 0)


def _umask() -> int:
    umask = os.umask(0o077)  # it can only be read by setting it
    os.umask(umask)
    return umask
