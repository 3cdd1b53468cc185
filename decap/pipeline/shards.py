"""What the two kinds of shard have in common: how they are found, and how one is said to be broken."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from decap.cli import InputError, printable
from decap.files.guards import same
from decap.files.photo_ids import walk

SUFFIXES = ".tar", ".parquet"


class Broken(InputError):
    """A shard that can't be used. The message is the cause alone, and the other shards go on."""


@dataclass(frozen=True)
class Shard:
    path: Path  # absolute, since a worker's current folder may be another
    name: Path  # under the input's folder. Its results and its copy have this place under theirs

    @property
    def is_tar(self) -> bool:
        return self.path.suffix.lower() == ".tar"

    @property
    def metadata(self) -> Path | None:
        """The Parquet file that img2dataset writes beside a tar."""
        beside = self.path.with_suffix(".parquet")
        return beside if self.is_tar and beside.is_file() else None

    def results_in(self, folder: Path) -> Path:
        return folder / self.name.with_suffix(".parquet")


@dataclass(frozen=True)
class Columns:
    """Where the user says that photos and captions are."""

    image: str | None = None
    caption: str | None = None
    images: Path | None = None  # the folder that paths start from, if not the shard's own


@dataclass(frozen=True)
class Verdict:
    """What becomes of a row when its shard is written back."""

    key: object
    original: str
    caption: str | None  # None where it stays as it is
    dropped: bool

    def repeated_by(self, cell: object) -> bool:
        """Whether a cell holds the row's original caption."""
        return isinstance(cell, str | None) and (cell or "").strip() == self.original.strip()


def find(path: Path, but: Path) -> list[Shard]:
    """A shard, or those under a folder, by name. The subfolder `but` is passed over."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path}: --output-dir is for .parquet and .tar shards. For other files, give --output")
        if _is_metadata(path):
            raise InputError(f"{path}: is the metadata of {path.with_suffix('.tar')}. Give that as --input")
        return [Shard(path.absolute(), Path(path.name))]

    shards = []
    for folder, names in sorted(walk(path)):
        if any(same(each, but) for each in [folder, *folder.parents] if path in each.parents):
            continue
        for file in (folder / name for name in names):
            if file.suffix.lower() in SUFFIXES and not _is_metadata(file):
                shards.append(Shard(file.absolute(), file.relative_to(path)))
    if not shards:
        raise InputError(f"{path}: holds no .parquet or .tar shard. For a folder of photos, leave out --output-dir")
    return shards


def _is_metadata(file: Path) -> bool:
    return file.suffix.lower() == ".parquet" and file.with_suffix(".tar").exists()


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Each library has its own errors for bad bytes. They become one line."""
    import pyarrow

    try:
        yield
    except (OSError, ValueError, EOFError, tarfile.TarError, pyarrow.ArrowException) as error:
        cause = getattr(error, "strerror", None) or (error.args[0] if error.args else error)
        line = str(cause).strip().partition("\n")[0][:150]
        raise Broken(f"can't be read as {kind} ({printable(line)})") from error
