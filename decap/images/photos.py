"""Opening a photo, from a file or from memory, as a viewer would show it. This file doesn't need torch."""

import io
import os
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from data import MAX_PIXELS, InputError, as_shown

_UNREADABLE = {  # how a format's files begin: what to say where Pillow doesn't take one
    rb"....ftyp.{0,24}avi[fs]": "AVIF that this Pillow can't read: it takes 11.3 or later (pip install -U pillow)",
    rb"....ftyp(hei|hev|mif1|msf1)": "HEIC can't be read: save it as JPEG",
    rb"\xff\x0a|....JXL ": "JPEG XL can't be read: save it as JPEG",
    rb"II\*\0....CR|....ftypcrx|FUJIFILM|IIRO|IIU\0": "a camera's raw file can't be read: save it as JPEG",
    rb"....ftyp|\x1aE\xdf\xa3": "a video, not a photo: save a frame as JPEG",
    rb"II\*\0|MM\0\*": "a TIFF that can't be read, such as raw or floating-point colour: save it with 8 or 16 bits",
    rb"v/1\x01": "OpenEXR can't be read: save it as PNG",
    rb"%PDF": "a PDF, not a photo: save its page as PNG",
    rb"(?i)\s*<(!doctype html|html)": "a web page, not a photo: download it again",
    rb"\W*<.*\bsvg\b": "SVG can't be read: save it as PNG",
}
_DAMAGE = OSError, ValueError, SyntaxError, TypeError, EOFError, RuntimeError, struct.error  # Pillow's, for bad bytes


@dataclass(eq=False)
class InMemory:
    """A photo that is not a file. Like a path, it has a name for messages and can be a dictionary's key."""

    content: bytes | Image.Image
    name: str

    def __str__(self) -> str:
        return self.name


def name_of(photo: Any) -> str:
    """A short name for messages: its path where it has one, or else its kind."""
    if isinstance(photo, str | os.PathLike):
        return os.fsdecode(photo)
    if isinstance(photo, Mapping):
        name = photo.get("path")
    else:
        name = getattr(photo, "name", None) or getattr(photo, "filename", None)
    if name and isinstance(name, str):
        return name
    return "<image>" if isinstance(photo, Image.Image | Mapping) else f"<{type(photo).__name__}>"


def source_of(photo: Any, name: str = "") -> Path | InMemory:
    """From a path, bytes, an open file, a PIL image, an array of pixels, or Hugging Face's {"bytes":, "path":}."""
    name = name or name_of(photo)
    if isinstance(photo, Mapping):
        photo = photo.get("path") if photo.get("bytes") is None else photo["bytes"]
    if isinstance(photo, InMemory):
        return photo
    if isinstance(photo, str | os.PathLike):
        return Path(photo)
    with _naming(name):
        if hasattr(photo, "read"):
            photo = _read_whole(photo)
        if isinstance(photo, np.ndarray):
            photo = Image.fromarray(photo)
    if isinstance(photo, bytes | bytearray | memoryview):
        return InMemory(bytes(photo), name)
    if isinstance(photo, Image.Image):
        return InMemory(photo, name)
    raise InputError(f"{name}: not a photo. Give a path, bytes, a file open for bytes, or a PIL image")


def _read_whole(file: Any) -> Any:
    """From its start, wherever its position is, which stays as it was."""
    if not (hasattr(file, "seekable") and file.seekable()):
        return file.read()
    position = file.tell()
    file.seek(0)
    try:
        return file.read()
    finally:
        file.seek(position)


def open_photo(path: Any, at_least: int | None = None, rough: bool = False, square: int | None = None) -> Image.Image:
    """A copy of the photo, in any form that `source_of` takes, as `data.as_shown` gives it.

    With `at_least`, a big photo is shrunk by 2, 4 or 8, which leaves both sides that many pixels. With `rough`,
    a JPEG's decoder does that. It is quicker, but its pixels are not quite those of the same photo in another form.
    """
    source = source_of(path)
    with _naming(str(source)), _opened(source) as file:
        if not file.width * file.height:
            raise ValueError("it has no pixels")
        if at_least and rough and not isinstance(getattr(source, "content", None), Image.Image):
            file.draft(None, (at_least, at_least))
        return as_shown(file, at_least, square)


@contextmanager
def _opened(source: Path | InMemory) -> Iterator[Image.Image]:
    content = source.content if isinstance(source, InMemory) else source
    if isinstance(content, Image.Image):  # the caller's, so it stays open
        yield content
        return
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        try:
            image = Image.open(file)
        except UnidentifiedImageError as error:
            file.seek(0)
            raise ValueError(_why_unread(file.read(1024))) from error
        yield image


def _why_unread(start: bytes) -> str:
    for pattern, cause in _UNREADABLE.items():
        if re.match(pattern, start, re.DOTALL):
            return cause
    return "empty, or not an image"


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """What goes wrong becomes one line, with the photo's name and the cause."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except (AssertionError, AttributeError) as error:  # which is how Pillow meets an image that has lost its file
        raise InputError(f"{name}: its file was closed before its pixels were read") from error
    except _DAMAGE as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from error
