"""What a student measures and looks at: intervals, pictures, the paper's tables and the tour."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import data
import train
from decap import pictures
from decap.cli import ROOT, InputError
from decap.result import Result
from noise import DELETE, INSERT, REPLACE, Edit


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user_cache"))


# Is the gain real?


@pytest.fixture(params=["with the package", "alone"])
def compare(request, command, monkeypatch):
    """Runs evaluate.py on files that get the first so many of 40 captions right. Every other file is in reverse."""
    if request.param == "alone":
        monkeypatch.setattr(data, "HAS_PACKAGE", False)
    right = [f"a thing{i} near the place{i}" for i in range(40)]
    Path("truth.json").write_text(json.dumps([dict(image_id=i, caption=x) for i, x in enumerate(right)]))

    def run(*counts, flags=("--json",), rows=(40, 40, 40)):
        for n, count in enumerate(counts):
            said = [dict(image_id=i, caption=right[i] if i < count else "nothing") for i in range(rows[n])]
            Path(f"{n}.json").write_text(json.dumps(said[::-1] if n % 2 else said))
        files = [f"{n}.json" for n in range(len(counts))]
        return command("evaluate.py", "--references", "truth.json", "--predictions", *files, *flags)

    return run


def test_a_gain_is_measured_item_by_item_so_its_interval_is_narrower_than_the_scores(compare):
    scores = json.loads(compare(25, 20)[0])
    assert scores["CIDEr"] == pytest.approx(625) and scores["CIDEr_gain"] == pytest.approx(125)
    assert scores["CIDEr_low"] < 500 and 0 < scores["CIDEr_gain_low"] < 125 < scores["CIDEr_gain_high"]
    assert json.loads(compare(21, 20)[0])["CIDEr_gain_low"] == pytest.approx(0)
    assert "+0.00, with a 95% interval of +0.00 to +0.00" in compare(20, 20, flags=[])[0]


def test_the_table_has_the_interval_and_json_has_it_on_request(compare):
    assert len(json.loads(compare(20)[0])) == 6
    scores = json.loads(compare(20, flags=["--json", "--interval"])[0])
    assert [scores["CIDEr_low"], scores["CIDEr_high"]] == pytest.approx([345, 655], abs=30)
    assert f"{scores['CIDEr_low']:.2f} to {scores['CIDEr_high']:.2f}" in compare(20, flags=[])[0]


def test_only_two_files_about_the_same_items_are_compared(compare):
    out, _, status = compare(20, 20, rows=(40, 39))
    assert not out and "two files that are about the same items" in status
    out, err, status = compare(20, 20, 20)
    assert not out and status and "one or two files" in err


def test_samples_are_more_often_distinct_at_a_higher_temperature(command, shapes, own):
    flags = [*own[:6], "--checkpoint", shapes / "best.pt", "--samples", 2, "--json", "--temperature"]
    cold, hot = (json.loads(command("evaluate.py", *flags, heat)[0])["Distinct"] for heat in (0, 100))
    assert 50 <= cold < 60 and hot > 90


# Pictures


def test_a_run_draws_its_curves(fit, own):
    fit(*own, "--epochs", 2, "--out-dir", "$run$")
    assert Image.open("$run$/curves.png").width > 1000
    logged = np.loadtxt("$run$/log.csv", delimiter=",", skiprows=1)
    for axes, column in zip(train.curves("$run$/log.csv").axes, logged.T[2:], strict=True):
        assert axes.lines[0].get_xydata().tolist() == [[1, column[0]], [2, column[1]]]


def test_a_trace_has_each_edit_under_its_word_as_plain_text():
    edits = [[Edit(INSERT, 0, "see"), Edit(REPLACE, 2, "cat")], [], [Edit(DELETE, 4)]]
    figure = pictures.trace(Result(["a", "dog", r"$\nonsense$"], edits, "see a cat"), ROOT / "assets" / "cat.jpg")
    figure.savefig("trace.png")  # as maths, that word would raise
    cells = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    columns = {}
    for (x, y), text in cells.items():
        columns.setdefault((x, y // 3.5), []).append(text)
    for column in ["[START]", INSERT, "see"], ["dog", REPLACE, "cat"], [r"$\nonsense$", DELETE, ""]:
        assert column in columns.values()
    assert [text for text in cells.values() if text.startswith("step")] == ["step 1", "step 3"]


def test_a_trace_too_long_to_draw_is_refused():
    with pytest.raises(InputError, match="too many for a picture"):
        pictures.trace(Result(["a"], [[Edit(REPLACE, 1, "b")]] * 1000, "b"), ROOT / "assets" / "cat.jpg")


def test_the_picture_replaces_our_last_one_and_never_a_photo(ask, shapes):
    for name in "x.png", "other.png":
        shutil.copy(shapes / "shapes" / "0.png", name)
    for _ in range(2):
        assert ask("--image", "x.png", "--picture", "trace.png")[2] == 0
    assert Image.open("trace.png").width > 600 and not list(Path().glob("*.bak"))

    refused = {"x.png": "is an input", "other.png": "is a photo", "x.txt": "no picture format", "no/x.png": "no such"}
    for name, cause in refused.items():
        assert cause in ask("--image", "x.png", "--picture", name)[2]
    assert "is an input" in ask("--image", "trace.png", "--picture", "trace.png")[2]
    assert "one --image" in ask("--image", "x.png", "other.png", "--picture", "trace.png")[2]
    assert Path("x.png").read_bytes() == Path("other.png").read_bytes() == (shapes / "shapes" / "0.png").read_bytes()


# The paper's tables, and the tour


def test_one_command_gives_the_papers_tables_and_figure_4(shapes, unseen, own, command, monkeypatch, capsys):
    rows = unseen[1][:20]
    given = [row.caption.replace(row.caption.split()[1], "a", 1) for row in rows]
    pairs = [{"image_id": row.image_id, "GT-Cap": row.caption, "Ref-Cap": x} for row, x in zip(rows, given)]
    Path("pairs.json").write_text(json.dumps(pairs))
    best = shapes / "best.pt"
    flags = ["--dataset", "pairs.json", *own[2:6], "--split", "train", "--checkpoint", best, best, "--steps", 6]
    monkeypatch.setattr(sys, "argv", ["paper", *map(str, flags)])
    monkeypatch.setitem(sys.modules, "transformers", None)  # BERT would be downloaded
    runpy.run_module("experiments.paper", run_name="__main__")

    out = capsys.readouterr().out
    for title in "Table 1", "Tables 3 and 4", "Table 5", "Table 6", "Figure 4":
        assert f"### {title}" in out
    header, _, copied, edited = (line.split(" | ") for line in out.splitlines()[2:6])
    cider = header.index("CIDEr")
    assert float(copied[cider]) < 700 < float(edited[cider]) and edited[-1] == "177.0 |"
    scores, _, _ = command("evaluate.py", *flags[:8], "--checkpoint", best, "--json")
    assert edited[cider] == f"{json.loads(scores)['CIDEr']:.1f}"
    assert "+0.0 (+0.0 to +0.0)" in out.split("### Table 6")[1]  # a checkpoint gains nothing over itself
    assert "BERT's words were not measured" in Path("out/paper/tables.md").read_text("utf-8")
    assert Image.open("out/paper/damage.png").width > 400


def cells_of_the_tour():
    cells = json.loads((ROOT / "docs" / "tour.ipynb").read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def run_cell(cell, names):
    exec("".join(cell["source"]).replace("%matplotlib inline", ""), names)  # that only makes Jupyter show figures


def test_the_tour_runs(monkeypatch, capsys):
    """On a twentieth of the pictures, for an epoch."""
    Path("train.py").touch()  # as in a clone
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(data, "SCENES", dict(train=200, val=25, test=25))
    names = {}
    for cell in cells_of_the_tour():
        run_cell(cell, names)
        names["MORE_FLAGS"] = "--epochs 1 --device cpu"

    assert capsys.readouterr().out.count("a gain of") == 4
    logs = [(names[run] / "log.csv").read_text() for run in ("baseline", "changed")]
    assert logs[0] != logs[1]  # the change has reached training


@pytest.mark.parametrize(("opened_in", "clone"), [("clone/docs", "clone"), ("colab", "colab/tour")])
def test_the_tours_first_cell_can_be_run_again(opened_in, clone, tmp_path, monkeypatch):
    """In the same kernel, and after a restart, which goes back to the notebook's folder."""
    for folder in "clone/docs", "colab":
        Path(folder).mkdir(parents=True)
    Path("clone/train.py").touch()
    cloned = []

    def run(command, check):
        if command[0] == "git":
            cloned.append(shutil.copytree(*command[-2:]))  # like git, it refuses a folder that is there

    monkeypatch.setattr("subprocess.run", run)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for is_restart in True, False, True:
        if is_restart:
            monkeypatch.chdir(tmp_path / opened_in)
        run_cell(cells_of_the_tour()[0], dict(input=lambda _: tmp_path / "clone"))
        assert Path.cwd() == Path(sys.path[0]) == tmp_path / clone
    assert len(cloned) == (opened_in == "colab")


def test_the_tour_keeps_the_outputs_of_one_whole_run():
    cells = cells_of_the_tour()
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell["outputs"] for cell in cells[1:])
    text = "".join(line for cell in cells for output in cell["outputs"] for line in output.get("text", []))
    assert text.count("a gain of") == 4
    assert not re.search(r"\r|it/s|Warning|(?<!\S)/\w", text)  # progress bars, and paths of the machine that ran it
