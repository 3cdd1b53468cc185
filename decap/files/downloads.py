"""Fetching a data set's files. A download that was stopped goes on from where it was."""

import os
import shutil
import zipfile
from http import HTTPStatus
from http.client import IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tqdm import tqdm

from decap.cli import InputError

_ATTEMPTS = 5  # in a row that bring nothing new


def download(url: str, folder: Path) -> None:
    """Fetch a file, unless that was done before. An archive is unpacked and removed."""
    path, part, unpacked = _paths(url, folder)
    if unpacked.exists():
        return
    try:
        if not _is_sound(path, path.suffix):
            _fetch(url, part)
            if not _is_sound(part, path.suffix):
                part.unlink()
                raise ValueError(f"the reply is no {path.suffix} file")
            part.replace(path)
        if path.suffix == ".zip":
            _unpack(path, part)
            unpacked.touch()
            part.unlink()
    except Exception as error:  # of the network, the disk, the archive or its compression
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{url}: {cause}. Run this again to resume, or first put the file at {path}") from error


def bytes_left(url: str, folder: Path, size: int) -> int:
    """How much more room a download of `size` bytes will take."""
    path, part, unpacked = _paths(url, folder)
    if unpacked.exists() or _is_sound(path, path.suffix):
        return 0
    return size - _size(part)


def _paths(url: str, folder: Path) -> tuple[Path, Path, Path]:
    """The whole file, its beginning while it isn't whole, and the mark that it has been unpacked."""
    path = folder / url.rpartition("/")[2]
    return path, path.with_name(path.name + ".part"), path.with_suffix(".unpacked")


def _is_sound(file: Path, suffix: str) -> bool:
    """Whether the file is there, and is neither a broken archive nor a web page under a caption file's name."""
    try:
        if suffix == ".zip":
            zipfile.ZipFile(file).close()
            return True
        with file.open("rb") as stream:
            return not stream.read(1024).lstrip().startswith(b"<")
    except (FileNotFoundError, zipfile.BadZipFile):
        return False


def _fetch(url: str, part: Path) -> None:
    """Complete `part`. A connection that breaks or falls silent is opened again, for as long as that gets further."""
    furthest, failures = _size(part), 0
    while True:
        try:
            return _fetch_rest(url, part)
        except (ConnectionError, TimeoutError, IncompleteRead):
            failures = 0 if _size(part) > furthest else failures + 1
            furthest = max(furthest, _size(part))
            if failures == _ATTEMPTS:
                raise


def _fetch_rest(url: str, part: Path) -> None:
    start = max(_size(part) - 1, 0)  # a server refuses to resume where no byte is left
    request = Request(url, headers={"User-Agent": "decap", "Range": f"bytes={start}-"})
    try:
        reply = urlopen(request, timeout=float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 10)))
    except HTTPError as error:
        if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE or not start:
            raise
        part.unlink()  # it is longer than the file, so it is no beginning of it
        return _fetch_rest(url, part)
    with reply, part.open("ab") as file:
        if reply.headers.get_content_type() == "text/html":
            raise ValueError("the reply is a web page, such as a network's sign-in page")
        if reply.status != HTTPStatus.PARTIAL_CONTENT:  # this server can't resume, and sends it all
            start = 0
        file.truncate(start)
        total = reply.length and start + reply.length
        with tqdm.wrapattr(file, "write", total, desc=part.stem, initial=start, delay=2) as counted:
            shutil.copyfileobj(reply, counted)
        if reply.length:  # the bytes that were announced, and never came
            raise ConnectionError("the connection was closed early")


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _unpack(path: Path, part: Path) -> None:
    """From the last member to the first, cutting each off the archive, so that the two never take twice the room.

    What is left at any moment is the archive's beginning: a download that can be resumed.
    """
    path.replace(part)
    with part.open("rb+") as file, zipfile.ZipFile(file) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset, reverse=True)
        for member in tqdm(members, f"unpacking {path.name}", leave=False, delay=2):
            try:
                archive.extract(member, path.parent)
            finally:  # a damaged member is cut off too, and so fetched again
                file.truncate(member.header_offset)
