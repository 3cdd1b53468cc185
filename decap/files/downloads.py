"""Fetching a data set's files. A download that was stopped goes on from where it was."""

import zipfile
from pathlib import Path

from tqdm import tqdm

from decap.cli import InputError


def download(url: str, folder: Path) -> None:
    """Fetch a file, unless that was done before. An archive is unpacked and removed."""
    path, part, unpacked = _paths(url, folder)
    if unpacked.exists():
        return
    try:
        if not path.exists():
            _fetch(url, part)
            part.replace(path)
        if path.suffix == ".zip":
            _unpack(path, part)
            unpacked.touch()
            part.unlink()
    except Exception as error:  # which errors the HTTP client raises depends on its version
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{url}: {cause}. Run this again to resume, or first put the file at {path}") from error


def bytes_left(url: str, folder: Path, size: int) -> int:
    """How much more room a download of `size` bytes will take."""
    path, part, unpacked = _paths(url, folder)
    if unpacked.exists() or path.exists():
        return 0
    return size - part.stat().st_size if part.exists() else size


def _paths(url: str, folder: Path) -> tuple[Path, Path, Path]:
    """The whole file, its beginning while it isn't whole, and the mark that it has been unpacked."""
    path = folder / url.rpartition("/")[2]
    return path, path.with_name(path.name + ".part"), path.with_suffix(".unpacked")


def _fetch(url: str, part: Path) -> None:
    from huggingface_hub.file_download import http_get  # for any host; it times out, retries and shows progress

    with part.open("ab") as file:
        start = max(file.tell() - 1, 0)  # a server refuses to resume where no byte is left
        file.truncate(start)
        file.seek(start)
        http_get(url, file, resume_size=start, headers={"Accept-Encoding": "identity"})


def _unpack(path: Path, part: Path) -> None:
    """From the last member to the first, cutting each off the archive, so that the two never take twice the room.

    What is left at any moment is the archive's beginning: a download that can be resumed.
    """
    zipfile.ZipFile(path).close()  # if it is no archive, it stays as it is
    path.replace(part)
    with part.open("rb+") as file, zipfile.ZipFile(file) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset, reverse=True)
        for member in tqdm(members, f"unpacking {path.name}", leave=False, delay=2):
            try:
                archive.extract(member, path.parent)
            finally:  # a damaged member is cut off too, and so fetched again
                file.truncate(member.header_offset)
