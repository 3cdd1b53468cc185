"""Statements about DECap: the method first, then scoring, input, the commands and runs. Run with `make test`."""

import csv
import errno
import functools
import http.server
import json
import os
import random
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
import zipfile
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cli
import data
import evaluate
import sample
import train
import vision
from batches import Batches, padded
from cli import BUNDLED, ROOT, InputError
from model import load_checkpoint, save_checkpoint
from noise import DELETE, INSERT, REPLACE, Edit, apply, noise, noising_edits, random_words, ratio, spell, targets
from records import Record, find_photos, read
from settings import PAPER, SIZES, Settings
from text import MAX_WORDS, PAD, START, retype, words

SHARED = ROOT.parent / "shared" / "data"
PHOTO = ROOT / "assets" / "example.jpg"
X0 = "a brown dog runs after a red ball on grass".split()
DRAW = random_words([["x", "y", "z"]], plausible=False)
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the benchmark files are not beside this checkout")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a script in this process, and gives (standard output, standard error, exit status or message)."""

    def run(script, *args):
        monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
        capsys.readouterr()
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        except SystemExit as stop:
            return *capsys.readouterr(), stop.code
        return *capsys.readouterr(), 0

    return run


def fit(*args):
    train.train(train.arguments([*map(str, args), "--device", "cpu"]))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A folder with a model trained on `shapes`, best.pt, and the pictures in shapes/."""
    folder = tmp_path_factory.mktemp("shapes")
    fit("--dataset", "shapes", "--epochs", 10, "--out-dir", folder, "--cache-dir", folder)
    return folder


@pytest.fixture(scope="session")
def unseen(shapes):
    """The shapes model, the test pictures' records, and their features."""
    captioner = sample.load(shapes / "best.pt", "cpu")
    rows = [row for row in data.shapes(shapes / "shapes") if row.split == "test"]
    return captioner.model, rows, sample.features_of(rows, shapes / "shapes", captioner.backbone, shapes)


@pytest.fixture
def ask(command, shapes):
    return functools.partial(command, "sample.py", "--checkpoint", shapes / "best.pt")


@pytest.fixture
def own(shapes, unseen, tmp_path):
    """train.py's flags for a small caption file of one's own."""
    lines = [f"{row.image_id},{row.caption}" for row in unseen[1][:60]]
    (tmp_path / "own.csv").write_text("\n".join(["image,caption", *lines]))
    flags = ["--dataset", tmp_path / "own.csv", "--images", shapes / "shapes", "--cache-dir", tmp_path / "cache"]
    return [*flags, *"--backbone pixels --size tiny --batch-size 8 --epochs 4".split()]


@pytest.fixture(scope="session")
def bundled():
    return sample.load(device="cpu")


def replayed(result):
    return functools.reduce(apply, result.edits, result.start)


def same_weights(a, b):
    a, b = (load_checkpoint(path)[0].state_dict() for path in (a, b))
    return all(torch.equal(a[name], b[name]) for name in a)


# Noise


def test_each_edit_acts_on_the_caption_as_the_step_found_it():
    edits = [Edit(INSERT, 0, "one"), Edit(DELETE, 1), Edit(REPLACE, 2, "dog"), Edit(INSERT, 3, "fast")]
    assert apply(["a", "cat", "runs"], edits) == ["one", "dog", "runs", "fast"]


@pytest.mark.parametrize("shares", [(0.8, 0.1, 0.1), (1, 1, 1), (1, 0, 0), (0.5, 0.3, 0.2)])
def test_noising_frequencies_match_alpha_beta_and_gamma(shares):
    s, rng = Settings(alpha=shares[0], beta=shares[1], gamma=shares[2]), random.Random(0)
    seen = Counter(e.op for _ in range(5000) for e in noising_edits(list(range(10)), X0, 6, s, DRAW, rng))
    expected = [share / sum(shares) for share in shares]
    assert [seen[op] / seen.total() for op in (REPLACE, DELETE, INSERT)] == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("length", [4, 10, 30])
def test_noise_rises_evenly_from_one_word_to_all(length):
    rng = random.Random(0)
    for t, expected in (1, 1), (4, 1 + (length - 1) / 3), (10, length):
        kept = [sum(isinstance(w, int) for w in noise(["w"] * length, t, Settings(), DRAW, rng)) for _ in range(1000)]
        assert length - np.mean(kept) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("T", [1, 6, 10, 15])
def test_every_word_is_random_at_T(T):
    rng = random.Random(T)
    for length in range(1, 40):
        assert set(noise(["w"] * length, T, Settings(T=T, alpha=1, beta=1, gamma=1), DRAW, rng)) <= set("xyz")


