"""evaluate.py: which references a prediction meets, what it refuses, and the files that show its work."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import data
import evaluate
from decap import dataset
from decap.cli import ROOT, InputError
from decap.files import pairing
from decap.files.records import Record, read

SHARED = ROOT.parent / "shared" / "data"
CAPTIONS = ["a brown dog runs fast", "two cats sleep on chairs", "the red bus has stopped"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["alone", "in a clone"])
def either(request, monkeypatch):
    monkeypatch.setattr(data, "HAS_PACKAGE", request.param != "alone")


@pytest.fixture
def scores(command):
    def run(*flags):
        out, err, status = command("evaluate.py", "--json", *flags)
        assert status == 0, err
        return json.loads(out)

    return run


def write(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def results(name, ids, captions=CAPTIONS):
    return write(name, [dict(image_id=i, caption=caption) for i, caption in zip(ids, captions)])


def annotations(names):
    """COCO annotations in which each id has this file name."""
    images = [dict(id=i, file_name=name) for i, name in names.items()]
    captions = [dict(id=90 + n, image_id=i, caption=CAPTIONS[n]) for n, i in enumerate(names)]
    return write("truth.json", dict(images=images, annotations=captions))


def sheet(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.skipif(not (SHARED / "coco_ee").exists(), reason="the benchmark files are not beside this checkout")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coco_ee", [50.02, 37.09, 27.69, 19.55, 48.25, 129.86]),
        ("flickr30k_ee", [34.67, 24, 16.84, 10.94, 36.94, 91.32]),
    ],
)
def test_copying_scores_the_papers_ref_caps_row(scores, name, expected):
    found = scores("--dataset", name, "--data-dir", SHARED / name, "--task", "copy")
    assert list(found.values()) == pytest.approx(expected, abs=0.01)


def test_a_models_own_tokens_count_as_words_and_are_named(either, command):
    truth = results("truth.json", [1, 2, 3])
    marked = results("marked.json", [1, 2, 3], [f"<start> {caption} <end>" for caption in CAPTIONS])
    out, err, _ = command("evaluate.py", "--json", "--predictions", marked, "--references", truth)
    assert json.loads(out)["Bleu_1"] == pytest.approx(100 * 5 / 7) and "<end> <start>" in "".join(err)


def test_scoring_a_file_never_waits_for_torch_and_only_a_sheet_needs_the_package():
    code = "import sys, evaluate; evaluate.main(); print(*(name in sys.modules for name in ('torch', 'decap')))"
    said = Path(results("x.json", [1, 2, 3])).resolve()
    Path("x.csv").write_text("image,caption\n" + "".join(f"{i + 1}.jpg,{x}\n" for i, x in enumerate(CAPTIONS)))
    for truth, loaded in (said, "False False"), (said.with_suffix(".csv"), "False True"):
        line = [sys.executable, "-c", code, "--predictions", said, "--references", truth]
        printed = subprocess.check_output(line, cwd=ROOT, text=True).splitlines()
        assert printed[-1] == loaded and printed[2].endswith("1000.00")


def test_it_runs_in_a_notebook_whose_output_is_no_file(either, command, monkeypatch):
    file = results("x.json", [1, 2, 3])
    monkeypatch.setattr(sys, "stdout", cell := io.StringIO())
    assert command("evaluate.py", "--predictions", file, "--references", file)[2] == 0 and "1000.00" in cell.getvalue()


# Finding the references


def matched(predictions, references):
    answers = evaluate.paired("x.json", pairing.as_in_references(predictions, references), references)
    return answers.samples[0], answers.references


def test_predictions_find_their_references_or_the_cause_is_named(capsys):
    references = [Record(42, "a"), Record(42, "b"), Record(7, "c"), Record(8, "d")]
    found = matched([Record("COCO_val2014_000000000042.jpg", "x"), Record("7", "y")], references)
    assert found == (["x", "y"], [["a", "b"], ["c"]]) and re.search("2 items.* 3 ", capsys.readouterr().err)
    rows = [Record(1, "a", sample_id=1), Record(1, "b", sample_id=2)]
    assert matched(rows[::-1], rows) == (["a", "b"], [["a"], ["b"]])
    for said, cause in ([9, 7], "no references for photo 9"), ([7, "7"], "two predictions"), ([7], "two or more"):
        with pytest.raises(InputError, match=cause):
            evaluate.score(*matched([Record(i, "x") for i in said], references))


def test_a_path_matches_one_that_is_its_end_and_no_other_folders():
    references = [Record("kids/7.jpg", "kid"), Record("dogs/7.jpg", "dog"), Record("val/a.jpg", "a")]
    references.append(Record("b.jpg", "b"))
    said = [Record(name, name) for name in ("C:\\set\\dogs\\7.jpg", "kids/7.jpg", "a.jpg", "photos/b.jpg")]
    assert matched(said, references)[0] == ["kids/7.jpg", "C:\\set\\dogs\\7.jpg", "a.jpg", "photos/b.jpg"]
    for name, cause in ("7.jpg", "could be"), ("cats/7.jpg", "no references"):
        with pytest.raises(InputError, match=cause):
            matched([Record(name, "x")], references)


@pytest.mark.parametrize("ids", [[1, 7, 3], ["1", "7", "3"], ["0007.jpg", "0001.jpg", "0003.jpg"]])
def test_coco_results_are_matched_through_the_annotations_own_images(scores, ids):
    truth = annotations({1: "0007.jpg", 7: "0001.jpg", 3: "0003.jpg"})
    assert scores("--predictions", results("said.json", ids), "--references", truth)["CIDEr"] == pytest.approx(1000)


def test_an_id_that_the_annotations_lack_is_not_taken_for_a_file_name(command):
    truth = annotations({1: "0007.jpg", 2: "0008.jpg", 3: "0009.jpg"})
    status = command("evaluate.py", "--predictions", results("said.json", [1, 2, 9]), "--references", truth)[2]
    assert re.search("said.json.*no references.* 9", status)


def test_flickr_numbers_match_file_names_where_none_is_an_id(scores):
    truth = annotations({0: "1000092795.jpg", 1: "10002456.jpg"})
    said = results("said.json", [1000092795, 10002456])
    assert scores("--predictions", said, "--references", truth)["CIDEr"] == pytest.approx(1000)


def test_a_prediction_with_a_name_and_an_id_meets_references_that_have_either(scores):
    said = write("said.json", [dict(image=f"{3 - i}.jpg", image_id=i + 1, caption=CAPTIONS[i]) for i in range(3)])
    for ids in [1, 2, 3], ["3.jpg", "2.jpg", "1.jpg"]:
        assert scores("--predictions", said, "--references", results("truth.json", ids))["CIDEr"] == pytest.approx(1000)


def test_a_coco_name_wins_over_an_id_of_another_numbering(scores):
    names = [f"COCO_val2014_{i:012}.jpg" for i in (1, 2, 3)]
    said = write("said.json", [dict(image=names[i], image_id=3 - i, caption=CAPTIONS[i]) for i in range(3)])
    truth = results("truth.json", [1, 2, 3])
    assert scores("--predictions", said, "--references", truth)["CIDEr"] == pytest.approx(1000)


def test_an_id_written_as_a_float_is_the_same_photo(scores):
    flags = "--predictions", results("said.json", [42.0, 7.0]), "--references", results("truth.json", [42, 7])
    assert scores(*flags)["CIDEr"] == pytest.approx(1000)


def test_a_row_without_a_right_caption_is_left_out_and_counted(command):
    rows = [{"image_id": i, "Ref-Cap": text + ".", "GT-Cap": text} for i, text in enumerate([*CAPTIONS, ""])]
    out, err, _ = command("evaluate.py", "--dataset", write("ee.json", rows), "--task", "copy", "--json")
    assert json.loads(out)["CIDEr"] == pytest.approx(1000) and "left out 1" in err


@pytest.mark.parametrize("ids", [["20240101_1200000001.jpg", "20240101_1200000002.jpg"], ["dogs/1.jpg", "cats/1.jpg"]])
def test_photos_with_like_names_are_told_apart(either, scores, ids):
    file = results("x.json", ids)
    assert scores("--predictions", file, "--references", file)["CIDEr"] == pytest.approx(1000)


def test_empty_references_do_not_count_and_a_part_is_called_a_part(either, command):
    truth = results("truth.json", [1, 2, 3, 1, 2], [*CAPTIONS, "", None])
    out, err, _ = command("evaluate.py", "--predictions", results("said.json", [1, 2]), "--references", truth)
    assert out.startswith("said.json, on truth.json: 2 items\n") and "1000.00\n" in out
    assert "left out 2 rows" in err and "the 2 items that have a prediction, of 3" in err


@pytest.mark.parametrize("lines", ["image,score\n1,0.5\n2,0.7", "image\n1.jpg\n2.jpg", "image,caption\n1,\n2,"])
def test_predictions_without_captions_are_refused(command, lines):
    Path("said.csv").write_text(lines)
    out, _, status = command("evaluate.py", "--predictions", "said.csv", "--references", results("truth.json", [1, 2]))
    assert not out and re.search("said.csv.*caption", status)


def test_alone_a_file_name_is_never_taken_for_an_id(command, monkeypatch):
    monkeypatch.setattr(data, "HAS_PACKAGE", False)
    truth = annotations({1: "0007.jpg", 7: "0001.jpg"})
    said = results("said.json", ["0007.jpg", "0001.jpg"])
    out, err, status = command("evaluate.py", "--predictions", said, "--references", truth)
    assert not out + err and "needs the package" in status


def test_predictions_are_scored_against_a_data_sets_split(scores, command):
    images = []
    for i, split in enumerate(["test", "test", "val"]):
        images.append(dict(filename=f"{i}.jpg", split=split, sentences=[dict(raw=CAPTIONS[i])]))
    write("dataset_flickr30k.json", dict(images=images))
    flags = "--predictions", results("said.json", [0, 1]), "--dataset"
    assert scores(*flags, "flickr30k", "--data-dir", ".")["CIDEr"] == pytest.approx(1000)
    assert scores(*flags, "dataset_flickr30k.json")["CIDEr"] == pytest.approx(1000)
    assert "no references" in command("evaluate.py", *flags, "flickr30k", "--data-dir", ".", "--split", "val")[2]


def test_either_side_may_be_a_folder_of_sidecars(scores):
    Path("set").mkdir()
    for i, caption in enumerate(CAPTIONS):
        Path(f"set/{i}.jpg").write_text("a photo")
        Path(f"set/{i}.txt").write_text(caption)
    file = results("x.json", [0, 1, 2])
    for said, truth in (file, "set"), ("set", file):
        assert scores("--predictions", said, "--references", truth)["CIDEr"] == pytest.approx(1000)


def test_a_named_column_may_be_in_either_file(scores, command):
    plain = results("plain.json", [1, 2, 3])
    odd = write("odd.json", [dict(image_id=i + 1, zin=text) for i, text in enumerate(CAPTIONS)])
    for said, truth in (plain, odd), (odd, plain):
        flags = "--predictions", said, "--references", truth, "--caption-column"
        assert scores(*flags, "zin")["CIDEr"] == pytest.approx(1000)
    flags = "--predictions", plain, "--references", plain, "--caption-column", "zin"
    assert re.search("plain.json.*--caption-column", command("evaluate.py", *flags)[2])


# Other scripts


@pytest.mark.parametrize(
    "captions", [["一只狗在草地上跑。", "两只猫在睡觉。"], ["สุนัขวิ่งอยู่บนสนามหญ้า ตอนเช้า", "แมวสองตัวนอนหลับ"]]
)
def test_a_script_without_spaces_gets_a_message(either, command, captions):
    file = results("x.json", [1, 2], captions)
    out, _, status = command("evaluate.py", "--predictions", file, "--references", file)
    assert not out and re.search("x.json.*without spaces", status)


@pytest.mark.parametrize(
    "captions",
    [
        ["一只 狗 在 草地 上 跑", "两只 猫 正在 睡觉"],
        ["एक कुत्ता दौड़ रहा", "दो बिल्लियाँ सो रही"],
        ["a sign that says 東京駅", "two cats sleep on chairs"],
    ],
)
def test_any_script_is_scored_once_its_words_stand_apart(scores, captions):
    file = results("x.json", [1, 2], captions)
    assert scores("--predictions", file, "--references", file)["CIDEr"] == pytest.approx(1000)


def test_a_few_captions_without_spaces_are_a_warning(either, command):
    file = results("x.json", [1, 2, 3], [*CAPTIONS[:2], "两只猫在睡觉。"])
    out, err, status = command("evaluate.py", "--predictions", file, "--references", file)
    assert "CIDEr" in out and "1 of 3" in err and status == 0


# A figure says what it measured


@pytest.fixture
def pairs(shapes, unseen):
    """The flags for an editing set of the toy's pictures, in which each Ref-Cap has a wrong colour."""
    rows = []
    for i, row in enumerate(unseen[1][:20]):
        _, colour, rest = row.caption.split(" ", 2)
        wrong = f"a {data.COLOURS[data.COLOURS.index(colour) - 1]} {rest}"
        rows.append({"image_id": row.image_id, "Ref-Cap": wrong, "GT-Cap": row.caption, "sample_id": i})
        Path("photos").mkdir(exist_ok=True)
        shutil.copy(shapes / "shapes" / row.image_id, "photos")
    write("COCO_EE_val.json", rows)
    Path("out").mkdir()
    shutil.copy(shapes / "best.pt", "out")
    return "--dataset", "coco_ee", "--data-dir", ".", "--images", "photos", "--split", "val", "--device", "cpu"


