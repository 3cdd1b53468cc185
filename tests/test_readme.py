"""The README's and the docs' examples run."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import data
from decap.cli import ROOT


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user_cache"))
    Path("assets").symlink_to(ROOT / "assets")


def test_the_readmes_commands_run(command, monkeypatch):
    """Each `python` line, but for those that need a data set from elsewhere. The toy and training are cut short."""
    monkeypatch.setattr(data, "SCENES", dict(train=200, val=10, test=10))
    Path("photos").mkdir()
    for i in range(4):
        shutil.copy(ROOT / "assets" / "cat.jpg", f"photos/{i}.jpg")
    Path("captions.csv").write_text("image,caption\n" + "".join(f"{i}.jpg,a cat looks up\n" for i in range(4)))
    Path("descriptions.txt").write_text("a tortoiseshell cat\n")
    decision = dict(row=1, image="0.jpg", original="a cat looks up", caption="a cat")
    Path("captions-csv.decisions.json").write_text(json.dumps([decision]))

    readme = (ROOT / "README.md").read_text("utf-8").replace("scenes/4000.png", "scenes/200.png")
    lines = re.findall(r"(?m)^python (\w+\.py .*)", readme)
    lines = [line for line in lines if not re.search("--dataset (coco|flickr)|data.py|out/best.pt", line)]
    assert len(lines) >= 10
    for line in lines:
        assert command(*shlex.split(line, comments=True), *["--max-steps", 2] * line.startswith("train"))[2] == 0, line
    assert Path("fixed.csv").read_text().startswith("image,caption\n0.jpg,a cat\n1.jpg,a cat looks up\n")


def printed_by(page, capsys):
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / page).read_text("utf-8"))[1], {})
    return capsys.readouterr().out.splitlines()


def test_the_readmes_python_captions_the_man_and_corrects_the_dog(capsys):
    written, *doubts, corrected = printed_by("README.md", capsys)
    assert {"man", "person", "photographer"} & set(written.split()) and re.search(r"\b(camera|picture|photo)", written)
    assert max(doubts, key=lambda line: float(line.split()[1])).startswith("dog ")
    assert corrected == "changed A close up of a cat with green eyes."


def test_the_forking_guides_python_captions_the_man_in_two_ways(capsys):
    paced, literal = printed_by("docs/forking.md", capsys)
    assert paced != literal and {"man", "person", "photographer"} & set(paced.split())


def test_every_link_between_the_docs_leads_to_a_heading():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)
