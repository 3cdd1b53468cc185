"""A cache file that is damaged, or that processes share. test_vision.py has the cache of a backbone's features."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from decap.images import cache

KEYS = [cache.key_of(text) for text in "abc"]
WIDTH = 64
ROW = 2 * WIDTH + 64  # bytes
DAMAGE = {"zeros": bytes(2 * WIDTH), "some zeros": bytes(32), "nan": b"\xff\xff", "infinity": b"\0\x7c"}


def value(key):
    return np.full(WIDTH, KEYS.index(key) + 1.1, np.float16)


def made_for(file, **options):
    """The keys that a new reader has to make. What it gives must be right in any case."""
    made = []

    def make(keys):
        made.extend(keys)
        return [(key, value(key)) for key in keys]

    found = cache.Rows(file, np.float16, [WIDTH], **options).get(KEYS, make)
    assert all((found[key] == value(key)).all() for key in KEYS)
    return made


def overwrite(file, at, content):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(content)


@pytest.fixture
def old(tmp_path):
    """A file as versions 0.1 and 0.2 wrote it: without checksums."""
    file = tmp_path / "old.features"
    file.write_bytes(b"".join(value(key).tobytes() + key for key in KEYS))
    return file


@pytest.mark.parametrize("at, content", [*((0, each) for each in DAMAGE.values()), (5, b"\0"), (ROW - 8, bytes(8))])
def test_a_damaged_row_is_made_again_once(tmp_path, at, content):
    file = tmp_path / "x.features"
    assert made_for(file) == KEYS
    overwrite(file, ROW + at, content)
    assert made_for(file) == KEYS[1:2]
    assert made_for(file) == []


@pytest.mark.parametrize("kind", DAMAGE)
def test_an_old_file_is_used_but_for_its_damaged_rows(old, kind):
    assert made_for(old) == []
    overwrite(old, ROW, DAMAGE[kind])
    assert made_for(old) == KEYS[1:2]
    assert made_for(old) == []


def test_zeros_that_were_computed_are_no_damage(old, tmp_path):
    zeros = lambda keys: [(key, np.zeros(WIDTH)) for key in keys]  # noqa: E731
    cache.Rows(tmp_path / "new", np.float16, [WIDTH]).get(KEYS, zeros)
    overwrite(old, 0, bytes(32))
    for file, sparse in (tmp_path / "new", False), (old, True):
        assert len(cache.Rows(file, np.float16, [WIDTH], sparse).get(KEYS, lambda keys: [])) == 3


def test_a_zeroed_digest_in_an_old_file_is_made_again(tmp_path):
    (tmp_path / "x.digests").write_bytes(bytes(64) + KEYS[0] + KEYS[2] + KEYS[1])
    found = cache.Rows(tmp_path / "x.digests", "S64").get(KEYS[:2], lambda keys: [(key, b"new") for key in keys])
    assert found == {KEYS[0]: b"new", KEYS[1]: KEYS[2]}


@pytest.mark.parametrize("name, again", [("x.features", KEYS), ("x.features.sums", [])])
def test_either_file_may_be_deleted(tmp_path, name, again):
    made_for(tmp_path / "x.features")
    (tmp_path / name).unlink()
    assert made_for(tmp_path / "x.features") == again
    assert made_for(tmp_path / "x.features") == []


def test_workers_that_share_a_file_compute_at_the_same_time(tmp_path):
    both_at_work = threading.Barrier(2, timeout=20)

    def make(keys):
        both_at_work.wait()
        return [(key, value(key)) for key in keys]

    with ThreadPoolExecutor(2) as pool:
        work = lambda keys: cache.Rows(tmp_path / "x", np.float16, [WIDTH]).get(keys, make)  # noqa: E731
        assert [list(found) for found in pool.map(work, [KEYS[:2], KEYS[1:]])] == [KEYS[:2], KEYS[1:]]
    assert made_for(tmp_path / "x") == [] and (tmp_path / "x").stat().st_size == 3 * ROW


def test_processes_that_lack_a_whole_data_set_compute_it_once(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_BULK", 2)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(len, pool.map(made_for, [tmp_path / "x"] * 4))) == [0, 0, 0, 3]


def test_a_fingerprint_goes_by_content_and_reads_a_file_again_only_if_it_was_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED", -1)
    (tmp_path / "x").write_text("abc")
    first = cache.fingerprint(tmp_path / "x")
    assert first["sha256"].startswith("ba7816bf")
    assert cache.fingerprint(tmp_path / "x", first | dict(sha256="not read"))["sha256"] == "not read"
    assert (
        cache.fingerprint((tmp_path / "x").rename(tmp_path / "y"), first | dict(sha256=""))["sha256"] == first["sha256"]
    )
