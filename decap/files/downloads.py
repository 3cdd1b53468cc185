"""Fetching a data set's files. A download that was stopped goes on from where it was.

Only NAME.decap-part is ever cut or removed. Any other file in the folder may be the user's, or a link to a lab's copy.
"""

import os
import shutil
import ssl
import tempfile
import time
import zipfile
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from tqdm import tqdm

from decap.cli import InputError, some, warn
from decap.files.guards import back_up

_ATTEMPTS = 5  # in a row that bring nothing new
_PAUSE = 1.0  # seconds after the first of them. It doubles with each


def download(url: str, folder: Path) -> None:
    """Fetch a file, unless it is there. An archive is unpacked, and one that was fetched is not kept."""
    path, part, unpacked = _paths(url, folder)
    if unpacked.exists():
        return
    try:
        is_there = _is_sound(path, path.suffix)
        if not is_there:
            _fetch(url, part)
            if not _is_sound(part, path.suffix):
                part.unlink()
                raise ValueError(f"the reply is no {path.suffix} file")
        if path.suffix == ".zip":
            _unpack(path if is_there else part, cut=not is_there)
            unpacked.touch()
            part.unlink(missing_ok=True)
        elif not is_there:
            if path.exists():
                warn(f"{path}: was no {path.suffix} file. What it held is kept as {back_up(path)}")
            part.replace(path)
    except Exception as error:  # of the network, the disk, the archive or its compression
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if _is_sound(path, path.suffix):
            raise InputError(f"{path}: not unpacked ({cause}). If it is damaged, move it away to fetch it") from error
        raise InputError(f"{url}: {cause}. Run this again to resume, or first put the file at {path}") from error


def bytes_left(url: str, folder: Path, size: int) -> int:
    """How much more room a download of `size` bytes will take."""
    path, part, unpacked = _paths(url, folder)
    if unpacked.exists():
        return 0
    if not _is_sound(path, path.suffix):
        return size - _size(part)
    if path.suffix != ".zip":
        return 0
    with zipfile.ZipFile(path) as archive:  # the user's own, which stays beside what it holds
        return sum(member.file_size for member in archive.infolist() if not (folder / member.filename).exists())


def _paths(url: str, folder: Path) -> tuple[Path, Path, Path]:
    """The whole file, what we have fetched of it, and the mark that it has been unpacked."""
    path = folder / url.rpartition("/")[2]
    return path, path.with_name(path.name + ".decap-part"), path.with_suffix(".unpacked")  # browsers use NAME.part


def _is_sound(file: Path, suffix: str) -> bool:
    """Whether the file is there, and is neither a broken archive nor a web page under a caption file's name."""
    try:
        if suffix == ".zip":
            zipfile.ZipFile(file).close()
            return True
        with file.open("rb") as stream:
            return not stream.read(1024).lstrip().startswith(b"<")
    except (OSError, zipfile.BadZipFile):
        return False


def _fetch(url: str, part: Path) -> None:
    """Complete `part`. After a passing fault it is asked for again, for as long as that gets further."""
    furthest, failures = _size(part), 0
    while True:
        try:
            return _fetch_rest(url, part)
        except (ConnectionError, TimeoutError, HTTPException, URLError, ssl.SSLError) as error:
            failures = 0 if _size(part) > furthest else failures + 1
            furthest = max(furthest, _size(part))
            if failures == _ATTEMPTS or _is_final(error):
                raise
        if failures:
            time.sleep(_PAUSE * 2 ** (failures - 1))


def _is_final(error: Exception) -> bool:
    """Whether the server has said no, as with a 404, and not that it is busy."""
    busy = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS
    return isinstance(error, HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code not in busy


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


def _unpack(path: Path, cut: bool) -> None:
    """Beside the archive. A file that is there already stays as it is, and a new one takes its name only when whole.

    With `cut`, each member is cut off the archive's end, so that the two never take twice the room. What is left at
    any moment is the archive's beginning: a download that can be resumed.
    """
    different = []
    with (
        path.open("rb+" if cut else "rb") as file,
        zipfile.ZipFile(file) as archive,
        tempfile.TemporaryDirectory(prefix=".unpacking.", dir=path.parent) as scratch,
    ):
        members = [member for member in archive.infolist() if not member.is_dir()]
        members.sort(key=lambda member: member.header_offset, reverse=True)
        for member in tqdm(members, f"unpacking {path.name}", leave=False, delay=2):
            try:
                new = Path(archive.extract(member, scratch))
                target = path.parent / os.path.relpath(new, scratch)
                if os.path.lexists(target):
                    different += [target] if _size(target) != member.file_size else []
                    new.unlink()
                else:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(new, target)
            finally:  # a damaged member is cut off too, and so fetched again
                if cut:
                    file.truncate(member.header_offset)
    if different:
        warn(f"kept as they were, though the archive has other files of these names: {some(different)}")
