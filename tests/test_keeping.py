"""By default, the command loses nothing and shows nothing to others. Its model is test_command.py's stub."""

import json
import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import test_command
from test_command import SHEET, files, photos, run, stub  # noqa: F401 (fixtures)

from decap.cli import InputError
from decap.files import guards


def mode(path):
    return os.stat(path).st_mode & 0o777


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def opinion(monkeypatch):
    """Gives the stub's result for this caption some other fields."""

    def change(caption, **fields):
        usual = test_command.judged
        monkeypatch.setattr(test_command, "judged", lambda x: replace(usual(x), **fields) if x == caption else usual(x))

    return change


# Whose a file is

OUTPUTS = "--output labels.csv", "--output labels.json", "--html labels.html"


@pytest.mark.parametrize("flag", OUTPUTS)
def test_a_strangers_file_is_kept_and_our_own_is_replaced(run, flag):
    output = Path(flag.split()[1])
    output.write_text("someone's labels")
    _, err, _ = run(f"--input in.csv {flag}")
    assert Path(f"{output}.bak").read_text() == "someone's labels" and any(f"{output}.bak" in line for line in err)
    before = files().keys()
    run(f"--input in.csv {flag} --prefix sks")
    assert files().keys() == before


@pytest.mark.parametrize("flag", OUTPUTS)
def test_our_own_file_is_kept_once_it_was_edited_or_if_it_is_about_another_input(run, flag):
    output = Path(flag.split()[1])
    run(f"--input in.csv {flag}")
    edited = output.read_bytes().replace(b"dog", b"fox")
    output.write_bytes(edited)
    run(f"--input in.csv {flag}")
    first = output.read_bytes()
    Path("other.csv").write_text("image,caption\na.png,A bird.\n")
    run(f"--input other.csv {flag}")
    assert (Path(f"{output}.bak").read_bytes(), Path(f"{output}.bak2").read_bytes()) == (edited, first)


def test_without_a_cache_folder_for_the_notes_every_file_is_a_strangers(run, monkeypatch):
    monkeypatch.setattr(guards, "NOTES", Path("in.csv/made"))
    run("--input in.csv --output out.csv")
    run("--input in.csv --output out.csv")
    assert Path("out.csv.bak").read_bytes() == Path("out.csv").read_bytes()


def test_a_finished_write_back_names_its_file(run):
    assert "wrote fixed.csv, with 1 new caption" in run("--input in.csv --write-back fixed.csv")[1]


# Who may read it


@pytest.mark.parametrize("closed", [None, "set/in.csv", "set/b.png", "set"])
def test_an_output_is_as_private_as_what_it_holds(run, usual_umask, closed):
    photos("set", "abcd")
    Path("set/in.csv").write_text(SHEET)
    for earlier in "out.csv", "fixed.csv":
        Path(earlier).write_text("readable by all")
    if closed:
        os.chmod(closed, mode(closed) & 0o700)
    run("--input set/in.csv --output out.csv --html page.html --write-back fixed.csv --cache-dir cache")
    assert mode("out.csv") == mode("page.html") == (0o600 if closed else 0o644)
    assert mode("fixed.csv") == (0o600 if closed in ("set", "set/in.csv") else 0o644)
    assert mode("cache") == 0o700 and {mode(file) for file in Path("cache").glob("*.features")} == {0o600}


def test_backups_and_new_sidecars_are_as_private_as_their_sources(run, usual_umask):
    photos("set", "ab")
    Path("set/a.txt").write_text("A cat runs.")
    os.chmod("set/a.txt", 0o600), os.chmod("set/b.png", 0o600)
    run("--input set --write-back set")
    assert mode("set/a.txt") == mode("set/a.txt.bak") == mode("set/b.txt") == 0o600


@pytest.mark.skipif(os.geteuid(), reason="only root can give a file to any group")
def test_a_groups_file_stays_that_groups_and_no_other_reads_its_output(run, usual_umask):
    os.chmod("in.csv", 0o640)
    os.chown("in.csv", 1234, 1234)
    run("--input in.csv --output theirs.csv --write-back in.csv")
    assert (mode("theirs.csv"), mode("in.csv")) == (0o600, 0o640)
    assert (os.stat("in.csv").st_uid, os.stat("in.csv").st_gid) == (1234, 1234)


# What is written without a review


def test_a_row_is_dropped_by_the_caption_that_it_is_written_with(run):
    _, err, _ = run("--input in.csv --write-back fixed.csv --drop-above 0.9")
    expected = SHEET.replace("a.png,A cat", "a.png,A dog").replace("009,c.png,A train at night.\n", "")
    assert Path("fixed.csv").read_text() == expected
    assert "1 row above 0.9 dropped; 2 failed or unjudged, and left in" in err


