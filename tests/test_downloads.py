"""`python data.py NAME`, from a server on this machine."""

import http.server
import io
import json
import random
import socket
import sys
import threading
import zipfile
from types import SimpleNamespace

import pytest

import data

MEMBERS = {f"val2014/{i}.jpg": random.Random(i).randbytes(2_000) for i in range(3)}
CAPTIONS = json.dumps([{"image_id": 1, "Ref-Cap": "a dog", "GT-Cap": "a cat"}]).encode()
PAGE = b"<!DOCTYPE html><title>Sign in</title>"


def zipped(members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in members.items():
            writer.writestr(name, content)
    return archive.getvalue()


@pytest.fixture
def site(monkeypatch, tmp_path):
    """`site.run()` downloads its `files` into tmp_path. It notes what was `asked`, and `cuts` some files short."""
    site = SimpleNamespace(files={"/val.json": CAPTIONS, "/val2014.zip": zipped(MEMBERS)}, asked=[], cuts={})
    site.run = data.main

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            if self.path not in site.files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(site.files[self.path])))
            self.end_headers()
            self.wfile.write(site.files[self.path][: site.cuts.get(self.path)])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sys, "argv", ["data.py", "coco_ee", "--data-dir", str(tmp_path)])
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}{name}" for name in site.files]
        monkeypatch.setitem(data.SETS, "coco_ee", ("{}.json", urls))
        yield site
        server.shutdown()
    socket.setdefaulttimeout(None)


def held(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


WHOLE = MEMBERS | {"val.json": CAPTIONS, "val2014.unpacked": b""}


def test_a_data_set_is_downloaded_once_and_leaves_no_litter(site, tmp_path):
    site.run()
    site.run()
    assert len(site.asked) == 2 and held(tmp_path) == WHOLE


def test_a_download_that_an_older_version_left_half_done_is_completed(site, tmp_path):
    (tmp_path / "val2014.zip.decap-part").write_bytes(site.files["/val2014.zip"][:3000])
    (tmp_path / "val.json.decap-part").write_bytes(CAPTIONS[:9])
    (tmp_path / "val2014").mkdir()
    (tmp_path / "val2014/2.jpg").write_bytes(MEMBERS["val2014/2.jpg"])
    site.run()
    assert held(tmp_path) == WHOLE


@pytest.mark.parametrize("name", ["/val.json", "/val2014.zip"])
@pytest.mark.parametrize("fault", ["cut short", "a web page", "missing", "damaged"])
def test_a_bad_reply_is_one_line_and_the_next_run_mends_it(site, tmp_path, name, fault):
    right = site.files.pop(name)
    if fault != "missing":
        site.files[name] = {"a web page": PAGE, "damaged": right[:50] + bytes(4) + right[54:]}.get(fault, right)
    site.cuts[name] = 40 if fault == "cut short" else None
    with pytest.raises(data.InputError, match=f"{name}: .*Run this again"):
        site.run()
    site.files[name], site.cuts[name] = right, None
    site.run()
    assert held(tmp_path) == WHOLE


@pytest.mark.parametrize("archive", [zipped(MEMBERS), b"half of the user's own download"], ids=["whole", "half"])
def test_the_users_files_stay_and_their_archive_saves_the_download(site, tmp_path, archive):
    own = {"val.json": b"[]", "val2014.zip": archive, "val2014/0.jpg": b"retouched"}
    (tmp_path / "val2014").mkdir()
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    site.run()
    assert held(tmp_path) == WHOLE | own and len(site.asked) == (not archive.startswith(b"PK"))


def test_an_archive_writes_nothing_outside_the_folder(site, tmp_path, monkeypatch):
    site.files["/val2014.zip"] = zipped(MEMBERS | {"../../out.jpg": b"x"})
    monkeypatch.setattr(sys, "argv", ["data.py", "coco_ee", "--data-dir", str(tmp_path / "inner")])
    site.run()
    assert all(name.startswith("inner/") for name in held(tmp_path)) and (tmp_path / "inner/val2014/0.jpg").exists()
