"""The command line of sample.py. Most tests put a stub in the model's place; those at the end run a real one."""

import csv
import functools
import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from decap import cli
from decap.captioner import Captioner, run_rows
from decap.commands import flags
from decap.commands.data_set import main
from decap.english import prefix
from decap.english.text import words
from decap.files import records
from decap.images import cache
from decap.result import CHANGED, MISMATCH, UNJUDGED, Doubt, Result
from decap.review import page, show
from noise import INSERT, REPLACE, Edit, apply

PHOTO = cli.ROOT / "assets" / "example.jpg"
SHEET = """id,image,caption
007,a.png,A cat runs.
008,b.png,A dog runs.
009,c.png,A train at night.
010,d.png,"solo, sky, Rex"
011,gone.png,A cat runs.
"""


def judged(text):
    """The stub's opinion: every photo shows a dog that runs."""
    x = words(text)
    if not x:
        edits = [[Edit(INSERT, 0, "a"), Edit(REPLACE, 1, "dog")], [Edit(INSERT, 2, "runs")]]
        return Result(["noise"], edits, "a dog runs", status=CHANGED)
    if "solo" in x:
        return Result(x, [], text, 0.0, UNJUDGED, unjudged=["solo", "rex"])
    if "train" in x:
        return Result(x, [], text, 0.99, MISMATCH, proposal="a dog runs")
    if "cat" not in x:
        return Result(x, [], text, 0.01)
    at = x.index("cat") + 1
    doubts = [Doubt(at, "cat", 0.93, ["dog", "puppy"])]
    edits = [[Edit(REPLACE, at, "dog")]]
    return Result(x, edits, text.replace("cat", "dog", 1), 0.93, CHANGED, doubts, remaining=0.01)


class Stub:
    """Stands for the captioner and its backbone, and notes what they were asked."""

    spec = dict(name="stub", shape=[1, 1])
    model = SimpleNamespace(vocabulary=SimpleNamespace(ids="a cat dog runs train at night sky".split()), judge=None)
    device, name = "cpu", "pixels"
    reads, unknown, hours = Captioner.reads, Captioner.unknown, Captioner.hours

    def __init__(self):
        self.backbone = self
        self.loads, self.compiled, self.embedded, self.seen, self.options = 0, False, [], [], {}
        self.before_batch = lambda: None

    def load(self, checkpoint, device, backbone_weights):
        self.loads += 1
        return self

    def compile(self):
        self.compiled = True

    def features(self, paths, problems):
        for path in paths:
            if path.exists() and path.read_bytes():
                self.embedded.append(path.name)
                yield path, SimpleNamespace(numpy=lambda: np.zeros((1, 1), np.float16))
            else:
                problems[path] = f"{path}: empty"

    def run(self, rows, tokens, **options):
        self.before_batch()
        assert all(row.image_id in tokens for row in rows)
        self.seen += [row.given for row in rows]
        assert options.pop("photos").keys() >= tokens.keys()
        self.options = options
        return [judged(row.given) for row in rows]


@pytest.fixture
def stub(monkeypatch):
    stub = Stub()
    monkeypatch.setattr("sample.load", stub.load)
    return stub


@pytest.fixture
def run(stub, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with in.csv and its photos. Gives (output, lines of errors, exit status)."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(cache, "default_dir", lambda: tmp_path / "cache")
    Path("in.csv").write_text(SHEET)
    photos(".", "abcd")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["sample.py", *shlex.split(line)])
        status = 0
        try:
            cli.run(lambda: main(flags.sample_arguments()))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        if isinstance(status, str):
            return out, [*err.splitlines(), status], 1
        return out, err.splitlines(), status

    return run


@pytest.fixture
def pages(monkeypatch):
    """What the page was given: (entries, next command) for each one written."""
    written = []
    monkeypatch.setattr(page, "write", lambda path, *given, **_: written.append(given))
    return written


