"""Opening a photo, as a viewer would show it. This file doesn't need torch."""

import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from decap.cli import InputError

MAX_PIXELS = 120_000_000
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS takes its place
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about odd EXIF tags, which do no harm here

_TURNS = {  # EXIF orientation: what sets the photo upright
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNREADABLE = {
    ".heic": "HEIC can't be read: save it as JPEG",
    ".heif": "HEIC can't be read: save it as JPEG",
    ".tif": "empty, or not an image, or a TIFF in floating-point colour: save it with 8 or 16 bits",
    ".tiff": "empty, or not an image, or a TIFF in floating-point colour: save it with 8 or 16 bits",
}
_DAMAGE = OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error  # what Pillow raises for bad bytes


def open_photo(path: Path, at_least: int | None = None) -> Image.Image:
    """The photo upright, in 8-bit RGB, on white, and without its metadata.

    With `at_least`, a big JPEG is decoded at a fraction of its size that leaves both sides that many pixels.
    """
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                file.draft(None, (at_least, at_least))
            file.load()
            turn = _TURNS.get(_orientation(file))
            image = _on_white(_eight_bits(file))
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        cause = _UNREADABLE.get(Path(path).suffix.lower(), "empty, or not an image")
        raise InputError(f"{path}: {cause}") from error
    except _DAMAGE as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    image.info.clear()
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    """Only this tag is read. Pillow's exif_transpose writes all the others back, and fails on any that is malformed."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)
    except (*_DAMAGE, IndexError, ArithmeticError):
        return 1


def _eight_bits(image: Image.Image) -> Image.Image:
    """Deep grey is scaled, where convert() would clip it to black or white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and values.min() >= 0 and 255 < values.max() < 2**16):
        return Image.fromarray((values >> 8).astype(np.uint8))
    # The other kinds have no agreed white. The range is 0 to 1, widened to hold every value.
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    black = min(float(values.min()), 0)
    white = max(float(values.max()), 255 if image.mode == "I" else 1)
    scale = 255 / (white - black)
    return Image.fromarray((values * scale - black * scale).round().astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
