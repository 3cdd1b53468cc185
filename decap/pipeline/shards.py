"""What the two kinds of shard have in common: how they are found, and how one is said to be broken."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from decap.cli import InputError, printable
from decap.files.guards import same
from decap.files.photo_ids import walk

SUFFIXES = ".tar", ".parquet"
SIZES = "sizes.json"
UNREAD = "is not read. Unpack or convert it to a plain .tar or .parquet"
NOT_DOWNLOADED = "not downloaded"  # starts the `problem` of a row whose photo img2dataset couldn't get
_OTHER_KINDS = re.compile(
    r"(?i)\.(tar|parquet)\.(gz|gzip|bz2|xz|zstd?|lz4|snappy)$|\.(tgz|zip|arrow|tfrecords?|parq|pq)$"
)
_SCRATCH = "_temporary", "_delta_log", "_spark_metadata", "__MACOSX"  # other programs' own folders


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
        return self._beside(f"{self.path.stem}.parquet") if self.is_tar else None

    @property
    def stats(self) -> Path | None:
        """The counts that img2dataset and DataComp keep beside it."""
        return self._beside(f"{self.path.stem}_stats.json")

    @property
    def sizes(self) -> Path | None:
        return self._beside(SIZES)

    def _beside(self, name: str) -> Path | None:
        return self.path.with_name(name) if self.path.with_name(name).is_file() else None

    @property
    def files(self) -> list[Path]:
        """Those that its rows come from."""
        return [self.path, *filter(None, [self.metadata])]

    @property
    def is_unpacked(self) -> bool:
        """Whether it only lists the photos and sidecars in a folder of its name, as in img2dataset's `files` layout."""
        folder = self.path.with_suffix("")
        if self.is_tar or not folder.is_dir():
            return False
        return self.stats is not None or (folder.name.isdecimal() and any(folder.glob("*.txt")))  # a stopped download

    def results_in(self, folder: Path) -> Path:
        return folder / self.name.with_suffix(".parquet")


@dataclass(frozen=True)
class Columns:
    """Where the user says that photos and captions are."""

    image: str | None = None
    caption: str | None = None
    images: Path | None = None  # the folder that paths start from, if not the shard's own


@dataclass
class Found:
    folder: Path  # that the shards' names start from
    shards: list[Shard] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)  # the files that look like shards of a kind that isn't read
    is_all: bool = True  # or only one of the folder's shards was asked for

    @property
    def files(self) -> list[Path]:
        return [file for shard in self.shards for file in shard.files]


def find(path: Path, but: Path) -> Found:
    """A shard, or those under a folder, by name. The subfolder `but` is passed over."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if _OTHER_KINDS.search(path.name):
            raise InputError(f"{path}: {UNREAD}")
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path}: --output-dir is for .parquet and .tar shards. For other files, give --output")
        if _is_metadata(path):
            raise InputError(f"{path}: is the metadata of {path.with_suffix('.tar')}. Give that as --input")
        return Found(path.parent, [Shard(path.absolute(), Path(path.name))], is_all=False)

    found = Found(path)
    for file in files_under(path, but):
        if file.suffix.lower() in SUFFIXES and not _is_metadata(file):
            found.shards.append(Shard(file.absolute(), file.relative_to(path)))
        elif _OTHER_KINDS.search(file.name):
            found.unread.append(file)
    if found.unread and not found.shards:
        raise InputError(f"{found.unread[0]}: {UNREAD}")
    if not found.shards:
        raise InputError(f"{path}: holds no .parquet or .tar shard. For a folder of photos, leave out --output-dir")
    return found


def files_under(path: Path, but: Path) -> Iterator[Path]:
    for folder, names in sorted(walk(path)):
        inner = [each for each in [folder, *folder.parents] if path in each.parents]
        if not any(each.name in _SCRATCH or same(each, but) for each in inner):
            yield from (folder / name for name in names)


def _is_metadata(file: Path) -> bool:
    return file.suffix.lower() == ".parquet" and file.with_suffix(".tar").exists()


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Each library has its own errors for bad bytes. They become one line."""
    import pyarrow

    try:
        yield
    except (OSError, ValueError, EOFError, OverflowError, tarfile.TarError, pyarrow.ArrowException) as error:
        raise Broken(f"can't be read as {kind} ({one_line(error)})") from error


def one_line(error: Exception) -> str:
    cause = getattr(error, "strerror", None) or error
    return printable(str(cause).strip().partition("\n")[0][:150])
