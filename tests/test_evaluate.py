"""evaluate.py: which references a prediction meets, what it refuses, and the files that show its work."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evaluate
from decap.cli import ROOT, InputError
from decap.files import pairing
from decap.files.records import Record

SHARED = ROOT.parent / "shared" / "data"
CAPTIONS = ["a brown dog runs fast", "two cats sleep on chairs", "the red bus has stopped"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def test_a_models_own_tokens_count_as_words_and_are_named(command):
    truth = results("truth.json", [1, 2, 3])
    marked = results("marked.json", [1, 2, 3], [f"<start> {caption} <end>" for caption in CAPTIONS])
    out, err, _ = command("evaluate.py", "--json", "--predictions", marked, "--references", truth)
    assert json.loads(out)["Bleu_1"] == pytest.approx(100 * 5 / 7) and "<end> <start>" in "".join(err)


def test_scoring_a_file_does_not_wait_for_torch():
    code = "import sys; from decap.commands.evaluate import main; main(); assert 'torch' not in sys.modules"
    file = Path(results("x.json", [1, 2, 3])).resolve()
    subprocess.run([sys.executable, "-c", code, "--predictions", file, "--references", file], cwd=ROOT, check=True)


# Finding the references


def matched(predictions, references):
    paired = pairing.pair(predictions, references)
    return [item.prediction for item in paired], [item.references for item in paired]


def test_predictions_find_their_references_or_the_cause_is_named(capsys):
    references = [Record(42, "a"), Record(42, "b"), Record(7, "c"), Record(8, "d")]
    found = matched([Record("COCO_val2014_000000000042.jpg", "x"), Record("7", "y")], references)
    assert found == (["x", "y"], [["a", "b"], ["c"]]) and re.search("2 items.* 3 ", capsys.readouterr().err)
    rows = [Record(1, "a", sample_id=1), Record(1, "b", sample_id=2)]
    assert matched(rows[::-1], rows) == (["b", "a"], [["b"], ["a"]])
    for said, cause in ([9, 7], "no references for photo 9"), ([7, "7"], "two predictions"), ([7], "two or more"):
        with pytest.raises(InputError, match=cause):
            evaluate.score(*matched([Record(i, "x") for i in said], references))


def test_a_path_matches_one_that_is_its_end_and_no_other_folders():
    references = [Record("kids/7.jpg", "kid"), Record("dogs/7.jpg", "dog"), Record("val/a.jpg", "a")]
    references.append(Record("b.jpg", "b"))
    said = [Record(name, "x") for name in ("C:\\set\\dogs\\7.jpg", "kids/7.jpg", "a.jpg", "photos/b.jpg")]
    assert matched(said, references)[1] == [["dog"], ["kid"], ["a"], ["b"]]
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
    assert re.search("said.json.*truth.json.*no references.* 9", status)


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


def test_photos_whose_names_end_in_long_numbers_are_told_apart(scores):
    file = results("x.json", ["20240101_1200000001.jpg", "20240101_1200000002.jpg"])
    assert scores("--predictions", file, "--references", file)["CIDEr"] == pytest.approx(1000)


def test_predictions_are_scored_against_a_data_sets_split(scores, command):
    images = []
    for i, split in enumerate(["test", "test", "val"]):
        images.append(dict(filename=f"{i}.jpg", split=split, sentences=[dict(raw=CAPTIONS[i])]))
    write("dataset_flickr30k.json", dict(images=images))
    flags = "--predictions", results("said.json", [0, 1]), "--dataset"
    assert scores(*flags, "flickr30k", "--data-dir", ".")["CIDEr"] == pytest.approx(1000)
    assert scores(*flags, "dataset_flickr30k.json")["CIDEr"] == pytest.approx(1000)
    assert "no references" in command("evaluate.py", *flags, "flickr30k", "--data-dir", ".", "--split", "val")[2]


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
def test_a_script_without_spaces_gets_a_message(command, captions):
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


def test_a_few_captions_without_spaces_are_a_warning(command):
    file = results("x.json", [1, 2, 3], [*CAPTIONS[:2], "两只猫在睡觉。"])
    out, err, status = command("evaluate.py", "--predictions", file, "--references", file)
    assert "CIDEr" in out and "1 of 3" in err and status == 0


# Showing the work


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
