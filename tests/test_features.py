"""data.py by itself: finding photos, opening them, keeping their features, and writing files."""

import io
import json
import os
import shutil
import struct
import sys
import threading
import time
from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import data
from data import InputError, Row
from decap.images import vision

RED, WHITE = (255, 0, 0), (255, 255, 255)


def draw(path, colour=RED, size=(8, 8), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)
    return path


@pytest.fixture
def backbone(monkeypatch):
    """`pixels`, which notes the photos that it has `opened`."""
    backbone = data.Backbone("pixels", 0)
    backbone.opened, pixels = set(), backbone.pixels
    monkeypatch.setattr(backbone, "pixels", lambda photo: backbone.opened.add(photo.name) or pixels(photo))
    return backbone


@pytest.fixture
def features(backbone, tmp_path):
    """with_features, on eight photos."""
    rows = [Row(draw(tmp_path / "photos" / f"{i}.png", (30 * i, 0, 0)).name, "a colour") for i in range(8)]

    def run(folder="photos", **keywords):
        backbone.opened.clear()
        return data.with_features(rows, tmp_path / folder, backbone, tmp_path / "cache", **keywords)

    return run


def are_right(tokens, count=8):
    reds = {name: (30 * int(name[0]) / 255 - 1) for name in tokens}
    return len(tokens) == count and all(
        tokens[name][0, 0] == pytest.approx(red, abs=1e-3) for name, red in reds.items()
    )


# Which photo a row means


def test_cocos_photos_are_found_under_any_name_and_masks_never_stand_for_them(tmp_path):
    names = ["val2014/COCO_val2014_000000000001.jpg", "val2017/000000000002.jpg", "small/000000000003.webp"]
    photos = [draw(tmp_path / name) for name in names]
    shutil.copy(photos[0], tmp_path / "val2017/000000000001.jpg")
    (tmp_path / "val2017/000000000004.jpg").symlink_to("nowhere")
    for number in range(1, 5):
        draw(tmp_path / f"panoptic_val2017/{number:012}.png")
    assert data.find_photos([1, 2, 3, 4], tmp_path) == dict(zip([1, 2, 3], photos))


def test_photos_of_one_name_in_two_folders_stay_apart(tmp_path):
    photos = {"dogs/1.jpg": draw(tmp_path / "dogs/1.jpg"), "cats/1.jpg": draw(tmp_path / "cats/1.jpg", size=(99, 99))}
    assert data.find_photos([*photos, "hens/1.jpg"], tmp_path) == photos
    assert data.photo_key("dogs/1.jpg") != data.photo_key("cats/1.jpg")
    with pytest.raises(InputError, match="1.jpg could be .*cats.*dogs"):
        data.find_photos(["1.jpg"], tmp_path)


def test_a_row_gets_the_very_file_that_it_names(tmp_path):
    photos = {name: draw(tmp_path / "deep" / name) for name in ("7.jpg", "7.png", "007.jpg")}
    assert data.find_photos(photos, tmp_path) == photos


# Captions


def test_a_null_caption_is_empty_and_what_training_leaves_out_is_counted(tmp_path, capsys):
    captions = ["A cat.", "A cat.", None, "...", "word " * 101]
    rows = [{"image_id": 1, "Ref-Cap": None, "GT-Cap": caption} for caption in captions]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert data.training_set(data.read(tmp_path / "rows.json"), {1: "photo"}) == ([["a", "cat"]], ["photo"])
    assert "left out 3 captions" in capsys.readouterr().err


def test_a_named_sets_rows_may_have_file_names_too(tmp_path):
    (tmp_path / "COCO_EE_val.json").write_text(json.dumps([{"image_id": 1, "GT-Cap": "a cat", "file_name": "1.jpg"}]))
    rows, _ = data.load(Namespace(dataset="coco_ee", data_dir=tmp_path, images=None), "val")
    assert rows == [Row(1, "a cat", split="val")]


@pytest.mark.parametrize("row", [dict(image_id=1, caption=5), dict(image_id=[1], caption="a"), dict(image_id=1), 7])
def test_a_row_of_the_wrong_kind_is_one_line(tmp_path, row):
    (tmp_path / "rows.json").write_text(json.dumps([row]))
    with pytest.raises(InputError, match="rows.json: not JSON in the layout"):
        data.read(tmp_path / "rows.json")


# Opening a photo


def test_deep_grey_is_scaled(backbone, tmp_path):
    Image.fromarray(np.full((8, 8), 100 * 256, np.uint16)).save(tmp_path / "deep.png")
    assert (backbone.pixels(tmp_path / "deep.png") == 100).all()


