"""What every command checks before it writes, and how it writes a whole file. Nothing here needs torch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from data import atomic
from decap.cli import ROOT, InputError, is_missing
from decap.files.guards import check_outputs
from decap.files.sheets import guard


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["in.csv"], "is an input"),
        (["link.csv"], r"is an input \(in.csv\)"),
        (["hard.csv"], r"is an input \(in.csv\)"),
        (["a.jpg"], "is a photo"),
        (["folder"], "is a folder"),
        (["nowhere/out.csv"], "no such folder"),
        (["pipe"], "not a plain file"),
        (["out.csv", "folder/../out.csv"], "two outputs"),
    ],
)
def test_an_output_that_would_lose_something_is_refused(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").touch(), Path("a.jpg").touch(), Path("old.csv").touch(), Path("folder").mkdir()
    os.symlink("in.csv", "link.csv"), os.link("in.csv", "hard.csv"), os.mkfifo("pipe")
    check_outputs([Path("out.csv"), Path("old.csv"), Path("pipe")], [Path("in.csv")], streamed=[Path("pipe")])
    with pytest.raises(InputError, match=message):
        check_outputs(list(map(Path, outputs)), [Path("in.csv")])


def test_no_cell_runs_as_a_formula():
    assert [guard(cell) for cell in ("=1", " +1", -1, "@a", "\ta", "\ra")] == [
        "'=1",
        "' +1",
        "'-1",
        "'@a",
        "'\ta",
        "'\ra",
    ]
    assert [guard(cell) for cell in (None, 0.5, "a-b", "'Tis")] == ["", "0.5", "a-b", "'Tis"]


def test_only_a_blank_or_punctuation_alone_is_missing():
    assert all(map(is_missing, ["", " \n", ".", "---", "…。", "~ * ~", "\u200b"]))
    assert not any(map(is_missing, ["a", "7", "犬", "🐱", "❤️!", "---\nA cat.", '{"a": 1}']))


def test_a_users_own_part_file_is_left_alone(tmp_path):
    (tmp_path / "a.part").write_text("mine")
    (tmp_path / "b.part").symlink_to("a.part")
    for name in "a", "b", "c" * 255:
        with atomic(tmp_path / name) as part:
            part.write_text("new")
    found = {path.name[:6]: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"a": "new", "b": "new", "cccccc": "new", "a.part": "mine", "b.part": "mine"}


def test_a_file_keeps_its_mode_and_a_new_one_gets_the_usual(tmp_path):
    old, new, usual = tmp_path / "old", tmp_path / "new", tmp_path / "usual"
    old.touch(0o600), usual.touch()
    for path in old, new:
        with atomic(path) as part:
            part.write_text("text")
    assert old.stat().st_mode & 0o777 == 0o600 and new.stat().st_mode == usual.stat().st_mode


def test_reading_and_writing_back_do_not_wait_for_torch():
    script = "import sys, decap.review.write_back, decap.migrations.reading; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert "decap.files.splicing" in loaded and "torch" not in loaded
