"""The README's commands print what it says they do. Of the bundled model, only what any good one must do is asked."""

import glob
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import data
import evaluate
import sample
import train
from decap.checking.reader import Reader
from model import load_checkpoint

README = (data.ROOT / "README.md").read_text("utf-8")
WRONG, RIGHT = "A close up of a dog with green eyes.", "A close up of a cat with green eyes."
PHOTOGRAPHER = r"\b(man|person|photographer)\b.*\b(camera|tripod|picture|photo)"


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user_cache"))
    Path("assets").symlink_to(data.ROOT / "assets")


def lines_after(title):
    """The scripts' commands in the first block of shell after those words."""
    block = re.search(r"(?s)```sh\n(.*?)```", README[README.index(title) :])[1]
    return re.findall(r"(?m)^python (\w+\.py .*)", block)


@pytest.fixture
def run(command):
    """Runs a line as a shell would, with more flags. Gives its standard output and error."""

    def run(line, *more):
        words = shlex.split(line, comments=True)
        out, err, status = command(*(name for word in words for name in glob.glob(word) or [word]), *more)
        assert status == 0, (line, status, err)
        return out, err

    return run


def title_and_cider(table):
    title, names, values, *_ = table.splitlines()
    return title, float(values.split()[names.split().index("CIDEr")])


def test_lessons_1_and_2_on_a_fifth_of_the_toy(run, monkeypatch):
    monkeypatch.setattr(data, "HAS_PACKAGE", False)  # they need only the seven files
    noising, training, correcting, copying, editing = lines_after("**1. ")
    assert run(noising)[0].splitlines()[-1].endswith(" a dog runs on the grass")

    # Copying needs no pictures, so it is scored at full size. Only the README's picture is drawn.
    Path("whole/scenes").mkdir(parents=True)
    for number in set(range(sum(data.SCENES.values()))) - {4000}:
        Path(f"whole/scenes/{number}.png").touch()
    title, cider = title_and_cider(run(copying, "--cache-dir", "whole")[0])
    assert title == "no model, task copy, on scenes, split val: 2500 items"
    assert copying.endswith(f"# CIDEr {cider:.2f}")

    monkeypatch.setattr(data, "SCENES", dict(train=800, val=40, test=1))
    assert run(training, "--epochs", 5)[1].startswith("the paper's recipe\n")
    shutil.copy("whole/scenes/4000.png", "cache/scenes")
    start, *steps, caption = run(correcting)[0].splitlines()
    assert "red triangle" in start and len(steps) == 6 and "triangle" in caption and "red" not in caption.split()

    title, edited = title_and_cider(run(editing)[0])
    assert title == "out/plain/best.pt, task edit, 6 steps, on scenes, split val: 200 items"
    assert edited > 1.1 * title_and_cider(run(copying)[0])[1]

    training, editing, comparing = lines_after("**2. ")
    assert run(training, "--max-steps", 10)[1].startswith("the paper's recipe with --local 1\n")
    title, changed = title_and_cider(run(editing)[0])
    assert title.startswith("out/local/best.pt, task edit, 6 steps")
    table = run(comparing)[0]
    assert title_and_cider(table) == ("local.json, on scenes, split val: 200 items", changed)
    gain, low, high = map(float, re.findall(r"[+-]\d+\.\d+", table.splitlines()[-1]))
    assert gain == pytest.approx(changed - edited, abs=0.02) and low < gain < high < 0  # ten steps learn nothing

    flags = re.findall(r"`(--\w+ [\d.]+)` \(", README[README.index("**2. ") : README.index("**3. ")])
    assert len(flags) == 3
    _, said = run(f"train.py --dataset scenes --max-steps 1 {' '.join(flags)}")
    assert all(flag in said.splitlines()[0] for flag in flags)

    # As at the README's top, the model that was just trained is the one that writes.
    *_, writing = lines_after("**The paper is these seven files.**")
    caption, said = run(writing.replace("x.jpg", "cache/scenes/4000.png"))
    assert "model: out/best.pt" in said and set(caption.split()) <= set(
        load_checkpoint("out/best.pt")[0].vocabulary.ids
    )