def test_a_rotated_jpeg_whose_resolution_is_text_is_set_upright(backbone, tmp_path):
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    photo = Image.new("RGB", (64, 32), WHITE)
    photo.paste(RED, (0, 0, 32, 32))  # the left half, which becomes the top
    photo.save(tmp_path / "turned.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4))
    green = backbone.pixels(tmp_path / "turned.jpg")[..., 1]
    assert green[:12].max() < 20 and green[20:].min() > 235


def test_a_png_with_a_long_text_opens(backbone, tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "node " * 400_000, zip=True)
    assert (backbone.pixels(draw(tmp_path / "made.png", pnginfo=text)) == RED).all()


def test_big_photos_are_decoded_one_at_a_time(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "MAX_PIXELS", 100)
    at_work, counts = [], []

    def slow(photo, *args):
        at_work.append(photo)
        time.sleep(0.01)
        counts.append(len(at_work))
        at_work.pop()
        return Image.new("RGB", (32, 32))

    monkeypatch.setattr(Image.Image, "resize", slow)  # the last step
    assert len(list(backbone.features([draw(tmp_path / f"{i}.png") for i in range(6)]))) == 6 and counts == [1] * 6


def test_the_next_batch_is_decoded_while_the_network_works(tmp_path):
    last_is_open = threading.Event()

    class Watched(data.Backbone):
        def pixels(self, photo):
            if photo == photos[-1]:
                last_is_open.set()
            return super().pixels(photo)

    photos = [draw(tmp_path / f"{i}.png") for i in range(8)]
    batches = Watched("pixels", 0).features(photos)
    next(batches)
    assert last_is_open.wait(10)


# The cache


def test_a_broken_photo_is_skipped_and_the_others_are_kept(features, backbone, tmp_path, capsys):
    os.truncate(tmp_path / "photos/3.png", 50)
    rows, tokens = features()
    assert len(rows) == 7 and are_right(tokens, 7)
    assert "3.png: not a photo" in capsys.readouterr().err
    assert are_right(features()[1], 7) and backbone.opened == {"3.png"}
    with pytest.raises(InputError, match="8 of 8 photos.*--images"):
        features("nowhere")


def test_features_go_on_after_a_kill(features, backbone, tmp_path):
    features()
    [file] = (tmp_path / "cache").glob("*.features")
    size = file.stat().st_size
    os.truncate(file, size * 11 // 16)  # in the sixth row
    assert are_right(features()[1]) and backbone.opened == {"5.png", "6.png", "7.png"}
    assert file.stat().st_size == size and file.stat().st_mode & 0o077 == 0


def test_a_moved_folder_costs_nothing_and_a_changed_photo_only_itself(features, backbone, tmp_path):
    features()
    shutil.move(tmp_path / "photos", tmp_path / "moved")
    assert are_right(features("moved")[1]) and not backbone.opened
    draw(tmp_path / "moved/2.png", WHITE)
    assert (features("moved")[1]["2.png"] == 0).all() and backbone.opened == {"2.png"}


def test_the_script_and_the_package_use_each_others_rows(features, backbone, tmp_path):
    ours, photos = vision.Backbone("pixels", 0), sorted((tmp_path / "photos").iterdir())
    vision.cached(ours, photos[:5], tmp_path / "cache")
    assert are_right(features()[1]) and backbone.opened == {"5.png", "6.png", "7.png"}
    ours.pixels = lambda photo: pytest.fail("it was computed again")
    assert are_right({photo.name: each for photo, each in vision.cached(ours, photos, tmp_path / "cache").items()})


def test_time_and_disk_are_said_first_and_too_little_disk_is_refused(features, monkeypatch, capsys):
    monkeypatch.setattr(data, "Timer", lambda work: SimpleNamespace(autorange=lambda: (2, 8 * 3600)))  # of four photos
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=60_000))
        with pytest.raises(InputError, match="no room"):
            features()
    features(then="Then training")
    [line] = capsys.readouterr().err.splitlines()
    assert "8 photos will take about 8 hours on cpu, and 62.0kB" in line and line.endswith(". Then training")
    features(then="Then training")
    assert capsys.readouterr().err == "Then training\n"


# Outputs


@pytest.mark.parametrize(("closed", "mode"), [(None, 0o644), ("", 0o600), ("dataset_coco.json", 0o600)])
def test_outputs_are_as_private_as_the_data_set(tmp_path, closed, mode):
    folder, old, new = tmp_path / "data", tmp_path / "old", tmp_path / "new"
    usual = os.umask(0o022)
    folder.mkdir()
    (folder / "dataset_coco.json").touch()
    old.touch()
    if closed is not None:
        (folder / closed).chmod(0o700)
    with data.private(data.sources(Namespace(dataset="coco", data_dir=folder, images=None)), old, new):
        for output in old, new:
            with data.atomic(output) as part:
                part.write_text("captions")
    assert os.umask(usual) == 0o022 and [file.stat().st_mode & 0o777 for file in (old, new)] == [mode] * 2


def test_a_command_runs_where_standard_output_is_a_notebooks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    data.run(lambda: print("a cat"))
    assert sys.stdout.getvalue() == "a cat\n"
