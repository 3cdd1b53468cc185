"""What a backbone has computed, kept on disk under the content that it came from. This file doesn't need torch.

Each cache file is a list of rows, a value and then its 64-byte key, that only grows. So a kill costs a few rows, and
reading takes no lock. A file beside it has each row's checksum: a damaged row is made again, and added at the end.
"""

import hashlib
import io
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock
from tqdm import tqdm

from data import InputError, say_cost, warn
from decap.files.guards import file_sha256
from decap.images.photos import InMemory

_KEY = 64  # bytes: a sha256 digest in hex
_MANY = 256  # a call for more rows than this shows progress, and maps them instead of copying them
_AT_ONCE = 32  # rows that are added under one lock
_BULK = (
    2000  # rows. Calls that lack more take turns: they are mostly one training run's processes, with the same photos
)
_SUM = 4  # bytes: a CRC-32. It is 0 for the rows of versions 0.1 and 0.2
_SETTLED = 2  # seconds. A file written since then can change again within one tick of the file system's clock.

_Make = Callable[[list[bytes]], Iterable[tuple[bytes, Any]]]  # missing keys -> (key, value) for those it can make


def default_dir() -> Path:
    return platformdirs.user_cache_path("decap", appauthor=False)


def make_folder(path: Path) -> None:
    """A cache mixes the photos and captions of many runs, so it is for its owner alone."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be the cache folder ({error.strerror}). See --cache-dir") from error


def file_for(identity: object, cache_dir: Path, suffix: str) -> Path:
    """The cache file for values that depend on `identity`, and on nothing else but their keys."""
    return Path(cache_dir) / (key_of(json.dumps(identity))[:16].decode() + suffix)


def key_of(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest().encode()


def photo_stamp(path: Path) -> bytes:
    """Changes whenever the file may have changed. ctime moves with any write, even one that puts mtime back."""
    stat = path.stat()
    facts = os.path.abspath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return key_of(ascii(facts))


def _settled(path: Path) -> bool:
    return time.time() - path.stat().st_ctime > _SETTLED


def fingerprint(path: Path, earlier: dict[str, str] | None = None) -> dict[str, str]:
    """A file's `sha256`, with a `stamp` that saves reading it again when this is given back as `earlier`."""
    stamp = photo_stamp(path).decode() if _settled(path) else ""
    if stamp and earlier and earlier["stamp"] == stamp:
        return earlier
    return dict(stamp=stamp, sha256=file_sha256(path))


def _checksum(row: bytes) -> bytes:
    return (zlib.crc32(row) or 1).to_bytes(_SUM, "little")