def test_the_table_names_the_model_the_task_the_steps_and_the_split(either, command, pairs):
    titles = {
        "": "out/best.pt, task edit, 6 steps",
        "--task generate": "out/best.pt, task generate, 10 steps",
        "--steps 3": "out/best.pt, task edit, 3 steps",
        "--task copy": "no model, task copy",
    }
    for flags, title in titles.items():
        out, err, _ = command("evaluate.py", *pairs, *flags.split())
        assert out.splitlines()[0] == f"{title}, on coco_ee, split val: 20 items"
        assert ("out/best.pt" in err) == ("copy" not in flags)
    out, err, _ = command("evaluate.py", *pairs, "--json")
    assert len(json.loads(out)) == 6 and "out/best.pt, task edit, 6 steps, on coco_ee, split val: 20 items" in err


def test_editing_is_six_steps_of_the_scripts_loop_whatever_else_is_asked_for(scores, pairs):
    edited = scores(*pairs)
    assert edited["CIDEr"] > 200 + scores(*pairs, "--task", "copy")["CIDEr"]
    assert edited == scores(*pairs, "--task", "edit", "--steps", 6) == scores(*pairs, "--save-scores", "scores.csv")
    assert edited == scores("--dataset", "COCO_EE_val.json", "--images", "photos")


