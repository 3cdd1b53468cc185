"""Photos as people bring them."""

import io
import os
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from decap.cli import ROOT, InputError
from decap.images.photos import name_of, open_photo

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


@pytest.mark.parametrize("rough", [False, True])
def test_only_a_big_photo_is_shrunk(tmp_path, rough):
    Image.new("RGB", (2000, 1000)).save(tmp_path / "x.jpg")
    assert open_photo(tmp_path / "x.jpg", 448, rough).size == (1000, 500)
    assert open_photo(tmp_path / "x.jpg", None, rough).size == (2000, 1000)
    assert open_photo(PHOTO, 448, rough).size == open_photo(PHOTO).size


def test_a_big_turned_jpeg_gives_the_same_pixels_in_every_form(tmp_path):
    path = tmp_path / "x.jpg"
    Image.open(PHOTO).resize((203, 131)).save(path, exif=exif(TURNED))
    content = path.read_bytes()
    upright = ImageOps.exif_transpose(Image.open(path))
    upright.save(tmp_path / "x.png")
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    expected = np.asarray(open_photo(path, at_least=30))
    assert expected.shape == (51, 33, 3)
    with path.open("rb") as file, open(reading, "rb") as pipe:
        forms = [str(path), tmp_path / "x.png", content, bytearray(content), memoryview(content), file, pipe]
        forms += [Image.open(path), Image.open(path).convert("RGB"), upright, np.asarray(upright)]
        forms += [dict(bytes=content, path="elsewhere.jpg"), dict(bytes=None, path=str(path))]
        for form in forms:
            assert np.array_equal(open_photo(form, at_least=30), expected), name_of(form)


@pytest.mark.parametrize("rough", [False, True])
def test_the_callers_image_stays_as_it_was(tmp_path, rough):
    Image.new("RGB", (64, 32), "red").save(tmp_path / "x.jpg", comment="mine", exif=exif(TURNED))
    image = Image.open(tmp_path / "x.jpg")
    open_photo(image, 8, rough).paste("blue", (0, 0, 8, 8))
    assert (image.size, image.info["comment"], image.getexif()[0x0112]) == ((64, 32), b"mine", 6)
    assert image.tobytes() == Image.open(tmp_path / "x.jpg").tobytes()


def test_an_open_file_is_read_from_its_start_and_keeps_its_position():
    file = io.BytesIO()
    Image.fromarray(GREY).save(file, "PNG")
    end = file.tell()
    assert (np.asarray(open_photo(file)) == GREY[..., None]).all()
    assert file.tell() == end


def test_what_is_no_photo_is_named_with_the_cause():
    with PHOTO.open("rb") as closed, Image.open(PHOTO) as unread, PHOTO.open(encoding="latin-1") as text:
        with pytest.raises(InputError, match="example.jpg: not a photo.*open for bytes"):
            open_photo(text)
    causes = [(None, "<NoneType>: not a photo"), ([PHOTO], "<list>: not a photo"), ({}, "<image>: not a photo")]
    causes += [(closed, "example.jpg: .*closed"), (unread, "example.jpg: .*closed"), (b"", "<bytes>: empty")]
    causes += [(Image.new("RGB", (0, 0)), "no pixels"), (np.zeros((3, 9, 9)), "<ndarray>: "), ("a\0", "null")]
    for photo, cause in causes:
        with pytest.raises(InputError, match=cause):
            open_photo(photo)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.jpg", PHOTO.read_bytes()[:3000], "truncated"),
        ("empty.jpg", b"", "empty"),
        ("text.jpg", b"hello", "not an image"),
        ("phone.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*save it as JPEG"),
        ("renamed.jpg", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        ("x.avif", b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf", "AVIF.*pip install -U pillow"),
        ("x.jxl", b"\xff\x0a\x30\x54", "JPEG XL"),
        ("x.cr3", b"\0\0\0\x18ftypcrx \0\0\0\x01", "raw"),
        ("live.jpg", b"\0\0\0\x14ftypqt  \0\0\0\0", "video"),
        ("x.svg", b'<?xml version="1.0"?>\n<svg width="1"/>', "SVG"),
        ("404.jpg", b"<!DOCTYPE html><html><svg/>", "web page"),
        ("x.pdf", b"%PDF-1.7", "PDF"),
        ("vast.pbm", b"P4 12000 11000 ", "120 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_photo_is_named_with_the_cause(tmp_path, monkeypatch, name, content, cause):
    Image.init()
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "AVIF"])  # as before Pillow 11.3
    (tmp_path / name).write_bytes(content)
    for photo in tmp_path / name, dict(bytes=content, path=name):
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            open_photo(photo)