class Rows:
    """One cache file, which several processes may share. With `sparse`, a run of zeros is a likely value."""

    def __init__(self, file: Path, dtype: Any, shape: Sequence[int] = (), sparse: bool = False) -> None:
        self.file = file
        self.row = np.dtype([("value", dtype, tuple(shape)), ("key", f"S{_KEY}")])
        self.index: dict[bytes, int] = {}  # key: its row
        self.count = 0
        self.waited = False
        self._sums = Path(f"{file}.sums")
        self._sparse = sparse

    def get(self, keys: Iterable[bytes], make: _Make) -> dict[bytes, Any]:
        """Each key's value. Those not in the file yet, or damaged there, are made, once each, and added to it."""
        wanted = list(dict.fromkeys(keys))
        missing = self._lacking(wanted)
        if missing:
            try:
                self._add(missing, make)
            except OSError as error:
                cause = error.strerror or error
                raise InputError(f"{self.file.parent}: can't keep features here ({cause}). See --cache-dir") from error
        found = [key for key in wanted if key in self.index]
        if not found:
            return {}
        values = np.asarray(np.memmap(self.file, self.row, "r", shape=self.count))["value"]
        if len(found) > _MANY:
            return {key: values[self.index[key]] for key in found}
        copies = values[[self.index[key] for key in found]]  # or each small call would hold a file open
        return dict(zip(found, copies, strict=True))

    def refresh(self) -> None:
        """Index the whole rows that were added since the last look."""
        count = self.file.stat().st_size // self.row.itemsize if self.file.exists() else 0
        if count < self.count:  # the user has cleared the cache
            self.index, self.count = {}, 0
        if count == self.count:
            return
        with self.file.open("rb", buffering=0) as file:
            for i in range(self.count, count):
                file.seek((i + 1) * self.row.itemsize - _KEY)
                self.index[file.read(_KEY)] = i
        self.count = count

    def _lacking(self, keys: list[bytes]) -> list[bytes]:
        """The keys that have no sound row. A damaged one leaves the index."""
        self.refresh()
        held = [key for key in keys if key in self.index]
        if held:
            has_sums = self._sums.exists()
            with self.file.open("rb", 0) as rows, self._sums.open("rb", 0) if has_sums else io.BytesIO() as sums:
                for key in held:
                    rows.seek(self.index[key] * self.row.itemsize)
                    sums.seek(self.index[key] * _SUM)
                    row = rows.read(self.row.itemsize)
                    if not (row.endswith(key) and self._is_sound(row, sums.read(_SUM))):
                        del self.index[key]
        return [key for key in keys if key not in self.index]

    def _is_sound(self, row: bytes, checksum: bytes) -> bool:
        if any(checksum):
            return checksum == _checksum(row)
        value = row[:-_KEY]  # from before there were checksums, so it is judged by its looks
        kind = self.row["value"].base
        if kind.kind != "f":  # a digest
            return value.isalnum()
        is_zeroed = bytes(len(value) if self._sparse else 16) in value
        return not is_zeroed and bool(np.isfinite(np.frombuffer(value, kind)).all())

    def _add(self, missing: list[bytes], make: _Make) -> None:
        """Values are made without the file's lock, so that processes which share it work at the same time."""
        folder = self.file.parent
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for file in self.file, self._sums:
            file.open("ab").close()  # a folder that can't be written is refused before the work
            with suppress(PermissionError):  # some file systems have no modes
                file.chmod(0o600)
        with self._lock(".bulk.lock") if len(missing) > _BULK else nullcontext():
            missing = self._lacking(missing)  # whoever held the lock may have made them
            need = len(missing) * self.row.itemsize
            if need > shutil.disk_usage(folder).free:
                raise InputError(f"{folder}: no room for {need / 1e9:.1f} GB of features. See --cache-dir and --grid")
            made = iter(make(missing))
            while values := dict(islice(made, _AT_ONCE)):
                self._append(values)

    def _append(self, values: dict[bytes, Any]) -> None:
        with self._lock(".lock"), self.file.open("ab") as out, self._sums.open("ab") as sums:
            rows = [np.array((values[key], key), self.row).tobytes() for key in self._lacking(list(values))]
            out.truncate(self.count * self.row.itemsize)  # the half row that a kill leaves
            sums.truncate(self.count * _SUM)  # or longer, with zeros, for rows that have none
            sums.write(b"".join(map(_checksum, rows)))
            sums.flush()  # before any reader can see the rows
            out.write(b"".join(rows))
        self.refresh()

    def _lock(self, suffix: str) -> Any:
        lock = FileLock(f"{self.file}{suffix}")
        try:
            return lock.acquire(timeout=1, poll_interval=0.005)
        except TimeoutError:
            if not self.waited:
                warn(f"waiting for another process that is using {self.file.parent}")
            self.waited = True
            return lock.acquire()


