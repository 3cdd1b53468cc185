"""Writes the folder 0.3/ with that release's own code. It needs all that .ci/run installs.

    git worktree add ../0.3 4a7f4a9 && PYTHONPATH=../0.3:tests python tests/release/freeze.py

The scripts that wrote the files of 0.1/ and 0.2/ are in this folder at 4a7f4a9.
"""

import io
import json
import runpy
import shutil
import sys
import tarfile
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright
from release import small

from decap.cli import ROOT
from decap.images.vision import SIGLIP, Backbone

HERE = Path(__file__).resolve().parent
OUT = HERE / "0.3"
SMALL = f"--backbone {SIGLIP} --grid 2 --layers 1 --width 64 --mlp 16 --length 5 --precision fp32 --device cpu"


def command(script, *flags):
    with tempfile.TemporaryFile("w+") as printed:
        with patch.object(sys, "argv", [script, *map(str, flags)]), redirect_stdout(printed):
            try:
                runpy.run_path(str(ROOT / script), run_name="__main__")
            except SystemExit as stop:
                assert stop.code in (0, 1), stop.code  # 1: some rows have failed
        printed.seek(0)
        return printed.read()


def keep_cache(folder, name):
    shutil.copytree(folder, OUT / name, ignore=shutil.ignore_patterns("*.lock", "*.digests*"))


@patch.object(Backbone, "__call__", small.photo_tower)
@patch.object(Backbone, "_text_tower", staticmethod(small.text_tower))
def runs(new_folder):
    """A run in each recipe, stopped in its second epoch; and a finished one, with its judge and some verdicts."""
    for recipe in "default", "detailed", "paper":
        folder = new_folder()
        flags = f"{SMALL} --recipe {recipe} --judged 0 --batch-size 12 --epochs 3 --warmup 4 --max-steps 8"
        command("train.py", *small.shop(folder, with_texts=recipe == "default"), *flags.split())
        shutil.copy(folder / "out" / "last.pt", OUT / f"last_{recipe}.pt")
    keep_cache(folder / "cache", "run_cache")

    folder = new_folder()
    command("train.py", *small.shop(folder), *f"{SMALL} --batch-size 19 --epochs 80 --lr 0.01".split())
    shutil.copy(folder / "out" / "best.pt", OUT / "judged.pt")
    captions = "", "a red lamp for sale", "a blue lamp for sale", "the vase is red", "this is a green clock"
    rows = [dict(image=photo, caption=caption) for photo in ("1.bmp", "10.bmp") for caption in captions]
    (folder / "rows.json").write_text(json.dumps(rows))
    flags = "--input", folder / "rows.json", "--cache-dir", folder / "cache", "--json"
    lines = command("sample.py", "--checkpoint", OUT / "judged.pt", *flags).splitlines()
    with (OUT / "outcomes.jsonl").open("w") as file:
        for row in map(json.loads, lines):
            case = dict(model="judged", photo=row["id"], given=row["original"], options={})
            outcome = dict(suspicion=round(row["suspicion"], 4)) if row["original"] else dict(caption=row["caption"])
            print(json.dumps(case | outcome), file=file)


def review(folder):
    """On the page, accepts a suggestion, rejects one and types a caption."""
    (folder / "captions.csv").write_text(small.SHEET)
    flags = "--input", folder / "captions.csv", "--images", ROOT / "assets"
    command("sample.py", *flags, "--html", folder / "page.html", "--cache-dir", folder / "cache")
    keep_cache(folder / "cache", "cache")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto((folder / "page.html").as_uri())
        tab.evaluate("accept(rowByNumber.get(1)); reject(rowByNumber.get(2)); startTyping(rowByNumber.get(3))")
        tab.get_by_label("Your caption").fill('a man, his "camera" and a café')
        tab.evaluate("finishTyping()")
        (OUT / "storage.json").write_text(json.dumps(tab.evaluate("({...localStorage})"), indent=1) + "\n")
        with tab.expect_download() as download:
            tab.evaluate("exportDecisions()")
        download.value.save_as(OUT / "decisions.json")
    command("sample.py", *flags, "--reviewed", OUT / "decisions.json", "--write-back", OUT / "reviewed.csv")


def shards(folder):
    """A Parquet shard and a tar, their results and their copies. The model is 0.1's, which needs no weights."""
    small.squares(folder)
    photos = [(folder / f"{i}.png").read_bytes() for i in range(4)] + [b"no photo"]
    captions = ["a red square at the top left", "a red red square at the top right", "", "1girl, solo, red", "a square"]
    (OUT / "shards").mkdir()
    pq.write_table(pa.table(dict(id=list(range(5)), image=photos, text=captions)), OUT / "shards" / "a.parquet")
    with tarfile.open(OUT / "shards" / "b.tar", "w") as tar:
        for i, (photo, caption) in enumerate(zip(photos, captions)):
            for name, content in (f"{i}.png", photo), (f"{i}.txt", caption.encode()):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    flags = "--input", OUT / "shards", "--output-dir", OUT / "results", "--write-back", OUT / "fixed"
    command("sample.py", "--checkpoint", HERE / "0.1" / "last_default.pt", *flags)


if __name__ == "__main__":
    if ROOT == HERE.parent.parent:
        sys.exit(__doc__)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        shards(Path(tempfile.mkdtemp(dir=scratch)))
        review(Path(tempfile.mkdtemp(dir=scratch)))
        runs(lambda: Path(tempfile.mkdtemp(dir=scratch)))
