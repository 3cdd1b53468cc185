"""Data sets by name: their splits, their photos' features, and their downloads."""

import argparse
import re
import subprocess
import sys
from collections import Counter

import pytest
from PIL import Image

from decap import dataset
from decap.cli import ROOT, InputError
from decap.files.records import Record


def arguments(*flags):
    parser = argparse.ArgumentParser()
    dataset.add_arguments(parser)
    return parser.parse_args(map(str, flags))


def test_a_file_without_splits_is_split_by_photo_whatever_its_order():
    records = [Record(f"{i}.jpg", str(j)) for i in range(50) for j in range(3 + i % 5)]
    splits = {(r.image_id, r.split) for r in dataset.split_by_photo(records)}
    assert Counter(split for _, split in splits) == dict(train=45, val=5)
    assert splits == {(r.image_id, r.split) for r in dataset.split_by_photo(records[::-1])}


def test_flags_name_the_columns_of_a_caption_file(tmp_path):
    (tmp_path / "own.csv").write_text("pic,caption,better\na.jpg,A cat.,A dog.\n")
    args = arguments("--dataset", tmp_path / "own.csv", "--image-column", "pic", "--caption-column", "better")
    [[record]], folder = dataset.load(args, None)
    assert (record.image_id, record.caption, folder) == ("a.jpg", "A dog.", tmp_path)


def test_a_namespace_without_the_column_flags_still_loads(tmp_path):
    (tmp_path / "own.csv").write_text("image,caption\na.jpg,A cat.\n")
    args = argparse.Namespace(dataset=str(tmp_path / "own.csv"), data_dir=None, images=None, cache_dir=tmp_path)
    assert dataset.load(args, None)[0][0][0].caption == "A cat."


def test_missing_data_names_the_command_that_gets_it(tmp_path):
    with pytest.raises(InputError, match="COCO_EE_train.json.*python data.py coco_ee"):
        dataset.load(arguments("--dataset", "coco_ee", "--data-dir", tmp_path), "train", "val")


def test_reading_captions_and_photos_needs_no_torch():
    code = "import sys, data, decap.images.cache, decap.english.text; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_few_missing_photos_are_skipped_and_most_missing_is_an_error(tmp_path, capsys):
    from decap.images.vision import Backbone

    for name in "red", "green", "blue":
        Image.new("RGB", (8, 8), name).save(tmp_path / f"{name}.png")
    (tmp_path / "broken.png").write_text("no photo")
    records = [Record(f"{name}.png", "a colour") for name in ("red", "green", "blue", "gone", "broken")]
    backbone = Backbone("pixels", 0)
    assert list(dataset.features_of(records, tmp_path, backbone, tmp_path / "cache")) == [
        r.image_id for r in records[:3]
    ]
    assert "2 of 5 photos are missing or broken" in capsys.readouterr().err
    with pytest.raises(InputError, match="nowhere"):
        dataset.features_of(records, tmp_path / "nowhere", backbone, tmp_path / "cache")
    with pytest.raises(InputError, match="2 of 3 photos"):
        dataset.features_of(records[2:], tmp_path, backbone, tmp_path / "cache")


def test_training_counts_missing_photos_and_empty_captions(fit, own, tmp_path, capsys):
    with own[1].open("a") as file:
        file.write("\ngone.png,a red circle\n4300.png,.")
    fit(*own, "--out-dir", tmp_path / "out", "--max-steps", 1)
    assert re.search(r"(?s)1 of 62 photos.*gone\.png.*left out 1 captions", capsys.readouterr().err)