def test_the_careful_edit_is_a_task_of_its_own(command, scores, pairs):
    careful = *pairs, "--task", "careful", "--caution"
    assert scores(*careful, 1) == scores(*pairs, "--task", "copy") != scores(*careful, 0)
    assert command("evaluate.py", *careful, 1)[0].startswith("out/best.pt, task careful, on coco_ee")
    assert "for --task careful" in command("evaluate.py", *pairs, "--quick")[2]
    assert "for --task edit" in command("evaluate.py", *careful, 1, "--steps", 6)[2]


def test_a_files_own_model_is_scored_on_its_held_out_photos(command, fit, own, shapes):
    fit(*own, "--max-steps", 1, "--out-dir", "out")
    flags = "evaluate.py", *own[:6]
    out, err, _ = command(*flags, "--save-predictions", "said.json")
    assert "split val: 6 items" in out and "scoring its held-out photos" in err
    held_out = {row.image_id for row in dataset.split_by_photo(read(own[1])) if row.split == "val"}
    assert {entry["image_id"] for entry in json.loads(Path("said.json").read_text())} == held_out

    assert "split all: 60 items" in command(*flags, "--split", "all")[0]
    assert "split all: 60 items" in command(*flags, "--checkpoint", shapes / "best.pt")[0]  # it has seen none of them
    Path("other.csv").write_text("image,caption\n" + "".join(f"{i}.png,a red circle\n" for i in range(30)))
    assert "split all: 30 items" in command(*flags, "--dataset", "other.csv")[0]


