"""Data sets by name: their splits, their photos' features, and their downloads."""

import argparse
import http.server
import io
import json
import random
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from types import SimpleNamespace

import pytest
from PIL import Image

import data
from decap.cli import ROOT, InputError
from decap.files.downloads import bytes_left
from decap.files.records import Record


def arguments(*flags):
    parser = argparse.ArgumentParser()
    data.add_arguments(parser)
    return parser.parse_args(map(str, flags))


def test_a_file_without_splits_is_split_by_photo_whatever_its_order():
    records = [Record(f"{i}.jpg", str(j)) for i in range(50) for j in range(3 + i % 5)]
    splits = {(r.image_id, r.split) for r in data.split_by_photo(records)}
    assert Counter(split for _, split in splits) == dict(train=45, val=5)
    assert splits == {(r.image_id, r.split) for r in data.split_by_photo(records[::-1])}


def test_flags_name_the_columns_of_a_caption_file(tmp_path):
    (tmp_path / "own.csv").write_text("pic,caption,better\na.jpg,A cat.,A dog.\n")
    args = arguments("--dataset", tmp_path / "own.csv", "--image-column", "pic", "--caption-column", "better")
    [[record]], folder = data.load(args, None)
    assert (record.image_id, record.caption, folder) == ("a.jpg", "A dog.", tmp_path)


def test_a_namespace_without_the_column_flags_still_loads(tmp_path):
    (tmp_path / "own.csv").write_text("image,caption\na.jpg,A cat.\n")
    args = argparse.Namespace(dataset=str(tmp_path / "own.csv"), data_dir=None, images=None, cache_dir=tmp_path)
    assert data.load(args, None)[0][0][0].caption == "A cat."


def test_missing_data_names_the_command_that_gets_it(tmp_path):
    with pytest.raises(InputError, match="COCO_EE_train.json.*python data.py coco_ee"):
        data.load(arguments("--dataset", "coco_ee", "--data-dir", tmp_path), "train", "val")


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
    assert list(data.features_of(records, tmp_path, backbone, tmp_path / "cache")) == [r.image_id for r in records[:3]]
    assert "2 of 5 photos are missing or broken" in capsys.readouterr().err
    with pytest.raises(InputError, match="nowhere"):
        data.features_of(records, tmp_path / "nowhere", backbone, tmp_path / "cache")
    with pytest.raises(InputError, match="2 of 3 photos"):
        data.features_of(records[2:], tmp_path, backbone, tmp_path / "cache")


def test_training_counts_missing_photos_and_empty_captions(fit, own, tmp_path, capsys):
    with own[1].open("a") as file:
        file.write("\ngone.png,a red circle\n4300.png,.")
    fit(*own, "--out-dir", tmp_path / "out", "--max-steps", 1)
    assert re.search(r"(?s)1 of 62 photos.*gone\.png.*left out 1 captions", capsys.readouterr().err)


# Downloads

MEMBERS = {f"val2014/{i}.jpg": random.Random(i).randbytes(20_000) for i in range(6)}
PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"