def photos(folder, names):
    Path(folder).mkdir(exist_ok=True)
    for name in names:
        Image.new("L", (4, 4), ord(name)).save(Path(folder, f"{name}.png"))


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def sheet(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def replayed(line):
    steps = [[Edit(**edit) for edit in edits] for edits in line["edits"]]
    return functools.reduce(apply, steps, line["start"])


def decide(*entries):
    Path("decisions.json").write_text(json.dumps(entries))


# Outputs


def test_json_has_a_line_for_each_row_that_was_done_and_the_last_error_lines_sum_them_up(run):
    out, err, status = run("--input in.csv --json")
    changed, kept, mismatch, unjudged = lines = [json.loads(line) for line in out.splitlines()]
    assert [line["status"] for line in lines] == ["changed", "kept", "mismatch", "unjudged"]
    assert changed["doubts"] == [dict(at=2, word="cat", suspicion=0.93, alternatives=["dog", "puppy"], span=[2, 5])]
    assert (kept["proposal"], mismatch["proposal"], unjudged["unjudged"]) == (None, "a dog runs", ["solo", "rex"])
    assert err[-6:] == [
        "in.csv: line 6: gone.png: no such photo",
        "suspicion, in tenths from 0 to 1: 1 0 0 0 0 0 0 0 0 2",
        "most doubted, with what was offered: cat 1 (dog)",
        "unknown to the model, 15.4% of words: rex 1, solo 1",
        "0 written, 1 fixed, 0 with an offer",
        "5 rows: 1 kept, 1 changed, 1 unjudged, 1 mismatch, 1 failed",
    ]
    assert status == 1


@pytest.mark.parametrize(
    "name, content, ids",
    [
        ("x.csv", "ID,image,caption\n007,a.png,a cat\n8,gone.png,a cat\n,b.png,a cat\n", {1: "007", 3: "b.png"}),
        ("x.jsonl", '{"id": 5, "uid": "u", "image": "a.png", "captions": ["a cat", "a dog"]}', {1: "u", 2: "u"}),
        ("x.json", '[{"image": "a.png", "caption": "a cat", "id": 0}]', {1: 0}),
        ("x.json", '[{"image_id": "a.png", "caption": "a cat", "sample_id": 4}]', {1: 4}),
    ],
)
def test_json_lines_join_to_the_input_by_number_and_by_id(run, name, content, ids):
    Path(name).write_text(content)
    lines = [json.loads(line) for line in run(f"--input {name} --json")[0].splitlines()]
    assert {line["row"]: line["id"] for line in lines} == ids
    assert lines[0]["original"] == "a cat"


def test_a_doubts_span_is_its_word_as_typed(run):
    caption = "ohwx,  “Zoë’s”\n🙂 CAT, a cat"
    line = json.loads(run(f"--image a.png --caption '{caption}' --prefix ohwx, --json")[0])
    [(start, stop)] = [doubt["span"] for doubt in line["doubts"]]
    assert (line["original"], caption[start:stop]) == (caption, "CAT")
    with_control = Result(["a", "red", "cat"], [], "", doubts=[Doubt(2, "red", 0.5, []), Doubt(3, "cat", 0.5, [])])
    assert [doubt["span"] for doubt in show.placed_doubts(with_control, "A cat.")] == [None, [2, 5]]


@pytest.mark.parametrize("name, read", [("x.json", lambda path: json.loads(Path(path).read_text())), ("x.csv", sheet)])
def test_a_full_disk_is_an_error_that_names_the_output_and_leaves_it_valid(run, name, read):
    resource = pytest.importorskip("resource")
    run(f"--input in.csv --output {name}")
    whole, size = read(name), Path(name).stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in size - 1, size * 3 // 4:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # a write is cut short, as on a full disk
        try:
            _, err, status = run(f"--input in.csv --output {name}")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert status == 1 and f"{name}: not all rows were written" in err[-1]
        assert 0 < len(read(name)) < len(whole) and read(name) == whole[: len(read(name))]


def test_a_sheet_has_every_row_with_the_new_columns_last(run):
    assert run("--input in.csv --output out.csv")[0] == ""
    assert Path("out.csv").read_text("utf-8-sig").splitlines() == [
        "image,original,caption,status,suspicion,doubts,unjudged,proposal,problem,writer,confidence,id",
        'a.png,A cat runs.,A dog runs.,changed,0.93,"2:cat 0.93 (dog, puppy)",,,,,,007',
        "b.png,A dog runs.,A dog runs.,kept,0.01,,,,,,,008",
        "c.png,A train at night.,A train at night.,mismatch,0.99,,,a dog runs,,,,009",
        'd.png,"solo, sky, Rex","solo, sky, Rex",unjudged,0.0,,"solo, rex",,,,,010',
        "gone.png,A cat runs.,A cat runs.,failed,,,,,gone.png: no such photo,,,011",
    ]


def test_an_offers_confidence_and_a_captions_writer_are_in_the_sheet_and_in_json(run, stub):
    result = Result([], [], "a dog", status=CHANGED, proposal="a pup", confidence=0.25, writer="reader")
    stub.run = lambda rows, tokens, **options: [result] * len(rows)
    line = json.loads(run("--input in.csv --json --output out.csv")[0].splitlines()[0])
    for found in line, sheet("out.csv")[0]:
        assert (found["writer"], float(found["confidence"]), found["id"]) == ("reader", 0.25, "007")


@pytest.mark.parametrize("caption", ["=1+1 dog", "- a dog", " @dog", "'=1+1 dog", "'Rex' runs", "''-dog"])
def test_a_sheet_runs_no_formula_and_reads_back_as_the_same_captions(run, caption):
    Path("in.json").write_text(json.dumps([dict(image="a.png", caption=caption)]))
    run("--input in.json --output out.csv")
    assert sheet("out.csv")[0]["caption"].startswith("'")
    assert records.read(Path("out.csv"))[0].given.strip() == caption.strip()


def test_coco_results_have_the_inputs_own_ids(run):
    coco = dict(images=[dict(id=1, file_name="b.png")], annotations=[dict(id=9, image_id=1, caption="a cat")])
    Path("coco.json").write_text(json.dumps(coco))
    Path("rows.json").write_text(json.dumps([dict(image_id="a.png", caption="a cat", sample_id=0)] * 2))
    run("--input coco.json --output 1.json")
    run("--input rows.json --output 2.json")
    assert json.loads(Path("1.json").read_text()) == [dict(image_id=1, caption="a dog")]
    assert json.loads(Path("2.json").read_text()) == [dict(image_id="a.png", caption="a dog", sample_id=0)] * 2


@pytest.mark.parametrize("name", ["x.jsonl", "x.TSV", "x.txt", "x.json"])
def test_an_output_named_for_another_layout_is_still_an_array_and_says_so(run, name):
    _, err, _ = run(f"--input in.csv --output {name}")
    assert len(json.loads(Path(name).read_text())) == 4
    assert ("--write-back" in err[0]) == (name != "x.json")


def test_a_trace_shows_the_doubts_and_ends_with_the_caption(run):
    out, err, status = run("--image a.png --caption 'A cat runs.' --trace")
    assert out.splitlines() == [
        "start   a cat runs",
        "step 1  a [cat>dog] runs",
        "doubt   2:cat 0.93 (dog, puppy)",
        "status  changed, suspicion 0.93",
        "A dog runs.",
    ]
    assert (err, status) == ([], 0)
    assert "unjudged solo, rex" in show.trace(judged("solo"))
    assert "proposal a dog runs" in show.trace(judged("train"))


@pytest.mark.parametrize("caption, said", [("solo, sky", "not judged"), ("A train.", "Proposal: a dog runs")])
def test_one_photos_caption_that_is_left_as_it_is_says_why(run, caption, said):
    out, err, status = run(f"--image a.png --caption '{caption}'")
    assert (out, status) == (caption + "\n", 0)
    assert said in err[-1]


def test_unknown_words_are_named_with_their_share(run):
    assert "solo, rex (12.5% of the words). A careful edit may doubt" in run("--input in.csv")[1][0]
    assert run("--image a.png --caption 'a Zoë' --control 3:Rex --steps 2")[1] == ["the model doesn't know: zoë, rex"]


def test_the_flags_reach_the_captioner(run, stub):
    run("--input in.csv --steps 3 --caution 0.5 --seed 7 --cache-dir mine --compile --paced 0 --temperature 2")
    given = {name: value for name, value in stub.options.items() if value is not None}
    assert given.items() >= dict(steps=3, caution=0.5, seed=7, cache_dir=Path("mine"), paced=0, temperature=2).items()
    assert stub.compiled


def test_each_photo_gets_its_samples_in_turn_but_a_file_has_room_for_one(run, stub):
    out, _, status = run("--image a.png b.png --samples 2 --seed 5")
    assert status == 0 and [line.split("\t")[0] for line in out.splitlines()] == ["a.png", "a.png", "b.png", "b.png"]
    assert stub.options["seed"] == 6
    assert "--samples" in str(run("--input in.csv --samples 2 --output out.csv"))


def test_users_text_stays_text(run):
    shutil.copy("a.png", "<b>\x1b[2J.png")
    out, err, _ = run("--image '<b>\x1b[2J.png' '\x1b[1m.png' --caption '<i>a & cat\x1b[31m</i>' --trace --html x.html")
    assert "\\x1b[2J.png\t<i>a & dog\\x1b[31m</i>" in out
    assert "\x1b" not in out + "".join(err)
    assert "<i>a &" not in Path("x.html").read_text("utf-8")


# Rows that fail


def test_each_bad_row_is_named_by_its_line_and_the_rest_are_done(run, pages):
    Path("c.png").write_bytes(b"")
    Path("in.csv").write_text(f"image,caption\n,a dog\n\nb.png,{'dog ' * 2001}\nc.png,a dog\na.png,a cat\n")
    out, err, status = run("--input in.csv --html x.html")
    assert (out, status) == ("a.png\ta dog\n", 1)
    assert [line.split(": ")[:2] for line in err[:3]] == [["in.csv", f"line {number}"] for number in (2, 4, 5)]
    [(entries, _)] = pages
    assert [(entry.row, bool(entry.problem)) for entry in entries] == [(1, True), (2, True), (3, True), (4, False)]


# Nothing is lost


@pytest.mark.parametrize(
    "line, cause",
    [
        ("--input in.csv --output in.csv", "is an input"),
        ("--input in.csv --output hard.csv", "is an input (in.csv)"),
        ("--input in.csv --html soft.csv", "is an input (in.csv)"),
        ("--input in.csv --output a.png", "is an input"),
        ("--input in.csv --html set/x.png", "is a photo"),
        ("--input in.csv --write-back a.png", "is an input"),
        ("--image a.png b.png --html b.png", "is an input"),
        ("--input hub --output hub/metadata.csv", "is an input"),
        ("--input set --html set/x.txt", "is an input"),
        ("--input set --output set/y.txt --write-back set", "taken for captions"),
        ("--input in.csv --checkpoint old.csv --output old.csv", "is an input"),
        ("--input in.csv --backbone-weights old.csv --html old.csv", "is an input"),
        ("--input in.csv --reviewed decisions.json --output decisions.json", "is an input"),
        ("--input in.csv --reviewed decisions.json --write-back decisions.json", "is an input"),
        ("--input in.csv --output new.csv --html set/../new.csv", "two outputs"),
        ("--input in.csv --output old.csv --write-back old.csv", "two outputs"),
        ("--input in.csv --output old.csv --caution 7", "--caution"),
        ("--input in.csv --output old.csv --steps 0", "--steps"),
        ("--input in.csv --output old.csv --html set", "is a folder"),
        ("--input in.csv --output old.csv --html none/x.html", "no such folder"),
        ("--input in.csv --output old.csv --cache-dir a.png", "--cache-dir"),
        ("--input in.csv --output old.csv --images set", "none of its photos"),
        ("--input in.csv --output old.csv --caption-column alt", "--caption-column"),
        ("--input in.csv --output old.csv --prefix 'a\nb'", "one line"),
        ("--image none.png --output old.csv", "no such photo"),
        (f"--image a.png --output old.csv --caption '{'a ' * 2001}'", "limit"),
        ("--image set --write-back set", "needs --input"),
        ("--input in.csv --reviewed decisions.json", "needs --write-back"),
        ("--input in.csv --reviewed decisions.json --output old.csv --json", "runs no model"),
    ],
)
def test_a_refusal_is_one_line_and_comes_before_the_model_and_any_write(run, stub, line, cause):
    photos("set", "xy")
    photos("hub", "x")
    Path("set/x.txt").write_text("a cat")
    Path("hub/metadata.csv").write_text("file_name,text\nx.png,a cat\n")
    Path("old.csv").write_text("earlier work")
    os.link("in.csv", "hard.csv")
    os.symlink("in.csv", "soft.csv")
    decide()
    before = files()
    out, [message], status = run(line)
    assert cause in message
    assert (out, status, stub.loads) == ("", 1, 0)
    assert files() == before


@pytest.mark.parametrize("name", ["BUNDLED", "FLICKR8K"])
def test_a_bundled_model_is_never_overwritten(run, monkeypatch, name):
    Path("model.pt").write_text("weights")
    monkeypatch.setattr(cli, name, Path("model.pt").resolve())
    assert "is an input" in run("--image a.png --output model.pt")[1][0]
    assert Path("model.pt").read_text() == "weights"


def test_a_refusal_in_the_first_batch_leaves_the_earlier_output(run, stub):
    def refuse():
        raise cli.InputError("no weights for the text tower")

    stub.before_batch = refuse
    Path("old.csv").write_text("earlier work")
    assert run("--input in.csv --output old.csv")[2] == 1
    assert Path("old.csv").read_text() == "earlier work"


def test_an_input_that_was_edited_during_the_run_is_not_written_back(run, stub):
    edited = SHEET.replace("007,a.png,A cat runs.\n", "")
    stub.before_batch = lambda: Path("in.csv").write_text(edited)
    assert "changed during the run" in run("--input in.csv --write-back in.csv")[1][-1]
    assert Path("in.csv").read_text() == edited


# Review, and writing back


def test_without_a_review_only_changed_rows_are_written_back(run):
    run("--input in.csv --write-back in.csv")
    assert Path("in.csv").read_text() == SHEET.replace("A cat", "A dog", 1)
    assert Path("in.csv.bak").read_text() == SHEET


def test_decisions_are_written_back_without_a_model_or_photos(run, stub):
    for photo in Path().glob("*.png"):
        photo.unlink()
    decide(
        dict(row=5, image="photos/gone.png", original="A cat runs.", caption="Zoë runs."),
        dict(row=1, image="a.png", original="A cat runs.", caption="A cat runs."),
        dict(row=3, original="A train at night.", caption="a dog runs"),
    )
    _, err, status = run("--input in.csv --reviewed decisions.json --write-back fixed.csv --output out.csv")
    expected = SHEET.replace("A train at night.", "a dog runs").replace("gone.png,A cat", "gone.png,Zoë")
    assert Path("fixed.csv").read_text("utf-8") == expected
    assert [row["status"] for row in sheet("out.csv")] == ["kept", "kept", "changed", "kept", "changed"]
    assert (err[1:], status, stub.loads) == (["5 rows: 3 kept, 2 changed, 0 unjudged, 0 mismatch, 0 failed"], 0, 0)


def test_writing_decisions_back_loads_no_model(run, stub):
    decide(dict(row=1, original="A cat runs.", caption="A fox runs."))
    run("--input in.csv --reviewed decisions.json --write-back fixed.csv")
    assert "A fox runs." in Path("fixed.csv").read_text() and stub.loads == 0


GOOD = dict(row=1, image="a.png", original="A cat runs.", caption="A fox runs.")


@pytest.mark.parametrize(
    "content, cause",
    [
        ([GOOD, GOOD | dict(row=2, image="b.png")], "row 2 (line 3) is now 'A dog runs.'"),
        ([GOOD | dict(row=5)], "is now about gone.png"),
        ([GOOD, GOOD], "listed twice"),
        ([GOOD | dict(row=0)], "not among"),
        ([GOOD | dict(row=6)], "not among"),
        ([GOOD | dict(row=True)], "entry 1"),
        ([GOOD | dict(row="1")], "entry 1"),
        ([GOOD | dict(caption=None)], "entry 1"),
        ([GOOD | dict(caption="\ud83d")], "half a character"),
        ([GOOD, dict(row=2, caption="x")], "entry 2"),
        ([[]], "entry 1"),
        (GOOD, "a list"),
        (b"", "not valid JSON"),
        (b"\x89PNG", "not valid JSON"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="nested"),
    ],
)
def test_one_bad_decision_refuses_them_all(run, content, cause):
    Path("decisions.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    before = files()
    _, [message], status = run("--input in.csv --reviewed decisions.json --write-back in.csv --output out.csv")
    assert "decisions.json" in message and cause in message and status
    assert files() == before


@pytest.mark.parametrize("name", ["my 'set' $HOME.csv", "-x.csv"])
def test_the_pages_next_command_writes_its_decisions_back(run, pages, name):
    Path(name).write_text("which one,words here\na.png,a cat\n")
    run(shlex.join([f"--input={name}", "--image-column=which one", "--caption-column=words here", "--html=x.html"]))
    [([entry], command)] = pages
    decide(dict(row=entry.row, image=entry.image, original=entry.original, caption="a fox"))
    [export] = [word.removeprefix("--reviewed=") for word in shlex.split(command) if word.endswith(".json")]
    Path("decisions.json").rename(export)
    assert run(command.removeprefix("python sample.py "))[2] == 0
    assert Path(name.replace(".csv", ".fixed.csv")).read_text() == "which one,words here\na.png,a fox\n"


# A folder for a trainer


def test_only_missing_captions_are_written_and_a_second_run_changes_nothing(run, stub):
    photos("set", "xyz")
    Path("set/x.txt").write_text("a cat\n")
    Path("set/y.txt").write_text("")
    line = "--input set --skip-existing --prefix 'ohwx, ' --write-back set"
    tally = "3 rows: 0 kept, 2 changed, 1 unjudged, 0 mismatch, 0 failed"
    assert run(line)[1:] == (["wrote set, with 2 new captions", tally], 0)
    assert [Path(f"set/{name}.txt").read_text().strip() for name in "xyz"] == ["a cat", *["ohwx, a dog runs"] * 2]
    assert stub.embedded == ["y.png", "z.png"]
    before = files()
    run(line)
    assert files() == before


@pytest.mark.parametrize(
    "trigger, caption, seen, expected",
    [
        ("sks cat,", "", "", "sks cat, a dog runs"),
        ("sks cat,", "sks cat", "", "sks cat a dog runs"),
        ("sks cat,", "sks cat, a cat runs", "a cat runs", "sks cat, a dog runs"),
        ("sks cat,", "SKS Cat: a cat runs", "a cat runs", "SKS Cat: a dog runs"),
        ("sks cat", "sks cat,a cat runs", "a cat runs", "sks cat,a dog runs"),
        ("<cat>", "<cat> (a cat)", "(a cat)", "<cat> (a dog)"),
        ("sks cat,", "a cat runs", "a cat runs", "a dog runs"),
        ("art", "artists and a cat", "artists and a cat", "artists and a dog"),
    ],
)
def test_a_prefix_is_never_edited_doubted_or_doubled(run, stub, trigger, caption, seen, expected):
    out, err, _ = run(f"--image a.png --caption '{caption}' --prefix '{trigger}' --json")
    line = json.loads(out)
    assert (stub.seen, line["caption"]) == ([seen], expected)
    assert replayed(line) == words(expected)
    assert all(line["start"][doubt["at"] - 2 : doubt["at"]] == ["a", "cat"] for doubt in line["doubts"])
    assert "sks" not in "".join(err)


def test_a_proposal_has_the_prefix(run):
    line = json.loads(run("--image a.png --caption 'ohwx, a train' --prefix ohwx, --json")[0])
    assert (line["caption"], line["proposal"]) == ("ohwx, a train", "ohwx, a dog runs")


TEXT = st.lists(st.sampled_from(["ohwx", "Ohwx", " cat ", "a", "1", " ", ",", ".", "-", "*"]), max_size=6).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXT, TEXT, st.booleans())
def test_with_any_prefix_the_edits_replay_to_the_caption(trigger, rest, has_it):
    caption = trigger + rest if has_it else rest
    head, seen = prefix.split(caption, trigger)
    assert head + seen == caption
    result, _ = prefix.restore(judged(seen), caption, trigger)
    assert functools.reduce(apply, result.edits, result.start) == words(result.caption)
    assert result.status == CHANGED or result.caption == caption


# Long runs


def test_a_stopped_run_keeps_its_rows_and_the_next_embeds_no_photo_twice(run, stub):
    names = "efghijklmnopqrstuvwx"
    photos(".", names)
    Path("in.csv").write_text("image,caption\n" + "".join(f"{name}.png,a cat\n" for name in names * 5))

    def stop():
        if stub.seen:
            assert len(json.loads(Path("out.json").read_text())) == len(stub.seen)  # already on the disk
            raise KeyboardInterrupt

    stub.before_batch = stop
    line = "--input in.csv --output out.json --write-back fixed.csv"
    _, err, status = run(line)
    assert status == 130 and "stopped after 32 of 100 rows" in err[-1]
    assert len(json.loads(Path("out.json").read_text())) == 32
    assert not Path("fixed.csv").exists()

    stub.before_batch = lambda: None
    _, err, status = run(line)
    assert len(json.loads(Path("out.json").read_text())) == 100
    assert stub.embedded == [f"{name}.png" for name in names]
    assert "100/100" in err[-8] and err[-1].startswith("100 rows: 0 kept, 100 changed") and status == 0


def test_only_input_is_cached_and_never_beside_the_photos(run, tmp_path):
    before = files()
    run("--image a.png")
    assert not (tmp_path / "cache").exists()
    run("--input in.csv")
    assert list((tmp_path / "cache").iterdir()) and files() == before


# With a real model


def test_broken_photos_are_named_and_the_others_still_captioned(ask, tmp_path):
    for name, size in dict(dot=(1, 1), wide=(2000, 100), big=(8000, 6000)).items():
        Image.new("1", size).save(tmp_path / f"{name}.png")
    bad = {"cut.jpg": PHOTO.read_bytes()[:3000], "empty.jpg": b"", "text.jpg": b"hello", "phone.HEIC": b"ftypheic"}
    bad["vast.png"] = b"P4 12000 11000 "  # a header is enough, as its pixels are never read
    for name, content in (bad | dict.fromkeys([".DS_Store", "._x.jpg", "Thumbs.db", "notes.txt"], b"x")).items():
        (tmp_path / name).write_bytes(content)
    out, err, status = ask("--image", tmp_path)
    assert [Path(line.split("\t")[0]).stem for line in out.splitlines()] == ["big", "dot", "wide"] and status
    assert all(name in err for name in [*bad, "megapixels", "truncated"]) and "._x" not in err


def test_a_careful_edit_spares_unknown_words_and_names_them(ask):
    out, err, _ = ask("--image", PHOTO, "--caption", "a Zoë 狗 cirlce above a red square", "--caution", 0.01)
    assert [word for word in out.split() if word in ("Zoë", "狗", "cirlce")] == ["Zoë", "狗", "cirlce"]
    assert "zoë, 狗, cirlce" in err and "<" not in out


def test_an_empty_caption_is_written_and_a_long_one_refused(ask):
    assert ask("--image", PHOTO, "--caption", " ...")[0] == ask("--image", PHOTO)[0] != ""
    out, err, status = ask("--image", PHOTO, "--caption", "red " * 2001)
    assert not out and not err and "2000" in status


@pytest.mark.parametrize("flags", [[], ["--prefix", "ohwx,"]])
def test_the_json_trace_replays(ask, flags):
    line = json.loads(ask("--image", PHOTO, "--json", "--steps", 10, *flags)[0])
    assert replayed(line) == words(line["caption"]) != line["start"]
    assert all(0 < edit["confidence"] <= 1 for edits in line["edits"] for edit in edits)


@pytest.mark.parametrize("flag", ["--image", "--checkpoint", "--input"])
@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04 broken"])
def test_a_missing_or_broken_file_gives_one_line_that_names_it(ask, tmp_path, flag, content):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    out, err, status = ask(*["--image", PHOTO] * (flag == "--checkpoint"), flag, tmp_path / "bad")
    [line] = (err + (status if isinstance(status, str) else "")).splitlines()
    assert str(tmp_path / "bad") in line and status and not out


def test_a_spreadsheet_comes_back_corrected_with_a_page_to_review(ask, shapes, unseen, tmp_path):

    model, rows, tokens = unseen
    rows = [records.Record(row.image_id, row.caption, row.caption.replace("green", "red", 1)) for row in rows[:60]]
    good = [row for row, result in zip(rows, run_rows(model, rows, tokens)) if result.caption == row.caption]
    right = next(row for row in good if row.given == row.caption)
    wrong = next(row for row in good if row.given != row.caption)
    text = f"Photo;Caption\n{right.image_id};={right.given}\ngone.png;a dog\n{wrong.image_id};{wrong.given}\n"
    (tmp_path / "in.csv").write_text(text)
    _, err, status = ask(
        *["--input", tmp_path / "in.csv", "--images", shapes / "shapes", "--cache-dir", tmp_path / "cache"],
        *["--output", tmp_path / "out.csv", "--html", tmp_path / "out.html", "--write-back", tmp_path / "fixed.csv"],
    )
    assert [(row["caption"], row["status"]) for row in sheet(tmp_path / "out.csv")] == [
        ("'=" + right.caption, "kept"),
        ("a dog", "failed"),
        (wrong.caption, "changed"),
    ]
    assert (tmp_path / "fixed.csv").read_text() == text.removesuffix(wrong.given + "\n") + wrong.caption + "\n"
    written = (tmp_path / "out.html").read_text("utf-8")
    assert written.index(f'"{wrong.image_id}"') < written.index(f'"{right.image_id}"')
    assert "gone.png" in err and status


def test_a_chats_answer_is_judged_only_if_a_description_was_asked_for(ask, shapes, unseen, tmp_path):
    row = unseen[1][0]
    chats = []
    for question in "<image>\nDescribe this image.", "<image>\nWhich shape is not here?":
        turns = [{"from": "human", "value": question}, {"from": "gpt", "value": row.caption}]
        chats.append(dict(image=row.image_id, conversations=turns))
    (tmp_path / "chats.json").write_text(json.dumps(chats))
    out = ask("--input", tmp_path / "chats.json", "--images", shapes / "shapes", "--json", "--cache-dir", tmp_path)[0]
    assert [json.loads(line)["status"] for line in out.splitlines()] == ["kept", UNJUDGED]