# Showing the work


@pytest.mark.parametrize("task", ["edit", "generate"])
def test_saved_samples_score_what_was_printed(either, command, scores, pairs, task):
    flags = *pairs, "--task", task, "--temperature", 20
    live = scores(*flags, "--samples", 3, "--save-predictions", "said.json")
    assert live["Distinct"] > 50 and live["CIDEr"] != pytest.approx(scores(*flags)["CIDEr"])
    assert scores("--predictions", "said.json", *pairs) == live

    write("part.json", json.loads(Path("said.json").read_text())[:-1])
    assert "lack a sample" in command("evaluate.py", "--predictions", "part.json", *pairs)[2]


def test_saved_samples_of_a_sheet_score_what_was_printed(scores, own, shapes):
    flags = *own[:6], "--checkpoint", shapes / "best.pt", "--temperature", 4, "--samples", 2
    live = scores(*flags, "--save-predictions", "said.json")
    assert scores("--predictions", "said.json", "--references", own[1]) == live


@pytest.mark.parametrize("closed", ["photos", "COCO_EE_val.json", None])
def test_saved_predictions_are_as_private_as_the_photos_and_the_captions(either, scores, pairs, closed):
    if closed:
        os.chmod(closed, 0o700)
    scores(*pairs, "--save-predictions", "said.json")
    assert bool(os.stat("said.json").st_mode & 0o077) == (closed is None)


