"""Photos as people bring them."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from decap.cli import ROOT, InputError
from decap.images.photos import open_photo

PHOTO = ROOT / "assets" / "example.jpg"
GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
TURNED = (0x0112, 3, 1, b"\x06\0\0\0")  # EXIF tag, type, count, value


def exif(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("name", ["x.png", "x.tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_opens_upright(tmp_path, name, orientation):
    image = Image.fromarray(GREY[:4, :6]).convert("RGB")
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / name, exif=image.getexif())
    upright = ImageOps.exif_transpose(image)
    assert (np.asarray(open_photo(tmp_path / name)) == np.asarray(upright)).all()


@pytest.mark.parametrize(
    "tags",
    [
        [TURNED, (0x011A, 2, 3, b"72\0\0")],  # a resolution as text
        [(0x010F, 11, 1, struct.pack("<f", 1.5)), TURNED],  # the camera's maker as a number
        [(0x0112, 2, 2, b"6\0\0\0")],  # the orientation itself as text
        [(0x0112, 1, 1, b"\x06\0\0\0")],  # and as a byte
    ],
)
def test_an_exif_tag_of_the_wrong_type_does_no_harm(tmp_path, tags):
    Image.new("RGB", (6, 4)).save(tmp_path / "x.jpg", exif=exif(*tags))
    assert open_photo(tmp_path / "x.jpg").size == (4, 6)


@pytest.mark.parametrize("block", [b"not a TIFF header", b"II*\0", b"II*\0\xff\xff\0\0"])
def test_a_png_with_a_bad_exif_header_opens(tmp_path, block):
    Image.fromarray(GREY).save(tmp_path / "x.png", exif=block)
    assert (np.asarray(open_photo(tmp_path / "x.png")) == GREY[..., None]).all()


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "é x.PNG"), ("P", "x.gif"), ("CMYK", "x.tiff"), ("RGB", "x.webp"), ("RGB", "x.bmp")]
)
def test_any_kind_of_photo_gives_the_pixels_of_its_plain_copy(tmp_path, mode, name):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name, lossless=True)
    assert (np.asarray(open_photo(tmp_path / name)) == GREY[..., None]).all()


@pytest.mark.parametrize(
    ("dtype", "white", "name"),
    [
        ("uint16", 65535, "x.png"),
        ("uint16", 65535, "x.pgm"),
        ("int32", 255, "x.tiff"),
        ("int32", 2**30, "x.tiff"),
        ("float32", 1, "x.tiff"),
        ("float32", 255, "x.tiff"),
        ("float32", 4000, "x.tiff"),
    ],
)
def test_deep_grey_is_scaled_not_clipped(tmp_path, dtype, white, name):
    Image.fromarray((GREY.astype(float) * white / 255).astype(dtype)).save(tmp_path / name)
    assert (np.asarray(open_photo(tmp_path / name)) == GREY[..., None]).all()


def test_a_float_that_is_not_a_number_is_black(tmp_path):
    Image.fromarray(np.array([[np.nan, 0.2, 1]], np.float32)).save(tmp_path / "x.tiff")
    assert np.asarray(open_photo(tmp_path / "x.tiff"))[0, :, 0].tolist() == [0, 51, 255]


def test_transparency_is_white(tmp_path):
    Image.new("RGBA", (1, 1), (255, 0, 0, 0)).save(tmp_path / "x.png")
    assert open_photo(tmp_path / "x.png").getpixel((0, 0)) == (255, 255, 255)


def test_metadata_does_not_follow_the_pixels_into_a_copy(tmp_path):
    Image.new("RGB", (6, 4)).save(tmp_path / "x.jpg", comment="a secret", exif=exif(TURNED))
    open_photo(tmp_path / "x.jpg").save(tmp_path / "copy.jpg")
    assert b"a secret" not in (tmp_path / "copy.jpg").read_bytes()


def test_only_a_big_jpeg_is_decoded_smaller(tmp_path):
    Image.new("RGB", (2000, 1000)).save(tmp_path / "x.jpg")
    assert open_photo(tmp_path / "x.jpg", at_least=448).size == (1000, 500)
    assert open_photo(tmp_path / "x.jpg").size == (2000, 1000)
    assert open_photo(PHOTO, at_least=448).size == open_photo(PHOTO).size


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.jpg", PHOTO.read_bytes()[:3000], "truncated"),
        ("empty.jpg", b"", "empty"),
        ("text.jpg", b"hello", "not an image"),
        ("phone.HEIC", b"ftypheic", "save it as JPEG"),
        ("vast.pbm", b"P4 12000 11000 ", "120 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_photo_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        open_photo(tmp_path / name)