@pytest.fixture
def site(monkeypatch):
    """A server on this machine. It notes where each request began, and its other fields make it misbehave."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in MEMBERS.items():
            writer.writestr(name, content)
    site = SimpleNamespace(files={"/val2014.zip": archive.getvalue()}, starts=[])
    site.resumes, site.kind, site.breaks_after, site.stalls = True, "application/octet-stream", None, 0

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in site.files:
                return self.send_error(404)
            content = site.files[self.path]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.resumes else 0
            site.starts.append(start)
            if len(site.starts) <= site.stalls:
                return self.rfile.read()  # until the client hangs up
            if start >= len(content):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Type", site.kind)
            self.send_header("Content-Length", str(len(content) - start))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[start:][: site.breaks_after])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


def unpacked(folder):
    return {f"val2014/{file.name}": file.read_bytes() for file in (folder / "val2014").iterdir()}


def test_a_data_set_is_downloaded_once_and_then_loads(site, tmp_path, monkeypatch):
    for split in data.SPLITS:
        rows = [{"image_id": 1, "Ref-Cap": "a dog", "GT-Cap": f"a {split} cat", "sample_id": 0}]
        site.files[f"/COCO_EE_{split}.json"] = json.dumps(rows).encode()
    monkeypatch.setitem(data.SETS, "coco_ee", (data.SETS["coco_ee"][0], [site.url + name for name in site.files]))
    monkeypatch.setattr(sys, "argv", ["data.py", "coco_ee", "--data-dir", str(tmp_path)])
    data.main()
    data.main()
    assert len(site.starts) == 4 and unpacked(tmp_path) == MEMBERS and not list(tmp_path.glob("*.zip*"))
    [[record]], _ = data.load(arguments("--dataset", "coco_ee", "--data-dir", tmp_path), "val")
    assert (record.given, record.caption) == ("a dog", "a val cat")
    with pytest.raises(InputError, match="404"):
        data.download(site.url + "/gone.json", tmp_path)


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_stopped_download_resumes(site, tmp_path, share):
    archive = site.files["/val2014.zip"]
    fetched = int(share * len(archive))
    (tmp_path / "val2014.zip.part").write_bytes(archive[:fetched])
    data.download(site.url + "/val2014.zip", tmp_path)
    assert site.starts == [fetched - 1] and unpacked(tmp_path) == MEMBERS


def test_a_server_that_cannot_resume_has_its_whole_reply_replace_the_half_file(site, tmp_path):
    site.files["/a.json"], site.resumes = b'["all of it"]', False
    (tmp_path / "a.json.part").write_bytes(b'["all')
    data.download(site.url + "/a.json", tmp_path)
    assert (tmp_path / "a.json").read_bytes() == b'["all of it"]'


def test_a_half_file_that_is_longer_than_the_whole_is_dropped(site, tmp_path):
    (tmp_path / "val2014.zip.part").write_bytes(bytes(200_000))
    data.download(site.url + "/val2014.zip", tmp_path)
    assert site.starts == [199_999, 0] and unpacked(tmp_path) == MEMBERS


def test_a_connection_that_keeps_breaking_is_opened_again_while_it_gets_further(site, tmp_path):
    site.breaks_after = 10_001
    data.download(site.url + "/val2014.zip", tmp_path)
    assert site.starts == list(range(0, 120_001, 10_000)) and unpacked(tmp_path) == MEMBERS


def test_a_silent_connection_is_opened_again(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.3")
    site.stalls = 1
    data.download(site.url + "/val2014.zip", tmp_path)
    assert site.starts[:2] == [0, 0] and unpacked(tmp_path) == MEMBERS


@pytest.mark.parametrize("resumes", [True, False])
def test_a_download_that_gets_no_further_stops_and_keeps_its_half_file(site, tmp_path, resumes):
    site.breaks_after, site.resumes = 1, resumes
    with pytest.raises(InputError, match="closed early. Run this again"):
        data.download(site.url + "/val2014.zip", tmp_path)
    assert len(site.starts) == 6 and [file.name for file in tmp_path.iterdir()] == ["val2014.zip.part"]


@pytest.mark.parametrize("name", ["val2014.zip", "a.json"])
@pytest.mark.parametrize(("kind", "cause"), [("text/html; charset=utf-8", "a web page"), ("text/plain", "is no .")])
def test_a_web_page_is_never_kept_as_the_file(site, tmp_path, name, kind, cause):
    site.files[f"/{name}"], site.kind = PAGE, kind
    with pytest.raises(InputError, match=cause):
        data.download(f"{site.url}/{name}", tmp_path)
    assert not any(file.read_bytes() for file in tmp_path.iterdir()) and not (tmp_path / name).exists()


def test_a_sign_in_page_costs_nothing_that_was_fetched_before(site, tmp_path):
    half = site.files["/val2014.zip"][:50_000]
    (tmp_path / "val2014.zip.part").write_bytes(half)
    site.files["/val2014.zip"], site.kind, site.resumes = PAGE, "text/html", False
    with pytest.raises(InputError, match="a web page"):
        data.download(site.url + "/val2014.zip", tmp_path)
    assert (tmp_path / "val2014.zip.part").read_bytes() == half


def test_a_bad_file_that_is_already_there_is_fetched_again(site, tmp_path):
    site.files["/a.json"] = b"[]"
    for name in "val2014.zip", "a.json":
        (tmp_path / name).write_bytes(PAGE)
        assert bytes_left(f"{site.url}/{name}", tmp_path, 7) == 7
        data.download(f"{site.url}/{name}", tmp_path)
        assert bytes_left(f"{site.url}/{name}", tmp_path, 7) == 0
    assert unpacked(tmp_path) == MEMBERS and (tmp_path / "a.json").read_bytes() == b"[]"


def test_an_archive_shrinks_as_it_is_unpacked_and_a_damaged_member_is_fetched_again(site, tmp_path):
    damaged = site.files["/val2014.zip"].replace(MEMBERS["val2014/2.jpg"], bytes(20_000))
    (tmp_path / "val2014.zip").write_bytes(damaged)
    with pytest.raises(InputError, match="CRC"):
        data.download(site.url + "/val2014.zip", tmp_path)
    assert 40_000 < (tmp_path / "val2014.zip.part").stat().st_size < 41_000  # two members are left
    data.download(site.url + "/val2014.zip", tmp_path)
    assert unpacked(tmp_path) == MEMBERS and site.starts[0] > 40_000


def test_a_download_says_what_room_it_needs_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**10))
    monkeypatch.setattr(data, "download", lambda url, folder: pytest.fail("it started"))
    monkeypatch.setattr(sys, "argv", ["data.py", "coco_ee", "--data-dir", str(tmp_path)])
    with pytest.raises(InputError, match="needs 20.5 GB, and 10.0 GB are free"):
        data.main()