def test_a_random_word_is_never_noised_again():
    rng = random.Random(0)
    edits = [
        e for t in range(1, 11) for _ in range(50) for e in noising_edits([0, "x", 2], X0, t, Settings(), DRAW, rng)
    ]
    assert {edit.at for edit in edits} == {1, 3}


def test_replaying_the_targets_reaches_the_clean_caption():
    rng = random.Random(0)
    for _ in range(2000):
        x0 = rng.choices("abx", k=rng.randint(1, 20))
        x = noise(x0, rng.randint(0, 10), Settings(alpha=rng.uniform(0.01, 1), beta=0.3, gamma=0.3), DRAW, rng)
        for _ in range(len(x0) + 1):
            edits = targets(x, len(x0))
            assert len({e.at for e in edits}) == len(edits) and all(e.at or e.op == INSERT for e in edits)
            x = apply(x, edits)
        assert spell(x, x0) == x0 and not targets(x, len(x0))


def test_a_gap_at_the_front_is_an_insert_on_start_and_a_gap_of_two_takes_two_steps():
    assert targets([2], 3) == [Edit(INSERT, 0, 0)]
    assert targets([0, "x", 3, "y"], 4) == [Edit(REPLACE, 2, 1), Edit(DELETE, 4)]


def test_plausible_words_suit_their_neighbours():
    draw, rng = random_words([["a", "red", "ball"], ["on", "wet", "sand"]], plausible=True), random.Random(0)
    assert Counter(draw("a", "ball", rng) for _ in range(200))["red"] > 140


def test_the_ratio_is_equation_8():
    def ldist(a, b):
        if not a or not b:
            return len(a + b)
        return min(ldist(a[1:], b) + 1, ldist(a, b[1:]) + 1, ldist(a[1:], b[1:]) + 2 * (a[0] != b[0]))

    rng = random.Random(0)
    for _ in range(200):
        a, b = rng.choices("abc", k=rng.randint(1, 6)), rng.choices("abc", k=rng.randint(0, 6))
        assert ratio(a, b) == pytest.approx(1 - ldist(a, b) / len(a + b))


# The model and the sampler


def test_padding_and_batch_neighbours_change_no_hidden_state(unseen):
    model, features = unseen[0], torch.randn(2, *unseen[0].backbone["shape"])
    ids, one = padded([[START, 5, 6], [START, 7, 8, 9, 10, 11]], PAD), torch.ones(2, dtype=torch.long)
    together = model.encode(model.see(features), ids, one)
    alone = model.encode(model.see(features[:1]), ids[:1, :3], one[:1])
    assert torch.allclose(together[0, :3], alone[0], atol=1e-4)


@pytest.mark.parametrize("steps", [None, 4])
def test_a_caption_does_not_depend_on_the_rows_beside_it(unseen, steps):
    model, rows, tokens = unseen
    rows = [replace(row, given=other.caption * (i % 3 > 0)) for i, (row, other) in enumerate(zip(rows, rows[1:21]))]
    alone = [sample.run(model, [row], tokens, steps)[0].caption for row in rows]
    assert [result.caption for result in sample.run(model, rows, tokens, steps)] == alone


def share_right(results, rows):
    return np.mean([result.caption == row.caption for result, row in zip(results, rows, strict=True)])


def test_the_model_names_what_is_in_an_unseen_picture_and_fails_when_pictures_are_shuffled(unseen):
    model, rows, tokens = unseen
    blank = [Record(row.image_id) for row in rows]
    assert share_right(sample.run(model, blank, tokens), rows) > 0.8
    assert share_right(sample.run(model, blank[1:] + blank[:1], tokens), rows) < 0.1


def test_a_careful_edit_corrects_a_wrong_colour_and_leaves_a_right_caption(unseen):
    model, rows, tokens = unseen
    colours = [row.caption.split()[1] for row in rows]
    wrong = [r.caption.replace(c, data.COLOURS[data.COLOURS.index(c) - 1], 1) for r, c in zip(rows, colours)]
    fixed = sample.run(model, [replace(row, given=text) for row, text in zip(rows, wrong)], tokens)
    kept = sample.run(model, [replace(row, given=row.caption) for row in rows], tokens)
    assert share_right(fixed, rows) > 0.8 and share_right(kept, rows) > 0.9
    assert np.median([r.suspicion for r in fixed]) > np.quantile([r.suspicion for r in kept], 0.9)
    timid = sample.run(model, [replace(row, given=text) for row, text in zip(rows, wrong)], tokens, caution=1)
    assert [result.caption for result in timid] == wrong


@pytest.mark.parametrize("steps", [1, 3, 10, 14])
@pytest.mark.parametrize("recipe", [{}, PAPER])
def test_every_trace_replays_to_its_caption(unseen, monkeypatch, steps, recipe):
    model, rows, tokens = unseen
    monkeypatch.setattr(model, "settings", replace(model.settings, **recipe))
    rows = [replace(row, given=row.caption.replace(" a ", " ") * (i % 2)) for i, row in enumerate(rows[:60])]
    results = sample.run(model, rows, tokens, steps)
    for result in results:
        assert replayed(result) == result.caption.split() and len(result.edits) <= steps
        assert all(len({edit.at for edit in edits}) == len(edits) for edits in result.edits)