def test_a_photo_under_another_suffix_decides_nothing_unless_all_were_converted(run):
    text = "image,caption\na.jpg,A cat runs.\nc.jpg,A train.\n"
    Path("one.csv").write_text(text + "b.png,A dog runs.\n")
    _, err, status = run("--input one.csv --write-back fixed.csv --drop-above 0.9")
    assert Path("fixed.csv").read_text() == Path("one.csv").read_text() and status == 1 and "If a.png is it" in err[0]
    Path("all.csv").write_text(text)
    run("--input all.csv --write-back converted.csv --drop-above 0.9")
    assert Path("converted.csv").read_text() == "image,caption\na.jpg,A dog runs.\n"


def test_our_own_sheet_among_the_photos_is_not_taken_for_their_captions(run):
    photos("set", "ab")
    assert run("--input set --output set/captions.csv")[2] == 0
    Path("set/captions.csv").write_text("edited since")
    assert run("--input set --write-back set")[2] == 0 and Path("set/a.txt").read_text() == "a dog runs\n"


def test_a_mended_row_that_is_still_suspect_is_dropped(run, opinion):
    opinion("A cat runs.", remaining=0.95)
    run("--input in.csv --write-back fixed.csv --drop-above 0.9")
    assert "a.png" not in Path("fixed.csv").read_text()


def test_a_folders_copy_lacks_a_dropped_photo_even_one_that_an_earlier_run_copied(run):
    photos("set", "abc")
    Path("set/b_mask.png").write_bytes(b"mask")
    for name, text in dict(a="A cat runs.\nA train.\n", b="A train.\n", c="A dog runs.\n").items():
        Path(f"set/{name}.txt").write_text(text)
    run("--input set --write-back again")
    Path("again/b.txt").write_text("typed since")
    before = files()
    for target in "new", "again":
        run(f"--input set --write-back {target} --drop-above 0.9")
        assert Path(target, "a.txt").read_text() == "A dog runs.\n"
    assert sorted(os.listdir("new")) == ["a.png", "a.txt", "c.png", "c.txt"]
    assert sorted(os.listdir("again")) == ["a.png", "a.txt", "a.txt.bak", "b.txt.bak", "c.png", "c.txt"]
    assert all(files()[name] == content for name, content in before.items() if name.startswith("set"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--write-back in.csv", "never dropped in place"),
        ("", "needs --write-back"),
        ("--write-back x --steps 2", "--steps"),
    ],
)
def test_dropping_is_refused_before_any_work(run, stub, flags, cause):
    _, [error], status = run(f"--input in.csv --drop-above 0.9 {flags}")
    assert cause in error and status and not stub.loads


@pytest.mark.parametrize("prefix", ["", "sks,"])
@pytest.mark.parametrize("suspicion", [0.5, 0.51])
def test_a_suspect_caption_from_scratch_is_shown_but_not_written_back(run, opinion, suspicion, prefix):
    opinion("", suspicion=suspicion)
    is_held = suspicion > 0.5
    for source in "--image a.png", "--image a.png b.png":
        out, err, _ = run(f"{source} --prefix '{prefix}'")
        assert "a dog runs" in out and sum("probably wrong" in line for line in err) == is_held
    Path("blank.csv").write_text(f"image;caption\na.png;{prefix}\n")
    _, err, _ = run(f"--input blank.csv --write-back fixed.csv --prefix '{prefix}'")
    assert ("a dog runs" not in Path("fixed.csv").read_text()) == is_held == ("1 row held back" in "".join(err))


def test_a_proposal_is_shown_and_never_written(run, opinion):
    opinion("A dog runs.", proposal="A dog sits.")
    opinion("A cat runs.", proposal="A dog walks.")
    out, _, _ = run("--input in.csv --json --write-back fixed.csv")
    assert [json.loads(line)["proposal"] for line in out.splitlines()[:2]] == ["A dog walks.", "A dog sits."]
    assert Path("fixed.csv").read_text() == SHEET.replace("a.png,A cat", "a.png,A dog")


# A training run


def test_a_run_spares_a_strangers_log_and_its_checkpoints_are_as_private_as_its_captions(fit, tmp_path, usual_umask):
    from release.small import squares

    flags = [*squares(tmp_path), *"--backbone pixels --layers 1 --width 64 --max-steps 1".split()]
    (tmp_path / "captions.csv").chmod(0o600)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/log.csv").write_text("day,weight")
    with pytest.raises(InputError, match="log.csv or curves.png would be replaced"):
        fit(*flags)
    (tmp_path / "out/log.csv").unlink()
    half_written = []
    with patch.object(os, "fsync", lambda file: half_written.append(mode(file))):
        fit(*flags)
    assert {*half_written} == {mode(tmp_path / "out/last.pt"), mode(tmp_path / "out/best.pt")} == {0o600}
    assert os.umask(0o022) == 0o022
    fit(*flags, "--out-dir", tmp_path / "new")
    assert mode(tmp_path / "new") == 0o700
