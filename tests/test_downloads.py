"""Downloads, from a server on this machine: they resume, try again, and cut only what they fetched."""

import http.server
import io
import os
import random
import socket
import struct
import threading
import zipfile
from types import SimpleNamespace

import pytest

from decap.cli import InputError
from decap.files import downloads
from decap.files.downloads import bytes_left, download

MEMBERS = {f"val2014/{i}.jpg": random.Random(i).randbytes(20_000) for i in range(6)}
PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"


@pytest.fixture
def site(monkeypatch):
    """A server on this machine. It notes where each request began, and its other fields make it misbehave."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in MEMBERS.items():
            writer.writestr(name, content)
    site = SimpleNamespace(files={"/val2014.zip": archive.getvalue()}, starts=[], faults=[], pauses=[])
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
            if site.faults:
                fault = site.faults.pop()
                return self.send_error(fault) if fault else reset(self.connection)
            if start >= len(content):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Type", site.kind)
            self.send_header("Content-Length", str(len(content) - start))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[start:][: site.breaks_after])

    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=site.pauses.append))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def unpacked(folder):
    return {f"val2014/{file.name}": file.read_bytes() for file in (folder / "val2014").iterdir()}


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_stopped_download_resumes(site, tmp_path, share):
    archive = site.files["/val2014.zip"]
    fetched = int(share * len(archive))
    (tmp_path / "val2014.zip.decap-part").write_bytes(archive[:fetched])
    download(site.url + "/val2014.zip", tmp_path)
    assert site.starts == [fetched - 1] and unpacked(tmp_path) == MEMBERS


def test_a_server_that_cannot_resume_has_its_whole_reply_replace_the_half_file(site, tmp_path):
    site.files["/a.json"], site.resumes = b'["all of it"]', False
    (tmp_path / "a.json.decap-part").write_bytes(b'["all')
    download(site.url + "/a.json", tmp_path)
    assert (tmp_path / "a.json").read_bytes() == b'["all of it"]'


def test_a_half_file_that_is_longer_than_the_whole_is_dropped(site, tmp_path):
    (tmp_path / "val2014.zip.decap-part").write_bytes(bytes(200_000))
    download(site.url + "/val2014.zip", tmp_path)
    assert site.starts == [199_999, 0] and unpacked(tmp_path) == MEMBERS


def test_a_connection_that_keeps_breaking_is_opened_again_while_it_gets_further(site, tmp_path):
    site.breaks_after = 10_001
    download(site.url + "/val2014.zip", tmp_path)
    assert site.starts == list(range(0, 120_001, 10_000)) and unpacked(tmp_path) == MEMBERS


def test_a_silent_connection_is_opened_again(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.3")
    site.stalls = 1
    download(site.url + "/val2014.zip", tmp_path)
    assert site.starts[:2] == [0, 0] and unpacked(tmp_path) == MEMBERS


@pytest.mark.parametrize("resumes", [True, False])
def test_a_download_that_gets_no_further_stops_and_keeps_its_half_file(site, tmp_path, resumes):
    site.breaks_after, site.resumes = 1, resumes
    with pytest.raises(InputError, match="closed early. Run this again"):
        download(site.url + "/val2014.zip", tmp_path)
    assert len(site.starts) == 6 and [file.name for file in tmp_path.iterdir()] == ["val2014.zip.decap-part"]


@pytest.mark.parametrize("name", ["val2014.zip", "a.json"])
@pytest.mark.parametrize(("kind", "cause"), [("text/html; charset=utf-8", "a web page"), ("text/plain", "is no .")])
def test_a_web_page_is_never_kept_as_the_file(site, tmp_path, name, kind, cause):
    site.files[f"/{name}"], site.kind = PAGE, kind
    with pytest.raises(InputError, match=cause):
        download(f"{site.url}/{name}", tmp_path)
    assert not any(file.read_bytes() for file in tmp_path.iterdir()) and not (tmp_path / name).exists()


def test_a_sign_in_page_costs_nothing_that_was_fetched_before(site, tmp_path):
    half = site.files["/val2014.zip"][:50_000]
    (tmp_path / "val2014.zip.decap-part").write_bytes(half)
    site.files["/val2014.zip"], site.kind, site.resumes = PAGE, "text/html", False
    with pytest.raises(InputError, match="a web page"):
        download(site.url + "/val2014.zip", tmp_path)
    assert (tmp_path / "val2014.zip.decap-part").read_bytes() == half


def test_a_bad_file_that_is_already_there_is_fetched_again_and_kept(site, tmp_path):
    site.files["/a.json"] = b"[]"
    for name in "val2014.zip", "a.json":
        (tmp_path / name).write_bytes(PAGE)
        assert bytes_left(f"{site.url}/{name}", tmp_path, 7) == 7
        download(f"{site.url}/{name}", tmp_path)
        assert bytes_left(f"{site.url}/{name}", tmp_path, 7) == 0
    assert unpacked(tmp_path) == MEMBERS and (tmp_path / "a.json").read_bytes() == b"[]"
    assert (tmp_path / "val2014.zip").read_bytes() == (tmp_path / "a.json.bak").read_bytes() == PAGE


def test_an_archive_shrinks_as_it_is_unpacked_and_a_damaged_member_is_fetched_again(site, tmp_path):
    damaged = site.files["/val2014.zip"].replace(MEMBERS["val2014/2.jpg"], bytes(20_000))
    (tmp_path / "val2014.zip.decap-part").write_bytes(damaged)
    with pytest.raises(InputError, match="CRC"):
        download(site.url + "/val2014.zip", tmp_path)
    assert 40_000 < (tmp_path / "val2014.zip.decap-part").stat().st_size < 41_000  # two members are left
    download(site.url + "/val2014.zip", tmp_path)
    assert unpacked(tmp_path) == MEMBERS and 40_000 < site.starts[1] < 41_000


@pytest.mark.parametrize("put", [os.rename, os.symlink, os.link])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_users_own_archive_keeps_every_byte(site, tmp_path, put, is_damaged):
    archive = site.files["/val2014.zip"].replace(MEMBERS["val2014/2.jpg"], bytes(20_000), is_damaged)
    (tmp_path / "lab.zip").write_bytes(archive)
    put(tmp_path / "lab.zip", tmp_path / "val2014.zip")
    assert bytes_left(site.url + "/val2014.zip", tmp_path, 7) == 120_000
    if is_damaged:
        with pytest.raises(InputError, match="val2014.zip: not unpacked.*CRC"):
            download(site.url + "/val2014.zip", tmp_path)
    else:
        download(site.url + "/val2014.zip", tmp_path)
        assert unpacked(tmp_path) == MEMBERS
    assert (tmp_path / "val2014.zip").read_bytes() == archive and not site.starts


def test_the_users_own_photos_and_a_browsers_half_file_stay(site, tmp_path, capsys):
    (tmp_path / "val2014").mkdir()
    (tmp_path / "val2014/3.jpg").write_bytes(b"made smaller")
    (tmp_path / "val2014.zip.part").write_bytes(b"a browser's")
    download(site.url + "/val2014.zip", tmp_path)
    assert unpacked(tmp_path) == MEMBERS | {"val2014/3.jpg": b"made smaller"} and "3.jpg" in capsys.readouterr().err
    assert (tmp_path / "val2014.zip.part").read_bytes() == b"a browser's"
    assert sorted(os.listdir(tmp_path)) == ["val2014", "val2014.unpacked", "val2014.zip.part"]


def test_a_reset_or_a_busy_server_is_tried_again_after_a_pause(site, tmp_path):
    site.faults = [503, None, 429, 502]
    download(site.url + "/val2014.zip", tmp_path)
    assert unpacked(tmp_path) == MEMBERS and site.pauses == [1, 2, 4, 8]


@pytest.mark.parametrize(("code", "tries"), [(503, 5), (403, 1)])
def test_a_server_that_stays_busy_is_asked_five_times_and_one_that_refuses_once(site, tmp_path, code, tries):
    site.faults = [code] * 9
    with pytest.raises(InputError, match=str(code)):
        download(site.url + "/val2014.zip", tmp_path)
    assert len(site.starts) == tries