def test_all_three_edits_occur_in_real_use(bundled):
    result = bundled(PHOTO, "A dog is with a a camera on a bench in the.", steps=3)
    assert {edit.op for edits in result.edits for edit in edits} == {REPLACE, DELETE, INSERT}
    assert replayed(result) == words(result.caption)


@pytest.mark.parametrize("given", ["", "a red circle above a blue square"])
def test_control_words_stay_in_order_even_if_unknown(unseen, given, capsys):
    model, rows, tokens = unseen
    for result in sample.run(
        model, [Record(r.image_id, given=given, control=("Zebra", "7:red")) for r in rows[:20]], tokens
    ):
        assert re.search(r"Zebra\b.* red\b", result.caption) and (given or result.start[6] == "red")
        assert replayed(result) == words(result.caption)


def test_editing_in_steps_leaves_the_words_that_were_not_doubted(bundled):
    for steps in 1, 2, 6:
        caption = bundled(PHOTO, "a man in a black coat swims holding a camera", steps=steps).caption
        assert caption == "a man in a black coat is holding a camera"


def test_a_word_typed_twice_is_mended_unless_it_is_unknown(bundled):
    assert bundled(PHOTO, "A man holding the the camera.").caption == "A man holding the camera."
    assert bundled(PHOTO, "A man holding a camera camera.", steps=6).caption.count("camera") == 1
    assert bundled(PHOTO, "A man holding a camera in Bora Bora.").edits == []


def test_the_bundled_model_describes_and_corrects_a_real_photo(bundled):
    assert "man" in bundled(PHOTO).caption.split()
    assert bundled(PHOTO, "A dog is holding a camera.").caption == "A man is holding a camera."
    assert bundled(PHOTO, "A man is holding a camera.").edits == []
    assert not bundled(PHOTO, control=["camera", "while"]).caption.endswith("while")
    assert BUNDLED.stat().st_size < 25e6


# Scoring


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coco_ee", [50.02, 37.09, 27.69, 19.55, 48.25, 129.86]),
        ("flickr30k_ee", [34.67, 24, 16.84, 10.94, 36.94, 91.32]),
    ],
)
def test_copying_scores_the_papers_ref_caps_row(command, name, expected):
    out, _, _ = command("evaluate.py", "--dataset", name, "--data-dir", SHARED / name, "--task", "copy", "--json")
    assert list(json.loads(out).values()) == pytest.approx(expected, abs=0.01)


@pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap's tokenizer needs Java")
def test_raw_captions_score_as_in_pycocoevalcap():
    pytest.importorskip("pycocoevalcap")
    from experiments.bench import reference_scores

    rng = random.Random(0)
    pool = (
        """A the Dog's dogs' can't cannot isn't (red) [big] T-shirt, "runs" 3.5 $5 black/white U.S. on; & café grass!"""
    )
    truths = [
        [" ".join(rng.choices(pool.split(), k=rng.randint(3, 12))) + " now." for _ in range(i % 5 + 1)]
        for i in range(200)
    ]
    said = [" ".join(many[0].split()[1:] + rng.choices(pool.split(), k=rng.randint(0, 2))) for many in truths[:-1]] + [
        ""
    ]
    assert list(evaluate.score(said, truths).values()) == pytest.approx(reference_scores(said, truths), abs=1e-4)


def test_predictions_find_their_references_or_the_cause_is_named(capsys):
    references = [Record(42, "a"), Record(42, "b"), Record(7, "c"), Record(8, "d")]
    found = evaluate.match([Record("COCO_val2014_000000000042.jpg", "x"), Record("7", "y")], references)
    assert found == (["x", "y"], [["a", "b"], ["c"]]) and re.search("2 items.* 3 ", capsys.readouterr().err)
    assert evaluate.match([Record("photos/a.jpg", "x")], [Record("a.jpg", "y")]) == (["x"], [["y"]])
    rows = [Record(1, "a", sample_id=1), Record(1, "b", sample_id=2)]
    assert evaluate.match(rows[::-1], rows) == (["b", "a"], [["b"], ["a"]])
    for said, cause in ([9, 7], "no references for photo 9"), ([7, "7"], "two predictions"), ([7], "two or more"):
        with pytest.raises(InputError, match=cause):
            evaluate.score(*evaluate.match([Record(i, "x") for i in said], references))


# Photos