def test_the_seven_files_take_the_lines_on_coco():
    scripts = {"train.py": train, "sample.py": sample, "evaluate.py": evaluate}
    for line in lines_after("**The paper is these seven files.**") + lines_after("**4. "):
        script, *flags = shlex.split(line, comments=True)
        assert flags == ["coco_ee"] if script == "data.py" else not scripts[script].parser().parse_known_args(flags)[1]


def test_the_bundled_model_writes_corrects_and_keeps_control_words(run, bundled, monkeypatch):
    reader = bundled.reader
    monkeypatch.setattr(Reader, "load", lambda device: reader)  # so that it is loaded once for all the tests
    writing, correcting, controlled = lines_after("## Write and correct")
    out, err = run(writing)
    assert "model: the bundled one" in err and re.search(PHOTOGRAPHER, out.splitlines()[-1])
    out, _ = run(correcting)
    assert "[dog>cat]" in out and out.splitlines()[-1] == RIGHT
    assert re.search(r"\bblack\b.*\btripod\b", run(controlled)[0])


def python_example(page, bundled, monkeypatch, capsys):
    """The lines that it prints."""
    monkeypatch.setattr(sample, "load", lambda: bundled)
    exec(re.search(r"(?s)```python\n(.*?)```", (data.ROOT / page).read_text("utf-8"))[1], {})
    return capsys.readouterr().out.splitlines()


def test_the_python_example_doubts_the_dog_and_corrects_it(bundled, monkeypatch, capsys):
    written, *doubts, verdict = python_example("README.md", bundled, monkeypatch, capsys)
    assert re.search(PHOTOGRAPHER, written)
    word, suspicion, alternatives = max((line.split(" ", 2) for line in doubts), key=lambda doubt: float(doubt[1]))
    assert word == "dog" and float(suspicion) > 0.5 and alternatives.startswith("['cat'")
    assert verdict == f"changed {RIGHT}"


def test_the_forking_guides_example_writes_two_captions(bundled, monkeypatch, capsys):
    shorter, literal = python_example("docs/forking.md", bundled, monkeypatch, capsys)
    assert shorter != literal and re.search(r"\b(man|person|photographer)\b", shorter)


def test_a_reviewed_file_differs_only_in_the_caption_that_was_accepted(run):
    Path("photos").mkdir()
    shutil.copy("assets/cat.jpg", "photos")
    sheet = (
        f'\ufeffimage,caption,note\r\ncat.jpg,{WRONG},"café, 1"\r\ncat.jpg,"A cat, seen from close by.",\r\n'.encode()
    )
    Path("captions.csv").write_bytes(sheet)
    checking, writing_back = lines_after("## Fix a data set's captions")

    assert "2 rows: " in run(checking, "--quick")[1]
    page = Path("review.html").read_text("utf-8")
    assert RIGHT in page
    export = Path(re.search(r"--reviewed (\S+\.decisions\.json)", page)[1])
    export.write_text(json.dumps([dict(row=1, image="cat.jpg", original=WRONG, caption=RIGHT)]))

    run(writing_back)
    assert Path("fixed.csv").read_bytes() == sheet.replace(b"dog", b"cat")
    assert Path("captions.csv").read_bytes() == sheet


def test_fine_tuning_adds_ones_words_and_forgets_no_cat(run, bundled):
    Path("photos").mkdir()
    for i in range(3):
        shutil.copy("assets/cat.jpg", f"photos/{i}.jpg")
    Path("captions.csv").write_text("image,caption\n" + "".join(f"{i}.jpg,a cat called zorblat\n" for i in range(3)))
    Path("descriptions.txt").write_text("a cat called quimbly\n")
    training, writing = lines_after("## Train on your own photos")

    run(training, "--max-steps", 1, "--batch-size", 2)
    tuned, _ = load_checkpoint("out/mine/best.pt")
    assert tuned.vocabulary.ids.keys() - bundled.model.vocabulary.ids.keys() >= {"zorblat", "quimbly"}
    assert tuned.judge and re.search(r"\b(cat|kitten)\b", run(writing)[0])


def test_every_link_between_the_docs_leads_to_a_heading():
    for page in [data.ROOT / "README.md", data.ROOT / "CHANGELOG.md", *data.ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)