def test_a_full_disk_leaves_the_scores_one_line_and_no_half_a_file(either, command):
    resource = pytest.importorskip("resource")
    file = results("x.json", [1, 2, 3])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        out, _, status = command("evaluate.py", "--predictions", file, "--references", file, "--save-predictions", "y")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "1000.00" in out and status == "error: y: not written (File too large)" and os.listdir() == [file]


def test_saved_scores_are_worst_first_and_saved_predictions_score_the_same(scores):
    given = [CAPTIONS[0], '=HYPERLINK("x"), \n-1', "the red bus"]
    rows = [{"image_id": 5, "sample_id": i, "Ref-Cap": given[i], "GT-Cap": CAPTIONS[i]} for i in range(3)]
    saving = "--save-scores", "scores.csv", "--save-predictions", "said.json"
    live = scores("--dataset", write("ee.json", rows), "--task", "copy", *saving)
    saved = sheet("scores.csv")
    assert [(row["sample_id"], row["prediction"], row["reference_1"]) for row in saved] == [
        ("1", "'" + given[1], CAPTIONS[1]),
        ("2", given[2], CAPTIONS[2]),
        ("0", given[0], CAPTIONS[0]),
    ]
    assert saved[1]["given"] == "the red bus"
    for name in "CIDEr", "ROUGE_L":
        assert sum(float(row[name]) for row in saved) / 3 == pytest.approx(live[name], abs=0.01)
    assert json.loads(Path("said.json").read_text())[2] == dict(image_id=5, caption=given[2], sample_id=2)
    assert scores("--predictions", "said.json", "--dataset", "ee.json", "--save-scores", "scores.csv") == live
    assert sheet("scores.csv") == saved


@pytest.mark.parametrize("flag", ["--save-scores", "--save-predictions"])
def test_a_strangers_file_is_kept_and_what_is_saved_is_as_private_as_the_captions(scores, flag):
    rows = [{"image_id": i, "Ref-Cap": "a cat", "GT-Cap": caption} for i, caption in enumerate(CAPTIONS)]
    os.chmod(write("ee.json", rows), 0o600)
    Path("labels").write_text("someone's")
    for _ in range(2):
        scores("--dataset", "ee.json", "--task", "copy", flag, "labels")
    assert [file.read_text() for file in Path().glob("labels.bak*")] == ["someone's"]
    assert os.stat("labels").st_mode & 0o777 == 0o600


def test_a_models_predictions_are_saved_with_the_annotations_ids(scores, shapes):
    truth = annotations({1: "4207.png", 2: "4208.png", 3: "4209.png"})
    model = "--checkpoint", shapes / "best.pt", "--images", shapes / "shapes", "--device", "cpu"
    live = scores("--dataset", truth, *model, "--save-predictions", "said.json", "--save-scores", "scores.csv")
    said = json.loads(Path("said.json").read_text())
    assert [entry["image_id"] for entry in said] == [1, 2, 3] and live["Bleu_1"] > 0
    assert {row["image"]: row["prediction"] for row in sheet("scores.csv")}["4208.png"] == said[1]["caption"]
    assert scores("--predictions", "said.json", "--references", truth) == live


@pytest.mark.parametrize("flag", ["--save-scores", "--save-predictions"])
@pytest.mark.parametrize("target", ["said.json", "link.json", "set/1.txt", "set/1.jpg", "set", "nowhere/x.csv"])
def test_no_input_is_overwritten(command, flag, target):
    Path("set").mkdir()
    for i, caption in enumerate(CAPTIONS):
        Path(f"set/{i}.jpg").write_text("a photo")
        Path(f"set/{i}.txt").write_text(caption)
    os.link(results("said.json", [0, 1, 2]), "link.json")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    out, _, status = command("evaluate.py", "--predictions", "said.json", "--dataset", "set", flag, target)
    assert target in status and not out
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_named_sets_file_and_one_file_for_both_outputs_are_refused(command):
    rows = [{"image_id": i, "Ref-Cap": "a cat", "GT-Cap": caption} for i, caption in enumerate(CAPTIONS)]
    file = write("COCO_EE_test.json", rows)
    flags = "evaluate.py", "--dataset", "coco_ee", "--data-dir", ".", "--task", "copy", "--save-predictions"
    assert "is an input" in command(*flags, file)[2]
    assert "two outputs" in command(*flags, "x", "--save-scores", Path("x").resolve())[2]
    assert json.loads(Path(file).read_text()) == rows and not Path("x").exists()