def test_a_photo_opens_upright(tmp_path):
    image, exif = Image.effect_noise((6, 4), 50).convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "x.png", exif=exif)
    assert vision.open_photo(tmp_path / "x.png").tobytes() == image.tobytes()


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "é x.PNG"), ("P", "x.gif"), ("CMYK", "x.tiff"), ("I;16", "x.png"), ("RGB", "x.webp"), ("RGB", "x.bmp")],
)
def test_any_kind_of_photo_gives_the_pixels_of_its_plain_copy(tmp_path, mode, name):
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / name, lossless=True)
    assert (np.asarray(vision.open_photo(tmp_path / name)) == grey[..., None]).all()


def test_transparency_is_white(tmp_path):
    Image.new("RGBA", (1, 1), (255, 0, 0, 0)).save(tmp_path / "x.png")
    assert vision.open_photo(tmp_path / "x.png").getpixel((0, 0)) == (255, 255, 255)


def test_broken_photos_are_named_and_the_others_still_captioned(ask, tmp_path):
    for name, size in dict(dot=(1, 1), wide=(2000, 100), big=(8000, 6000), vast=(12000, 11000)).items():
        Image.new("1", size).save(tmp_path / f"{name}.png")
    bad = {"cut.jpg": PHOTO.read_bytes()[:3000], "empty.jpg": b"", "text.jpg": b"hello", "phone.HEIC": b"ftypheic"}
    for name, content in (bad | dict.fromkeys([".DS_Store", "._x.jpg", "Thumbs.db", "notes.txt"], b"x")).items():
        (tmp_path / name).write_bytes(content)
    out, err, status = ask("--image", tmp_path)
    assert [Path(line.split("\t")[0]).stem for line in out.splitlines()] == ["big", "dot", "wide"] and status
    assert all(name in err for name in [*bad, "vast.png", "megapixels", "truncated"]) and "_x" not in err


# Typed captions


def test_kept_words_keep_their_spelling():
    steps = [[Edit(REPLACE, 1, "the"), Edit(REPLACE, 2, "cat"), Edit(DELETE, 5), Edit(INSERT, 6, "today")]]
    assert retype("“A Dog, RUNNING on the Grass.”", steps) == "“The cat, RUNNING on Grass today.”"
    assert retype("a dog", [[Edit(DELETE, 2)], [Edit(INSERT, 0, "just")]]) == "just a"
    assert words("A Dog’s  T-shirt,\nCafe\u0301 3.5") == ["a", "dog's", "t-shirt", "café", "3.5"]


def test_a_typed_caption_gets_the_edits_of_its_clean_form(unseen):
    model, rows, tokens = unseen
    for row in rows[:10]:
        typed = "“" + row.caption.title().replace(" ", ",  ", 1).replace(" The ", "\nThe ") + ".”"
        clean, messy = sample.run(model, [replace(row, given=text) for text in (row.caption, typed)], tokens)
        assert words(messy.caption) == clean.caption.split()
        assert (messy.caption == typed) == (clean.caption == row.caption)


def test_a_careful_edit_spares_unknown_words_and_names_them(ask):
    out, err, _ = ask("--image", PHOTO, "--caption", "a Zoë 狗 cirlce above a red square", "--caution", 0.01)
    assert re.search("Zoë.*狗.*cirlce", out) and "zoë, 狗, cirlce" in err and "<" not in out


def test_an_empty_caption_is_written_and_a_long_one_refused(ask):
    assert ask("--image", PHOTO, "--caption", " ...")[0] == ask("--image", PHOTO)[0] != ""
    out, err, status = ask("--image", PHOTO, "--caption", "red " * (MAX_WORDS + 1))
    assert not out and str(MAX_WORDS) in err and status


def test_users_text_stays_text(ask, tmp_path):
    shutil.copy(PHOTO, photo := tmp_path / "<b>\x1b[2J.jpg")
    flags = "--caption", "<script>a & b\x1b[31m</script>", "--trace", "--html", tmp_path / "x.html"
    out, err, _ = ask("--image", photo, PHOTO, *flags)
    page = (tmp_path / "x.html").read_text("utf-8")
    assert "\x1b" not in out + err + page and "<script" not in page and "&lt;script&gt;" in page and "&lt;b&gt;" in page


# Caption files

