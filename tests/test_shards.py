"""sample.py on Parquet and WebDataset shards, in one process, with the toy model."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from shards import pictures, read_members, read_table, write_img2dataset, write_members, write_parquet

from decap.commands import shards as command_file
from decap.review import page

pa = pytest.importorskip("pyarrow", reason="needs the extra `scale`")
pq = pytest.importorskip("pyarrow.parquet")
webdataset = pytest.importorskip("webdataset", reason="needs the extra `scale`")

ROWS = pictures(12)
PHOTO, WRONG = ROWS[0][1:]
COLUMNS = ["row", "key", "original", "caption", "status", "suspicion", "doubts", "problem"]
COLUMNS += ["proposal", "remaining", "trace", "photo_sha256", "confidence", "writer"]


@pytest.fixture(scope="module")
def expected(shapes):
    import sample

    _, photos, captions = zip(*ROWS)
    results = sample.load(shapes / "best.pt", "cpu").many(photos, captions)
    assert results[0].status == "changed" and {result.status for result in results} == {"kept", "changed"}
    return results


@pytest.fixture
def drop_some(expected):
    """The flag that drops about half of ROWS."""
    left = sorted(result.suspicion if result.remaining is None else result.remaining for result in expected)
    return f"--drop-above {(left[5] + left[6]) / 2:.9f}"


@pytest.fixture
def run(ask, tmp_path, monkeypatch):
    """Runs sample.py in a folder with an empty shards/. Gives (lines of errors, exit status)."""
    monkeypatch.chdir(tmp_path)
    Path("shards").mkdir()

    def run(line="", start="--input shards --output-dir results"):
        out, err, status = ask(*f"{start} {line}".split())
        assert out == ""
        lines = [each for each in err.splitlines() if each.strip() and "%|" not in each]  # less the progress bar
        return ([*lines, status], 1) if isinstance(status, str) else (lines, status)

    return run


@pytest.fixture
def two(run):
    write_img2dataset(Path("shards/a.tar"), ROWS)
    write_parquet("shards/b.parquet", ROWS)


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def summary():
    return json.loads(Path("results/summary.json").read_text())


# Results


def test_each_shard_gets_the_results_of_many_with_its_keys(run, two, expected):
    before = files()
    err, status = run()
    assert sorted(os.listdir("results")) == ["a.parquet", "b.parquet", "summary.json"]
    for name, kind in ("a", str), ("b", int):
        rows = read_table(f"results/{name}.parquet")
        assert list(rows[0]) == COLUMNS
        assert [(row["row"], row["key"], row["original"]) for row in rows] == [
            (number, kind(key), caption) for number, (key, _, caption) in enumerate(ROWS, 1)
        ]
        for row, result in zip(rows, expected):
            assert (row["caption"], row["status"], row["problem"]) == (result.caption, result.status, None)
            assert row["suspicion"] == pytest.approx(result.suspicion)
            spans = [doubt["span"] for doubt in json.loads(row["doubts"])]
            assert [row["original"][start:stop] for start, stop in spans] == [doubt.word for doubt in result.doubts]
    changed = 2 * sum(result.status == "changed" for result in expected)
    assert [summary()[name] for name in ("rows", "changed", "failed", "shards")] == [24, changed, 0, 2]
    assert (err[0], status) == ("2 shards: 2 checked, 0 done before, 0 broken", 0)
    assert err[-1] == f"24 rows: {24 - changed} kept, {changed} changed, 0 unjudged, 0 mismatch, 0 failed"
    assert files("shards") == before


@pytest.mark.parametrize(
    "columns, flags",
    [
        (dict(url=["http://x"], jpg=[PHOTO], caption=[WRONG], md5=[b"0"]), ""),
        (dict(file_name=["x.png"], text=[WRONG]), ""),
        (dict(image=[dict(bytes=None, path="y.png")], Caption=pa.array([WRONG]).dictionary_encode()), "--images far"),
        (dict(path=["gone.png"], content=[PHOTO], alt_text=pa.array([WRONG], pa.large_string())), ""),
        (dict(a=[b""], b=[PHOTO], text=["a cat"], c=[WRONG]), "--image-column b --caption-column C"),
    ],
)
def test_parquet_holds_photos_or_paths_under_the_usual_names(run, expected, columns, flags):
    Path("far").mkdir()
    for path in "shards/x.png", "far/y.png":
        Path(path).write_bytes(PHOTO)
    table = pa.table(columns)
    pq.write_table(table, "shards/metadata.parquet")
    assert run(f"{flags} --write-back fixed")[1] == 0
    [row] = read_table("results/metadata.parquet")
    assert (row["key"], row["caption"]) == (None, expected[0].caption)
    assert pq.read_schema("fixed/metadata.parquet") == table.schema
    [fixed], [old] = read_table("fixed/metadata.parquet"), table.to_pylist()
    assert fixed == {name: expected[0].caption if cell == WRONG else cell for name, cell in old.items()}


def test_a_bad_row_fails_by_itself_and_stays_in_the_copy(run):
    photos = [b"text", None, PHOTO, PHOTO, PHOTO]
    captions = [WRONG, WRONG, "red " * 9999, "solo, sky, 1girl", WRONG]
    pq.write_table(pa.table(dict(uid=list("vwxyz"), id=range(5), jpg=photos, caption=captions)), "shards/a.parquet")
    err, status = run("--write-back fixed --drop-above 0")
    rows = read_table("results/a.parquet")
    assert [row["status"] for row in rows] == ["failed", "failed", "failed", "unjudged", "changed"]
    assert [bool(row["problem"]) for row in rows] == [True, True, True, False, False]
    assert [row["caption"] for row in rows[:4]] == captions[:4]
    assert (err[0], status) == ("shards/a.parquet: 3 of its rows failed, first row 1: v: empty, or not an image", 1)
    assert read_table("fixed/a.parquet") == read_table("shards/a.parquet")[:4] and summary()["dropped"] == 1
    assert err[1].endswith("1 row above 0.0 dropped; 4 failed or unjudged, and left in")


def cut(path, size):
    os.truncate(path, size if size >= 0 else Path(path).stat().st_size + size)


def damage(path, at):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(b"\xff" * 64)


SAMPLES = {f"{i}.{kind}": content for i in range(3) for kind, content in (("png", PHOTO), ("txt", WRONG.encode()))}
BREAKS = {  # by the shard's name: what breaks it, and the cause that is given
    "empty.tar": (lambda path: cut(path, 0), "can't be read as a tar"),
    "in a member.tar": (lambda path: cut(path, 1600), "can't be read as a tar"),
    "between members.tar": (lambda path: cut(path, 4096), "cut off or damaged after 2 members"),
    "header.tar": (lambda path: damage(path, 4096), "cut off or damaged after 2 members"),
    "twice.tar": (lambda path: write_members(path, SAMPLES | {"2.TXT": b"a"}), "duplicate"),
    "cut.parquet": (lambda path: cut(path, -9), "can't be read as Parquet"),
    "page.parquet": (lambda path: damage(path, 4), "can't be read as Parquet"),
    "urls.parquet": (lambda path: pq.write_table(pa.table(dict(URL=["x"], TEXT=["a"])), path), "img2dataset"),
    "lists.parquet": (lambda path: pq.write_table(pa.table(dict(jpg=[PHOTO], text=[["a"]])), path), "one caption"),
    "odd.parquet": (lambda path: pq.write_table(pa.table(dict(jpg=[PHOTO], x=["a"])), path), "--caption-column"),
}


def test_a_broken_shard_is_named_and_leaves_no_file_and_the_others_go_on(run):
    for name, (spoil, _) in BREAKS.items():
        write_members(f"shards/{name}", SAMPLES) if name.endswith("tar") else write_parquet(f"shards/{name}", ROWS)
        spoil(f"shards/{name}")
    write_members("shards/good.tar", SAMPLES)
    write_members("shards/none.tar", {})
    err, status = run("--write-back fixed")
    for name, (_, cause) in BREAKS.items():
        assert cause in summary()["broken"][name] and f"shards/{name}: {summary()['broken'][name]}" in err
    assert sorted(os.listdir("results")) == ["good.parquet", "none.parquet", "summary.json"]
    assert (sorted(os.listdir("fixed")), summary()["rows"], status) == (["good.tar", "none.tar"], 3, 1)


def test_subfolders_are_kept_apart_and_results_are_not_taken_for_shards(run):
    for split in "train", "test":
        Path("shards", split).mkdir()
        write_parquet(f"shards/{split}/0.parquet", ROWS[:2])
    for _ in range(2):
        assert run("--write-back fixed", "--input shards --output-dir shards/out")[0][-1].startswith("4 rows")
    assert {*map(str, files("fixed"))} == {os.path.join("fixed", split, "0.parquet") for split in ("train", "test")}


# Going on


def test_a_second_run_does_only_what_has_changed(run, two, shapes, monkeypatch):
    import sample

    def checked(line=""):
        return int(run(line)[0][0].split()[2])

    assert checked() == 2
    first = summary()
    shutil.copytree("shards", "copy")
    shutil.copy(shapes / "best.pt", "same.pt")
    with monkeypatch.context() as patch:
        patch.setattr(sample, "load", None)
        assert checked("--input copy --checkpoint same.pt --device cpu --write-back fixed --html x.html") == 0
    assert summary() == first

    was = Path("shards/a.tar").stat()
    write_img2dataset(Path("shards/a.tar"), ROWS[::-1])
    os.utime("shards/a.tar", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert Path("shards/a.tar").stat().st_size == was.st_size and checked() == 1
    cut("results/b.parquet", -9)
    assert checked() == 1
    for at in 4, 600:  # in its pages, which the footer doesn't show
        damage("results/b.parquet", at)
        assert checked() == 1 and summary() == first
    os.remove("shards/b.parquet")
    for flags in "--caution 0.5", "--steps 2", "--prefix x", "--skip-existing", f"--checkpoint {shapes / 'last.pt'}":
        assert (checked(flags), checked(flags), checked()) == (1, 0, 1), flags


def test_results_that_took_a_txts_lines_for_one_row_are_made_again(run, expected, monkeypatch):
    from decap.pipeline import results

    captions = [f"{caption.capitalize()}." for caption in (WRONG, expected[0].caption)]
    write_members("shards/a.tar", {"a.png": PHOTO, "a.txt": "\n".join(captions).encode()})
    with monkeypatch.context() as release_0_4:
        release_0_4.setattr("decap.pipeline.tars.Tar._note_lines", lambda *args: None)
        release_0_4.delitem(results._COLUMNS, "writer")
        run()
    assert summary()["rows"] == 1
    assert run("--write-back fixed")[1] == 0 and summary()["rows"] == 2
    assert read_members("fixed/a.tar")["a.txt"][0].decode().splitlines() == [captions[1]] * 2


def test_a_dropped_line_leaves_its_photo_and_the_count_of_samples(run, monkeypatch):
    from decap import rows
    from decap.result import Result

    def over(self, jobs):
        return (rows.Outcome(job, Result([], [], job.given, 0.99 if "train" in job.given else 0.1)) for job in jobs)

    monkeypatch.setattr(rows.Runner, "over", over)
    members = {"a.png": PHOTO, "a.txt": b"A cat.\nA train.\nA pet.\n", "b.png": PHOTO, "b.txt": b"A train."}
    write_members("shards/x.tar", members)
    Path("shards/x_stats.json").write_text('{"successes": 2}')
    Path("shards/sizes.json").write_text('{"x.tar": 2}')
    assert run("--write-back fixed --drop-above 0.9")[1] == 0 and summary()["dropped"] == 2
    left = {name: content for name, (content, _) in read_members("fixed/x.tar").items()}
    assert left == {"a.png": PHOTO, "a.txt": b"A cat.\nA pet.\n"}
    assert Path("fixed/x_stats.json").read_text() == '{"successes": 1}'
    assert Path("fixed/sizes.json").read_text() == '{"x.tar": 1}'


def test_a_stopped_run_keeps_its_finished_shards_and_no_half_file(run, two, monkeypatch):
    from decap.pipeline.parquet import Parquet

    def stopped(shard):
        Path("results/.b.parquet.12345678.part").touch()  # as a killed worker leaves it
        raise KeyboardInterrupt

    Path("results").mkdir()
    Path("results/.mine.12345678.part").touch()
    with monkeypatch.context() as patch:
        patch.setattr(Parquet, "rows", stopped)
        assert run() == (["stopped after 1 of 2 shards. The same command goes on from there"], 130)
    assert sorted(os.listdir("results")) == [".mine.12345678.part", "a.parquet"]
    assert run()[0][0] == "2 shards: 1 checked, 1 done before, 0 broken"


@pytest.mark.parametrize("second_run", [False, True])
def test_a_shard_that_is_replaced_while_it_is_read_gets_no_results_and_no_copy(run, monkeypatch, second_run):
    from decap.pipeline.tars import Tar

    def rows(shard, read=Tar.rows):
        write_img2dataset(shard.shard.path, ROWS[:2][::-1])
        return read(shard)

    write_img2dataset(Path("shards/a.tar"), ROWS[:2])
    if second_run:
        run()
    monkeypatch.setattr(Tar, "rows", rows)
    err, status = run("--write-back fixed")
    assert err[0].startswith("shards/a.tar: changed while it was being read") and status == 1
    assert os.listdir("fixed") == [] and Path("results/a.parquet").exists() == second_run


def test_only_the_rows_whose_photos_have_changed_are_checked_again(run, expected, monkeypatch):
    import sample
    from decap.images.vision import Backbone

    names = ["same.png", "swapped.png", "restored.png"]
    for name, (_, photo, _) in zip(names[:2], ROWS[1:]):
        Path("shards", name).write_bytes(photo)
    pq.write_table(pa.table(dict(file_name=names, text=[ROWS[1][2], WRONG, WRONG])), "shards/metadata.parquet")
    assert run()[1] == 1
    assert "1 done before" in run()[0][1]
    for name in names[1:]:
        Path("shards", name).write_bytes(PHOTO)

    opened, pixels = [], Backbone.pixels
    monkeypatch.setattr(Backbone, "pixels", lambda self, photo: opened.append(photo.name) or pixels(self, photo))
    assert run()[1] == 0 and sorted(opened) == ["restored.png", "swapped.png"]
    captions = [row["caption"] for row in read_table("results/metadata.parquet")]
    assert captions == [expected[i].caption for i in (1, 0, 0)] and summary()["rows"] == 3
    monkeypatch.setattr(sample, "load", None)
    assert "1 done before" in run()[0][0]


def test_a_second_run_on_a_folder_is_refused_and_leaves_the_first_alone(run, two):
    from decap.pipeline import folders

    Path("results").mkdir()
    with folders.held([Path("results")], []):
        Path("results/.a.parquet.12345678.part").touch()
        [message], status = run()
        assert "another run" in message and status == 1 and Path("results/.a.parquet.12345678.part").exists()
    assert run()[1] == 0


def test_one_large_shard_shows_its_progress_by_rows_in_a_log(ask, tmp_path):
    write_parquet(tmp_path / "a.parquet", ROWS * 3)
    assert "0/36" in ask("--input", tmp_path / "a.parquet", "--output-dir", tmp_path / "results")[1]


def test_results_keep_what_is_only_offered_and_a_doubtful_new_caption_is_held_back(run, monkeypatch):
    from decap import rows
    from decap.pipeline import results
    from decap.result import Doubt, Result
    from noise import DELETE, Edit

    offer = Result(["a", "red", "cat"], [[]], "a red cat", 0.6, doubts=[Doubt(2, "red", 0.6, [])], proposal="a cat")
    offer.offered, offer.confidence = [[Edit(DELETE, 2, None, 0.6)]], 0.6
    made = [offer, Result([], [], "a wave", 0.7, "changed"), Result([], [], "a cat", 0.2, "changed")]
    made[2].writer = "reader"
    monkeypatch.setattr(rows.Runner, "over", lambda self, given: map(rows.Outcome, given, made))
    write_parquet("shards/a.parquet", [("1", PHOTO, "a red cat"), ("2", PHOTO, ""), ("3", PHOTO, None)])
    err, _ = run("--write-back fixed")
    assert list(map(results.result_of, results.read(Path("results/a.parquet")))) == made
    assert [row["text"] for row in read_table("fixed/a.parquet")] == ["a red cat", "", "a cat"]
    assert "1 row held back" in err[0] and summary()["held_back"] == 1


# Whose the folders are


def test_another_data_set_is_refused_the_same_folders(run, two):
    Path("val").mkdir()
    write_img2dataset(Path("val/a.tar"), ROWS[3:6])
    Path("test").mkdir()
    write_parquet("test/c.parquet", ROWS[3:6])
    assert run("--write-back fixed")[1] == 0
    before = files()
    for line, name in [
        ("val --output-dir results", "results/a.parquet"),
        ("val --output-dir new --write-back fixed", "fixed/a.tar"),
        ("test --output-dir results", "results/summary.json"),
    ]:
        [message], status = run(line, "--input")
        assert f"{name}: is not" in message and status == 1 and files() == before


@pytest.mark.parametrize(
    "name", ["results/summary.json", "fixed/a.tar", "fixed/a.parquet", "fixed/a_stats.json", "fixed/sizes.json"]
)
def test_a_strangers_file_is_not_replaced_even_where_ours_stood(run, two, name):
    Path("shards/a_stats.json").write_text('{"successes": 12}')
    Path("shards/sizes.json").write_text('{"a.tar": 12}')
    run("--write-back fixed")
    Path(name).write_text('{"mine": 1}')
    before = files()
    [message], status = run("--write-back fixed")
    assert f"{name}: is not" in message and status == 1 and files() == before


def test_rows_that_the_user_took_out_of_a_copy_do_not_come_back(run, two):
    run("--write-back fixed")
    write_members("fixed/a.tar", {})
    [message], status = run("--write-back fixed")
    assert "fixed/a.tar: is not" in message and status == 1 and not read_members("fixed/a.tar")


def test_a_copy_is_whole_without_its_note_after_a_kill(run, two, monkeypatch):
    run("--write-back fixed")
    with monkeypatch.context() as killed:
        killed.setattr("decap.files.guards.remember", lambda *args: None)
        run("--write-back fixed --drop-above 0.001")
    assert run("--write-back fixed --drop-above 0.001")[1] == 0


def test_the_copies_of_a_part_are_old_once_the_whole_is_written_there(run):
    Path("shards/train").mkdir()
    write_parquet("shards/train/a.parquet", ROWS[:1])
    run("--write-back fixed --input shards/train")
    err, status = run("--write-back fixed")
    assert any(line.startswith("fixed/a.parquet: is an old copy") for line in err) and status == 1


def test_moved_folders_are_known_by_their_content_and_an_unclear_result_is_kept(run, two, drop_some):
    run(f"--write-back fixed {drop_some}")
    assert 0 < summary()["dropped"] < 24
    for name in "shards", "results", "fixed":
        os.rename(name, f"{name}2")
    line = "--input shards2 --output-dir results2 --write-back fixed2"
    assert run(start=line)[1] == 0 and len(read_table("fixed2/b.parquet")) == 12
    write_parquet("shards2/b.parquet", ROWS[:2])
    Path("results2/a.parquet").write_text("whose?")
    assert run(start=line)[1] == 0 and len(read_table("fixed2/b.parquet")) == 2
    assert Path("results2/a.parquet.bak").read_text() == "whose?"


@pytest.mark.parametrize("change", [lambda path: os.rename(path, "shards/c.parquet"), os.remove, lambda p: cut(p, 9)])
def test_the_old_copy_of_a_shard_that_is_gone_is_named(run, two, change):
    Path("fixed").mkdir()
    write_parquet("fixed/theirs.parquet", ROWS[:1])
    assert run("--write-back fixed")[1] == 0
    change("shards/b.parquet")
    err, status = run("--write-back fixed")
    assert [line.partition(":")[0] for line in err if "old copy" in line] == ["fixed/b.parquet"] and status == 1
    assert run("--write-back fixed --input shards/a.tar")[1] == 0 and Path("fixed/b.parquet").exists()


@pytest.mark.parametrize("closed, mode", [("shards", 0o700), ("shards/a.tar", 0o600)])
def test_outputs_are_as_private_as_the_shards(run, closed, mode):
    write_img2dataset(Path("shards/a.tar"), ROWS[:2])
    os.chmod(closed, mode)
    run("--write-back fixed --html x.html --cache-dir cache")
    made = [*files("results"), *files("fixed"), "x.html", "cache"]
    assert len(made) == 6 and not any(os.stat(path).st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in made)


# As other tools leave them


def test_what_is_not_read_is_named_and_sparks_scratch_is_passed_over(run):
    Path("shards/_temporary/0").mkdir(parents=True)
    for name in "b.parquet", "_temporary/0/b.parquet":
        write_parquet(f"shards/{name}", ROWS[:1])
    Path("shards/a.tar.gz").touch()
    err, _ = run()
    assert err[0].startswith("shards/a.tar.gz: is not read") and summary()["rows"] == 1


def test_failed_downloads_in_img2datasets_parquet_are_counted_apart(run):
    cells = dict(caption=[WRONG] * 2, url=["a", "b"], key=["0", "1"], status=["success", "failed_to_download"])
    pq.write_table(
        pa.table(cells | dict(error_message=[None, "HTTP Error 404"], jpg=[PHOTO, None])), "shards/a.parquet"
    )
    assert run("--write-back fixed")[1] == 0
    assert [summary()[name] for name in ("rows", "failed", "not_downloaded")] == [2, 0, 1]
    assert read_table("results/a.parquet")[1]["problem"] == "not downloaded: HTTP Error 404"
    assert read_table("fixed/a.parquet")[1] == read_table("shards/a.parquet")[1]


@pytest.mark.parametrize("is_finished", [True, False])
def test_img2datasets_files_layout_is_read_as_sidecars(run, expected, is_finished):
    write_img2dataset(Path("shards/00000.tar"), ROWS[:2])
    shutil.unpack_archive("shards/00000.tar", "shards/00000")
    os.remove("shards/00000.tar")
    if is_finished:
        Path("shards/00000_stats.json").write_text('{"successes": 2}')
    assert run("--write-back fixed --cache-dir cache")[1] == 0
    assert Path("fixed/00000/00000.txt").read_text() == expected[0].caption
    assert json.loads(Path("fixed/00000/00000.json").read_text())["caption"] == expected[0].caption
    assert expected[0].caption in Path("results/results.csv").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_a_folder_packed_by_tar_and_one_by_img2dataset_come_back_byte_for_byte(run, expected, drop_some):
    Path("photos").mkdir()
    for key, photo, caption in ROWS[:4]:
        Path("photos", f"{key} {'long ' * 25}.png").write_bytes(photo)
        Path("photos", f"{key} {'long ' * 25}.txt").write_text(caption + "\n")
    names = sorted(f"photos/{name}" for name in os.listdir("photos"))
    subprocess.run(["tar", "cf", "shards/sorted.tar", *names], check=True)
    subprocess.run(["tar", "cf", "shards/apart.tar", *names[1::2], *names[::2]], check=True)
    write_img2dataset(Path("shards/00000.tar"), ROWS)
    stats = dict(count=13, successes=12, failed_to_download=1, status_dict={"success": 12, "HTTP Error 404": 1})
    Path("shards/00000_stats.json").write_text(json.dumps(stats, indent=4))
    Path("shards/sizes.json").write_text('{"00000.tar": 12, "apart.tar": 4, "sorted.tar": 4}')
    Path("fixed").mkdir()
    write_img2dataset(Path("fixed/theirs.tar"), ROWS[:1])
    theirs = files("fixed")

    assert run("--write-back fixed --caution 1")[1] == 1 and "tar --sort=name" in summary()["broken"]["apart.tar"]
    for name in "sorted.tar", "00000.tar", "00000_stats.json":
        assert Path("fixed", name).read_bytes() == Path("shards", name).read_bytes()

    run("--write-back fixed")
    for key, _, _ in ROWS[:4]:
        Path("photos", f"{key} {'long ' * 25}.txt").write_text(expected[int(key)].caption + "\n")
    unpacked = subprocess.run(["tar", "xOf", "fixed/sorted.tar"], check=True, capture_output=True).stdout
    assert unpacked == b"".join(Path(name).read_bytes() for name in names)

    run(f"--write-back fixed {drop_some}")
    left = len(read_members("fixed/00000.tar")) // 3
    stats |= dict(count=left + 1, successes=left, status_dict={"success": left, "HTTP Error 404": 1})
    assert 0 < left < 12 and json.loads(Path("fixed/00000_stats.json").read_text()) == stats
    sizes = {"00000.tar": left, "sorted.tar": len(read_members("fixed/sorted.tar")) // 2}
    assert json.loads(Path("fixed/sizes.json").read_text()) == sizes
    assert theirs.items() <= files("fixed").items()


# Writing back


@pytest.mark.parametrize("drop", [False, True])
def test_shards_come_back_with_only_their_captions_changed_and_the_worst_left_out(run, two, expected, drop):
    as_written = [result.suspicion if result.remaining is None else result.remaining for result in expected]
    limit = sum(sorted(as_written)[-3:-1]) / 2 if drop else 1
    err, _ = run("--write-back fixed" + drop * f" --drop-above {limit}")
    kept = {key: result.caption for (key, *_), result, left in zip(ROWS, expected, as_written) if left <= limit}
    assert any(result.suspicion > 0.9 and result.caption in kept.values() for result in expected)  # it was mended
    assert len(kept) == 12 - 2 * drop and summary()["dropped"] == 4 * drop and ("4 rows above" in err[0]) == drop

    members = {}
    originals = {key: caption for key, _, caption in ROWS}
    for name, (content, header) in read_members("shards/a.tar").items():
        if name[:5] in kept:
            members[name] = content.replace(originals[name[:5]].encode(), kept[name[:5]].encode()), header
    assert list(read_members("fixed/a.tar").items()) == list(members.items())
    samples = webdataset.WebDataset("fixed/a.tar", shardshuffle=False)
    assert {sample["__key__"]: sample["txt"].decode() for sample in samples} == kept
    lost, *notes = read_table("shards/a.parquet")
    notes = [note | dict(caption=kept[note["key"]]) for note in notes if note["key"] in kept]
    assert read_table("fixed/a.parquet") == [lost, *notes]

    rows = {f"{row['id']:05}": row for row in read_table("shards/b.parquet")}
    assert read_table("fixed/b.parquet") == [rows[key] | dict(text=caption) for key, caption in kept.items()]
    assert pq.read_schema("fixed/b.parquet").equals(pq.read_schema("shards/b.parquet"), check_metadata=True)
    assert pq.read_metadata("fixed/b.parquet").row_group(0).column(0).compression == "ZSTD"


def test_a_tar_keeps_its_other_members_and_each_caption_goes_where_it_came_from(run, expected):
    old, new = WRONG.encode(), expected[0].caption.encode()
    members = {
        "set": None,
        "set/1.png": PHOTO,
        "set/._1.png": b"litter",
        "set/1.mask.png": b"not the photo",
        "set/1.txt": old + b"\r\n",
        "set/1.json": b'{"caption": "another", "alt": "' + old + b'"}',
        "set/2.JPG": PHOTO,
        "set/2.json": b'{"n": 1.50, "in": {"caption":"x"},\n"caption" : "' + old + b'"}',
        "set/3.png": PHOTO,
        "set/3.json": b'{"url": "http://x/a cat.png", "width": 64}',
        "set/4.txt": b"caf\xe9",
        "LICENSE": b"mine",
    }
    write_members("shards/a.tar", members)
    run("--write-back fixed")
    rows = read_table("results/a.parquet")
    assert [(row["key"], row["original"]) for row in rows] == [
        (f"set/{i}", text) for i, text in enumerate([WRONG, WRONG, "", "café"], 1)
    ]
    assert rows[3]["problem"] == "set/4: no photo among txt"
    members |= {name: members[name].replace(old, new) for name in ("set/1.txt", "set/2.json")}
    members["set/3.txt"] = rows[2]["caption"].encode()
    fixed = read_members("fixed/a.tar")
    assert {name: content for name, (content, _) in fixed.items()} == members
    assert {header for _, header in fixed.values()} == {(1234.5, "bigdata", 0o444)}

    run("--write-back fixed --caption-column alt")
    assert [row["status"] for row in read_table("results/a.parquet")] == ["changed", *["failed"] * 3]
    fixed = read_members("fixed/a.tar")
    assert (json.loads(fixed["set/1.json"][0])["alt"], fixed["set/1.txt"][0]) == (new.decode(), old + b"\r\n")


@pytest.mark.parametrize("captions, flags", [({}, "--caption-column none"), (dict(caption=[None]), "")])
def test_missing_captions_are_written(run, captions, flags):
    pq.write_table(pa.table(dict(jpg=[PHOTO]) | captions), "shards/a.parquet")
    run(f"--write-back fixed --prefix ohwx, --skip-existing {flags}")
    [row] = read_table("fixed/a.parquet")
    assert list(row) == ["jpg", "caption"] and row["caption"].startswith("ohwx, a ")


# The page


def test_the_page_has_the_summary_and_the_most_suspect_rows_with_their_photos(run, two, expected, monkeypatch):
    written, write = [], page.write
    monkeypatch.setattr(page, "write", lambda *args, **more: written.append((args, more)) or write(*args, **more))
    monkeypatch.setattr("decap.pipeline.suspects.MOST", 4)
    Path("shards/c.tar").write_text("cut off")
    (broken, *err), _ = run("--html results/x.html")
    [((_, entries, _, top), more)] = written
    worst = sorted(range(12), key=lambda i: -expected[i].suspicion)[:2]
    assert [(entry.photo, entry.original) for entry in entries] == [ROWS[i][1:] for i in sorted(worst)] * 2
    assert (entries[0].row, entries[0].image) == (min(worst) + 1, f"a.tar: {ROWS[min(worst)][0]}")
    assert list(entries[0].result.passes())[0][1] == expected[min(worst)].start
    assert top[:-1] == [*err, broken.removeprefix("shards/")] and more["read_only"]
    assert err[-1] in Path("results/x.html").read_text("utf-8")


# Refusals


@pytest.mark.parametrize(
    "line, cause",
    [
        ("--input shards/a.tar", "give --output-dir"),
        ("--input shards --ray local", "give --output-dir"),
        ("--input shards", "--output-dir"),
        ("--image x.png --output-dir out", "--input"),
        ("--input x.csv --output-dir out", "give --output"),
        ("--input gone --output-dir out", "no such"),
        ("--input other --output-dir out", "no .parquet or .tar"),
        ("--input shards/a.parquet --output-dir out", "metadata of"),
        ("--input shards --output-dir shards", "in place"),
        ("--input shards/b.parquet --output-dir link", "in place"),
        ("--input shards --output-dir x.csv", "takes a folder"),
        ("--input shards --output-dir x.csv/out", "can't be made"),
        ("--input shards --output-dir mine", "not a result file"),
        ("--input shards --output-dir out --write-back link", "in place"),
        ("--input shards --output-dir out --write-back links", "is an input"),
        ("--input shards --output-dir out --write-back out", "results too"),
        ("--input shards --output-dir out --write-back shards/fixed", "taken for shards"),
        ("--input shards --output-dir out --html shards/a.parquet", "is an input"),
        ("--input shards --output-dir out --html out/summary.json", "two outputs"),
        ("--input shards --output-dir out --html x.png", "is a photo"),
        ("--input shards --output-dir out --json", "--json is not for shards"),
        ("--input shards --output-dir out --output x.json", "--output is not for shards"),
        ("--input shards --output-dir out --reviewed x.csv --write-back fixed", "--reviewed is not"),
        ("--input shards --output-dir out --drop-above 0.5", "needs --write-back"),
        ("--input shards --output-dir out --write-back fixed --drop-above nan", "from 0 to 1"),
        ("--input shards --output-dir out --write-back fixed --drop-above 0.5 --steps 2", "leave out --steps"),
        ("--input shards --output-dir out --ray local --device cuda:1", "each worker"),
        ("--input shards --output-dir out --checkpoint gone.pt", "gone.pt"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(run, two, line, cause):
    for folder in "other", "links":
        Path(folder).mkdir()
    shutil.copytree("shards", "mine", ignore=lambda folder, names: ["a.parquet"])
    Path("x.csv").write_text("image,caption")
    Path("x.png").write_bytes(PHOTO)
    os.symlink("shards", "link")
    os.symlink("../shards/a.tar", "links/a.tar")
    before = files()
    [message], status = run(line, start="")
    assert cause in message and status == 1
    assert files() == before


def test_without_the_extra_one_line_says_what_to_install(run, two, monkeypatch):
    monkeypatch.setattr(command_file, "find_spec", lambda name: name == "pyarrow")
    [message], _ = run("--ray local")
    assert "needs ray" in message and 'pip install -e ".[scale]"' in message