class Features:
    """The tokens of photos, by the digest of each file's bytes: a copy or a move costs nothing."""

    def __init__(self, backbone: Any, cache_dir: Path, says_cost: bool = False) -> None:
        self.backbone = backbone
        self.says_cost = says_cost
        self.file = file_for(backbone.spec, cache_dir, ".features")
        self.problems: dict[Any, str] = {}  # for each photo that failed, a line that names it and the cause
        self._tokens = Rows(self.file, np.float16, backbone.spec["shape"], sparse=backbone.spec["name"] == "pixels")
        self._digests = Rows(Path(cache_dir) / "photos.digests", f"S{_KEY}")  # by stamp, so as not to read them again

    def of(self, paths: Iterable[Path | InMemory]) -> dict[Any, np.ndarray]:
        """The tokens (V, C), in float16, of each photo that opens. Only new content goes through the backbone.

        A photo in memory must be a file's bytes.
        """
        stamps, keys = self._stamps_and_keys(list(paths))
        sharing: dict[bytes, list[Any]] = {}
        for path, key in keys.items():
            sharing.setdefault(key, []).append(path)

        def embed(missing: list[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
            new = [sharing[key][0] for key in missing]
            if self.says_cost and len(new) > _MANY:
                say_cost(new, self.backbone, self.file.parent)
            computed = self.backbone.features(new, self.problems)
            for path, tokens in tqdm(computed, "features", len(new), disable=len(stamps) <= _MANY, mininterval=1):
                if path not in stamps or (path.exists() and photo_stamp(path) == stamps[path]):
                    yield keys[path], tokens.numpy()
                else:  # these tokens may not be those of the bytes that were hashed
                    self.problems[path] = f"{path}: changed while it was being read"

        tokens = self._tokens.get(sharing, embed)
        for key, (first, *copies) in sharing.items():
            if key not in tokens:
                for path in copies:
                    self.problems[path] = self.problems[first].replace(str(first), str(path), 1)
        return {path: tokens[key] for path, key in keys.items() if key in tokens}

    def holds(self, photo: Path | InMemory) -> bool:
        _, keys = self._stamps_and_keys([photo])
        return keys.get(photo) in self._tokens.index

    def _stamps_and_keys(self, photos: list[Any]) -> tuple[dict[Path, bytes], dict[Any, bytes]]:
        stamps = self._stamps(photo for photo in photos if not isinstance(photo, InMemory))
        keys: dict[Any, bytes] = self._keys(stamps)
        for photo in photos:
            if isinstance(photo, InMemory) and isinstance(photo.content, bytes):
                keys[photo] = hashlib.sha256(photo.content).hexdigest().encode()
        return stamps, keys

    def _stamps(self, paths: Iterable[Path]) -> dict[Path, bytes]:
        stamps = {}
        for path in paths:
            self.problems.pop(path, None)
            try:
                stamps[path] = photo_stamp(path)
            except OSError as error:
                self.problems[path] = f"{path}: {error.strerror}"
        return stamps

    def _keys(self, stamps: dict[Path, bytes]) -> dict[Path, bytes]:
        """Each readable file's key in the cache. A file is read only if its stamp is new."""
        self._tokens.refresh()
        by_stamp = self._tokens.index  # a cache from version 0.1 has its rows under stamps
        self._digests.refresh()
        settled = {}
        for path, stamp in stamps.items():
            if stamp in self._digests.index or (stamp not in by_stamp and _settled(path)):
                settled[stamp] = path

        def read(missing: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
            for stamp in tqdm(missing, "reading photos", disable=len(missing) <= _MANY, delay=2, mininterval=1):
                key = self._read(settled[stamp])
                if key:
                    yield stamp, key

        remembered = self._digests.get(settled, read)
        keys = {}
        for path, stamp in stamps.items():
            key = stamp if stamp in by_stamp else remembered.get(stamp) or self._read(path)
            if key:
                keys[path] = bytes(key)
        return keys

    def _read(self, path: Path) -> bytes | None:
        try:
            if path.is_file():  # a pipe or a device might never end
                return file_sha256(path).encode()
            self.problems[path] = f"{path}: not a file"
        except OSError as error:
            self.problems[path] = f"{path}: {error.strerror}"
        return None


def has_bytes(photo: Path | InMemory) -> bool:
    """The cache goes by a file's bytes, which a PIL image doesn't have."""
    return isinstance(photo, Path) or isinstance(photo.content, bytes)


class Lookup:
    """Photos' tokens, through the cache where there is one. Keep it for a run, as a new one indexes the whole cache."""

    def __init__(self, network: Any, cache_dir: Path | None) -> None:
        self.network = network
        self._cache = Features(network, cache_dir) if cache_dir else None

    def holds(self, photo: Path | InMemory) -> bool:
        return bool(self._cache and self._cache.holds(photo))

    def of(self, photos: list[Path | InMemory]) -> tuple[dict[Any, np.ndarray], dict[Any, str]]:
        """The tokens of each photo that opens, and the cause for each that doesn't."""
        found: dict[Any, np.ndarray] = {}
        problems: dict[Any, str] = {}
        if self._cache:
            self._cache.problems = problems
            found = self._cache.of(filter(has_bytes, photos))
        live = [photo for photo in photos if photo not in found and photo not in problems]
        for photo, tokens in self.network.features(live, problems):
            found[photo] = tokens.numpy()
        return found, problems


def remembered_digest(name: str, file: Path, compute: Callable[[], str]) -> str:
    """The digest of the network `name` as read from `file`. It is computed again only when the file changes."""
    if not _settled(file):
        return compute()
    key = key_of(name + photo_stamp(file).decode())
    rows = Rows(default_dir() / "weights.digests", f"S{_KEY}")
    try:
        return rows.get([key], lambda missing: [(key, compute()) for key in missing])[key].decode()
    except (InputError, OSError):  # a read-only home folder costs only time, and a bad file fails again
        return compute()