PAIRS = [("1.jpg", "A café, at night"), ("2.jpg", '"Stop" says a sign')]
FILES = {
    "annotations.json": json.dumps(
        dict(
            images=[dict(id=i + 5, file_name=name) for i, (name, _) in enumerate(PAIRS)],
            annotations=[dict(image_id=i + 5, caption=text) for i, (_, text) in enumerate(PAIRS)],
        )
    ),
    "results.json": json.dumps([dict(image_id=name, caption=text) for name, text in PAIRS], indent=1),
    "karpathy.json": json.dumps(
        dict(images=[dict(filename=n, split="restval", sentences=[dict(raw=t)]) for n, t in PAIRS])
    ),
    "ee.json": json.dumps([{"image_id": name, "Ref-Cap": "x", "GT-Cap": text} for name, text in PAIRS]),
    "metadata.jsonl": "\n".join(json.dumps(dict(file_name=name, text=text)) for name, text in PAIRS),
    "token.txt": '1.jpg#0\tA café, at night\n2.jpg#0\t"Stop" says a sign\n',
    "quoted.csv": 'file_name,text\n1.jpg,"A café, at night"\n2.jpg,"""Stop"" says a sign"\n',
    "unquoted.csv": 'image,caption,by\n1.jpg,A café, at night,me\n2.jpg,"Stop" says a sign,me\n',
    "titled.csv": 'Photos;;\n\nNo;Caption ;File Name\n1;A café, at night;1.jpg\n;;\n2;"""Stop"" says a sign";2.jpg\n',
    "bars.csv": 'image_name| comment_number| comment\n1.jpg| 0| A café, at night\n2.jpg| 4   "Stop" says a sign\n',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_every_layout_gives_the_same_records(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    assert [(record.image_id, record.caption) for record in read(tmp_path / name)] == PAIRS


def test_an_id_written_as_a_float_is_the_same_photo(tmp_path):
    (tmp_path / "x.json").write_text('[{"image_id": 42.0, "caption": "a dog"}]')
    assert evaluate.match(read(tmp_path / "x.json"), [Record(42, "a cat")]) == (["a dog"], [["a cat"]])


def test_a_folder_with_a_text_file_for_each_photo(tmp_path):
    for name, text in PAIRS:
        (tmp_path / name).touch()
        (tmp_path / name).with_suffix(".txt").write_text(text + "\n", "utf-8")
    assert [(record.image_id, record.caption) for record in read(tmp_path)] == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[{",
        "[1]",
        '{"images": [1]}',
        "a,b\n1,2",
        "image,Titel\n1.jpg,ein Hund",
        'image,caption\n1.jpg,"open\n2.jpg,b\n',
    ],
)
def test_a_broken_caption_file_is_named(tmp_path, content):
    (tmp_path / "bad.txt").write_text(content)
    with pytest.raises(InputError, match="bad.txt: "):
        read(tmp_path / "bad.txt")


def test_an_id_finds_its_photo_and_an_ambiguous_one_is_refused(tmp_path):
    for name in "val2017/000000000042.jpg", "77_693b08cb0e.jpg", "cats/x.jpg", "dogs2/x.jpg":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    found = find_photos(
        [Record(i) for i in (42, "42", "COCO_val2014_000000000042.jpg", 77, "cats\\x.JPG", 9)], tmp_path
    )
    assert [path.read_text()[:4] for path in found.values()] == ["val2", "val2", "val2", "77_6", "cats"]
    with pytest.raises(InputError, match="could be"):
        find_photos([Record("x.jpg")], tmp_path)


def test_a_file_without_splits_is_split_by_photo_whatever_its_order():
    records = [Record(f"{i}.jpg", str(j)) for i in range(50) for j in range(3 + i % 5)]
    splits = {(r.image_id, r.split) for r in data.split_by_photo(records)}
    assert Counter(split for _, split in splits) == dict(train=45, val=5)
    assert splits == {(r.image_id, r.split) for r in data.split_by_photo(records[::-1])}


def test_a_few_missing_photos_are_skipped_and_most_missing_is_an_error(own, tmp_path, capsys):
    with own[1].open("a") as file:
        file.write("\ngone.png,a red circle\n4300.png,.")
    fit(*own, "--out-dir", tmp_path / "out", "--max-steps", 1)
    assert re.search(r"(?s)1 of 62 photos.*gone\.png.*left out 1 captions", capsys.readouterr().err)
    with pytest.raises(InputError, match="nowhere"):
        fit(*own, "--out-dir", tmp_path / "other", "--images", tmp_path / "nowhere")


# The commands


def test_a_spreadsheet_comes_back_corrected_with_a_page_to_review(ask, shapes, unseen, tmp_path):
    model, records, tokens = unseen
    records = [replace(r, given=r.caption.replace("green", "red", 1)) for r in records]
    good = [r for r, result in zip(records, sample.run(model, records, tokens)) if result.caption == r.caption]
    right, other = (next(r for r in good if (r.given == r.caption) == same) for same in (True, False))
    wrong = other.given
    rows = [(right.image_id, "=" + right.caption), ("gone.png", "a dog"), (other.image_id, wrong)]
    (tmp_path / "in.csv").write_text("Photo;Caption\n" + "\n".join(map(";".join, rows)))
    flags = "--input", tmp_path / "in.csv", "--images", shapes / "shapes"
    _, err, status = ask(*flags, "--output", tmp_path / "out.csv", "--html", tmp_path / "out.html")
    sheet = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["caption"], row["status"]) for row in sheet] == [
        ("'=" + right.caption, "kept"), ("a dog", "failed"), (other.caption, "changed"),
    ]  # fmt: skip
    page = (tmp_path / "out.html").read_text("utf-8")
    assert page.index(other.image_id + " ") < page.index(right.image_id + " ") and "gone.png" in err and status
    (tmp_path / "in.csv").write_text(f"image,caption\n{right.image_id},{right.caption}\n{other.image_id},{wrong} a a")
    ask(*flags, "--steps", 6, "--html", tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text("utf-8")
    assert page.index(other.image_id + "<") < page.index(right.image_id + "<")
    assert "in.csv" in ask(*flags, "--output", tmp_path / "in.csv")[2] and wrong in (tmp_path / "in.csv").read_text()


def test_the_json_trace_replays(ask):
    line = json.loads(ask("--image", PHOTO, "--json", "--steps", 10)[0])
    steps = [[Edit(**edit) for edit in edits] for edits in line["edits"]]
    assert functools.reduce(apply, steps, line["start"]) == line["caption"].split() != line["start"]
    assert all(0 < edit.confidence <= 1 for edits in steps for edit in edits)


@pytest.mark.parametrize("flag", ["--image", "--checkpoint", "--input"])
@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04 broken"])
def test_a_missing_or_broken_file_gives_one_line_that_names_it(ask, tmp_path, flag, content):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    out, err, status = ask(*["--image", PHOTO] * (flag == "--checkpoint"), flag, tmp_path / "bad")
    [line] = (err + (status if isinstance(status, str) else "")).splitlines()
    assert str(tmp_path / "bad") in line and status and not out


def test_missing_data_names_the_command_that_gets_it(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search("COCO_EE_train.json.*python data.py coco_ee", command("train.py", "--dataset", "coco_ee")[2])


def test_coco_ee_goes_from_download_to_scores_with_local_clip_weights(command, shapes, unseen, tmp_path, monkeypatch):
    import open_clip

    (site := tmp_path / "site").mkdir()
    rows = [
        {"image_id": i // 2, "Ref-Cap": "a dog", "GT-Cap": r.caption, "sample_id": i}
        for i, r in enumerate(unseen[1][:12])
    ]
    for split in data.SPLITS:
        (site / f"COCO_EE_{split}.json").write_text(json.dumps(rows))
    with zipfile.ZipFile(site / "val2014.zip", "w") as archive:
        for i in range(6):
            archive.write(shapes / "shapes" / f"{i}.png", f"val2014/COCO_val2014_{i:012}.jpg")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{file.name}" for file in site.iterdir()]
        monkeypatch.setitem(data.SETS, "coco_ee", (data.SETS["coco_ee"][0], urls))
        monkeypatch.setattr(sys, "argv", ["data.py", "coco_ee"])
        data.main()
        with pytest.raises(InputError, match="404"):
            data.download(urls[0] + ".gone", tmp_path)
        server.shutdown()
    data.main()  # all is there, so it needs no server

    towers = dict(
        vision_cfg=dict(image_size=32, layers=1, width=64, patch_size=16), text_cfg=dict(width=8, heads=1, layers=1)
    )
    (tmp_path / "ViT-test.json").write_text(json.dumps(dict(embed_dim=8, **towers)))
    open_clip.add_model_config(tmp_path / "ViT-test.json")
    for name in "clip.pt", "other.pt":
        torch.save(open_clip.create_model("ViT-test").state_dict(), name)
    clip = "--backbone ViT-test --backbone-weights clip.pt".split()
    fit(*"--dataset coco_ee --size tiny --recipe paper --epochs 2".split(), *clip)
    flags = "--input data/coco_ee/COCO_EE_test.json --images data/coco_ee --checkpoint out/best.pt --steps 6".split()
    assert command("sample.py", *flags, "--output", "out.json")[2] == 0
    assert [row["sample_id"] for row in json.loads(Path("out.json").read_text())] == list(range(12))
    live = command("evaluate.py", "--predictions", "out.json", "--references", flags[1], "--json")[0]
    assert "CIDEr" in live and live == command("evaluate.py", "--dataset", "coco_ee", *flags[4:], "--json")[0]
    assert "not this model's backbone" in command("sample.py", *flags, "--backbone-weights", "other.pt")[2]
    Path("clip.pt").unlink()
    assert "--backbone-weights" in command("sample.py", *flags)[2]


def test_a_timm_backbone_loads_from_a_local_file(tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    assert vision.Backbone("test_resnet", 2, str(tmp_path / "weights.pt")).spec["shape"] == [5, 96]


def test_the_readme_commands_and_example_run(command, shapes, tmp_path, monkeypatch):
    """Each `python` line of its sh blocks, but for those that need a data set from elsewhere. Training is cut short."""
    readme = (ROOT / "README.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    Path("assets").symlink_to(ROOT / "assets")
    shutil.copytree(shapes / "shapes", "cache/shapes")
    Path("photos").mkdir()
    Path("captions.csv").write_text("image,caption\n" + "".join(f"{i}.jpg,a man with a tripod\n" for i in range(4)))
    for i in range(4):
        shutil.copy(PHOTO, f"photos/{i}.jpg")
    lines = [
        line
        for line in re.findall(r"(?m)^python (\w+\.py .*)", readme)
        if not re.search("--dataset (coco|flickr)|data.py", line)
    ]
    assert len(lines) >= 8
    for line in lines:
        assert command(*shlex.split(line, comments=True), *["--max-steps", 2] * line.startswith("train"))[2] == 0, line
    exec(re.search(r"(?s)```python\n(.*?)```", readme)[1], {})


# Runs


def test_a_killed_run_resumes_to_the_same_weights(own, tmp_path):
    own += ["--epochs", 12]
    fit(*own, "--out-dir", tmp_path / "whole")
    script = "import train; train.SAVE_EVERY = 0; train.train(train.arguments())"  # so that kills land inside saves too
    last, steps = tmp_path / "broken" / "last.pt", [0]
    for wait in 0.0, 0.23:
        flags = [*map(str, own), "--device", "cpu", "--resume", "--out-dir", last.parent]
        with subprocess.Popen([sys.executable, "-c", script, *flags], cwd=ROOT, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (last.exists() and load_checkpoint(last)[1]["step"] > steps[-1]):
                time.sleep(0.05)
            time.sleep(wait)
            process.kill()
        steps.append(load_checkpoint(last)[1]["step"])
    assert 0 < steps[1] < 12 * 7
    fit(*own, "--out-dir", last.parent, "--resume")
    assert all(same_weights(tmp_path / "whole" / name, last.parent / name) for name in ("last.pt", "best.pt"))
    assert (tmp_path / "whole" / "log.csv").read_text() == (last.parent / "log.csv").read_text()


@pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes)")
def test_batches_resume_from_any_step_and_are_the_same_from_workers(unseen):
    model, rows, tokens = unseen
    make = functools.partial(
        Batches, [r.caption.split() for r in rows], [*tokens.values()], model.vocabulary, Settings(batch_size=6)
    )
    whole = [parts[0][1].tolist() for parts in islice(make(), 80)]
    for first in 5, 16, 21, 34, 51:
        assert [parts[0][1].tolist() for parts in islice(make(first), 80 - first)] == whole[first:]
    assert [parts[0][1].tolist() for parts in islice(make(5).loader(cuda=True), 75)] == whole[5:]


def test_an_earlier_run_is_never_overwritten_or_resumed_differently(own, tmp_path):
    fit(*own, "--out-dir", tmp_path, "--max-steps", 1)
    for flags, cause in (
        ([], "--resume"),
        (["--resume", "--lr", 1], "lr"),
        (["--resume", "--recipe", "paper"], "changed"),
    ):
        with pytest.raises(InputError, match=cause):
            fit(*own, "--out-dir", tmp_path, *flags)
    own[1].write_text(own[1].read_text().replace("red", "pink"))
    with pytest.raises(InputError, match="other captions"):
        fit(*own, "--out-dir", tmp_path, "--resume")


def test_a_full_disk_or_a_loss_that_is_not_finite_leaves_the_good_checkpoint(own, tmp_path, monkeypatch):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(*own, "--out-dir", tmp_path, "--max-steps", 2)
    before, step = (tmp_path / "last.pt").read_bytes(), train.Trainer.step
    for owner, name, fault, cause in [
        (Path, "write_bytes", full, "No space"),
        (train.Trainer, "step", lambda self, parts, lr: step(self, parts, 1e30), "not finite"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(InputError, match=cause):
            patch.setattr(owner, name, fault)
            fit(*own, "--out-dir", tmp_path, "--resume")
        assert (tmp_path / "last.pt").read_bytes() == before and not list(tmp_path.glob("*.part"))


def test_two_processes_and_accumulation_give_one_process_gradient(own, tmp_path):
    """After one step, Adam's first moment is the gradient, scaled."""
    own += ["--max-steps", 1, "--dropout", 0, "--batch-size", 9, "--device", "cpu"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    flags = ["--master-port", port, "train.py", *own, "--accumulate", 2, "--out-dir", tmp_path / "two"]
    subprocess.run([*map(str, launch + flags)], cwd=ROOT, check=True, timeout=200)
    fit(*own, "--out-dir", tmp_path / "one")
    one, two = (load_checkpoint(tmp_path / name / "last.pt")[1]["optimizer"]["state"] for name in ("one", "two"))
    assert all(torch.allclose(one[i]["exp_avg"], two[i]["exp_avg"], atol=1e-6) for i in one)
    assert one[0]["exp_avg"].abs().max() > 1e-4


def test_fine_tuning_keeps_the_old_words_and_takes_new_ones(own, shapes, tmp_path):
    own[1].write_text(own[1].read_text().replace("circle", "disc"))
    fit(*own, "--init", shapes / "best.pt", "--out-dir", tmp_path, "--lr", 0, "--max-steps", 1)
    old, new = (load_checkpoint(folder / "best.pt")[0] for folder in (shapes, tmp_path))
    assert new.vocabulary.words == [*old.vocabulary.words, "disc"]
    assert torch.equal(new.language_fc.weight[:-1], old.language_fc.weight)


def test_a_run_that_must_wait_for_the_cache_says_so(tmp_path, monkeypatch):
    backbone = vision.Backbone("pixels", 0)
    vision.cached(backbone, [PHOTO], tmp_path)
    (other := vision.FileLock(next(tmp_path.glob("*.features")).with_suffix(".features.lock"))).acquire()
    monkeypatch.setattr(vision, "warn", lambda message: other.release())
    assert PHOTO in vision.cached(backbone, [PHOTO], tmp_path) and not other.is_locked


def test_the_cache_resumes_and_is_never_stale(tmp_path, monkeypatch):
    paths, backbone = [tmp_path / f"{i}.bmp" for i in range(3)], vision.Backbone("pixels", 0)
    for path in paths:
        Image.effect_noise((8, 8), 50).save(path)
    vision.cached(backbone, paths, tmp_path)
    [file] = tmp_path.glob("*.features")
    os.truncate(file, file.stat().st_size - 100)  # killed in the last row
    stat = paths[0].stat()
    Image.effect_noise((8, 8), 50).save(paths[0])
    os.utime(paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))  # another photo, of the same size and date
    for each in backbone, vision.Backbone("pixels", 1):
        tokens = vision.cached(each, paths, tmp_path)
        assert all((tokens[path] == live.numpy()).all() for path, live in each.features(paths))
    assert file.stat().st_size == 4 * (5 * 768 * 2 + 64)  # the middle photo was not done again
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), dict(free=10)))
    with pytest.raises(InputError, match="no room"):
        vision.cached(backbone, paths, tmp_path / "elsewhere")


def test_an_interrupted_batch_keeps_what_it_had_finished(shapes, tmp_path, monkeypatch):
    run, calls = sample.run, []

    def interrupted(*args):
        calls.append(args)
        if len(calls) > 1:
            assert len(json.loads((tmp_path / "out.json").read_text())) == sample.BATCH  # already on the disk
            raise KeyboardInterrupt
        return run(*args)

    monkeypatch.setattr(sample, "run", interrupted)
    flags = ["--image", shapes / "shapes", "--checkpoint", shapes / "best.pt", "--output", tmp_path / "out.json"]
    monkeypatch.setattr(sys, "argv", ["sample.py", *map(str, flags)])
    with pytest.raises(SystemExit, match="130"):
        cli.run(sample.main)
    assert len(json.loads((tmp_path / "out.json").read_text())) == sample.BATCH


def test_a_checkpoint_describes_itself_and_a_newer_format_is_refused(unseen, tmp_path):
    save_checkpoint(tmp_path / "x.pt", unseen[0])
    state = torch.load(tmp_path / "x.pt", weights_only=True)
    assert state["format"] == 1 and "red" in state["vocabulary"] and state["backbone"]["name"] == "pixels"
    torch.save(state | dict(format=99), tmp_path / "x.pt")
    with pytest.raises(InputError, match="newer"):
        load_checkpoint(tmp_path / "x.pt")


def test_a_training_pass_compiles_whole_and_reads_no_value_back(unseen):
    """Meta tensors have no values, so whatever would make a GPU's host wait fails on them."""
    _, rows, tokens = unseen
    captions, s = [row.caption.split() for row in rows], Settings(**SIZES["tiny"])
    model = train.new_model(s, captions, unseen[0].backbone, None).to("meta")
    [part] = next(iter(Batches(captions, [*tokens.values()], model.vocabulary, s)))
    edit, word = torch.compile(model, backend="eager", fullgraph=True)(*(x.to("meta") for x in part[:4]))
    (edit.sum() + word.sum()).backward()
    assert len(word) == len(part[-1]) and all(p.grad is not None for p in model.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("flags", [[], ["--compile"]])
def test_training_on_cuda_learns(own, tmp_path, flags):
    train.train(train.arguments([*map(str, own), "--out-dir", str(tmp_path), "--device", "cuda", *flags]))
    log = load_checkpoint(tmp_path / "last.pt")[1]["log"]
    assert log[-1]["word_loss"] < log[0]["word_loss"]
