"""Writes the folder 0.4/ with that release's own code. It needs all that .ci/run installs.

    git worktree add ../0.4 0c6fa6e && PYTHONPATH=../0.4:tests python tests/release/freeze.py

The scripts that wrote the earlier folders are in this folder at 4a7f4a9 (0.1 and 0.2) and at 0c6fa6e (0.3).
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import sync_playwright
from release import small

import sample
from decap.cli import ROOT
from decap.images.vision import SIGLIP, Backbone
from model import load_checkpoint

HERE = Path(__file__).resolve().parent
OUT = HERE / "0.4"
SMALL = "--grid 2 --layers 1 --width 64 --mlp 16 --length 5 --precision fp32 --device cpu"
STOPPED = "--epochs 3 --warmup 4 --max-steps 8"
fake_photos = patch.object(Backbone, "__call__", small.photo_tower)
fake_texts = patch.object(Backbone, "_text_tower", staticmethod(small.text_tower))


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
    shutil.copytree(folder, OUT / name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.lock", "*.digests*"))


def write_json(name, table):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items()]
    (OUT / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def stopped(name, train, flags, folder):
    """Keeps a run that was stopped in its second epoch, and gives the losses of the step that comes next."""
    train(*flags, *f"{SMALL} {STOPPED}".split())
    shutil.copy(folder / "out" / "last.pt", OUT / f"last_{name}.pt")
    if name not in ("gist", "default"):  # judged.pt is the default recipe's
        shutil.copy(folder / "out" / "best.pt", OUT / f"best_{name}.pt")
    train(*flags, "--resume", "--max-steps", 9, "--device", "cpu")
    row = load_checkpoint(folder / "out" / "last.pt")[1]["log"][-1]
    return [row["edit_loss"], row["word_loss"]]


def runs(new_folder):
    """A half-done run of the seven files alone, and one in each recipe."""
    next_losses = {}
    folder = new_folder()
    for script in "model noise train sample evaluate data".split():
        shutil.copy(ROOT / f"{script}.py", folder)

    def alone(*flags):
        environment = os.environ | dict(PYTHONPATH="")
        subprocess.run([sys.executable, "train.py", *map(str, flags)], cwd=folder, env=environment, check=True)

    def beside(*flags):
        command("train.py", *flags)

    pixels = "--backbone", "pixels", "--batch-size", 3
    next_losses["alone"] = stopped("alone", alone, [*small.named_set(folder), *pixels], folder)
    (OUT / "npy").mkdir()
    spec = load_checkpoint(OUT / "last_alone.pt")[0].backbone
    for split, photos in small.photos_by_split(folder).items():
        shutil.copyfile(folder / "cache" / small.npy_name(spec, photos), OUT / "npy" / f"{split}.npy")

    for name, recipe in {"paper": "paper", "no-text": "no-text", "gist": "no-text --gist 1"}.items():
        folder = new_folder()
        flags = *small.named_set(folder), *pixels, "--recipe", *recipe.split()
        next_losses[name] = stopped(name, beside, flags, folder)
    keep_cache(folder / "cache", "run_cache")

    with fake_photos, fake_texts:
        for name in "default", "detailed":
            folder = new_folder()
            flags = f"--backbone {SIGLIP} --recipe {name} --judged 0 --batch-size 12".split()
            next_losses[name] = stopped(name, beside, small.shop(folder, name == "default") + flags, folder)
        keep_cache(folder / "cache", "run_cache")

        folder = new_folder()
        beside(*small.shop(folder), *f"{SMALL} --backbone {SIGLIP} --batch-size 19 --epochs 80 --lr 0.01".split())
        shutil.copy(folder / "out" / "best.pt", OUT / "judged.pt")
    write_json("next_losses.json", next_losses)


def checkpoints(folder):
    """Every stored checkpoint, by name, with the models that the releases came with."""
    files = {file.relative_to(HERE).as_posix(): file for file in sorted(HERE.glob("*/*.pt"))}
    for release, source in small.BUNDLED.items():
        files[f"{release}/bundled"] = folder / f"{release}.pt"
        files[f"{release}/bundled"].write_bytes(subprocess.check_output(["git", "show", source], cwd=ROOT))
    return files


def outcome(captioner, case, photos, cache_dir):
    options = dict(case["options"], cache_dir=cache_dir, quick=True)
    settings = captioner.model.settings
    captioner.model.settings = replace(settings, **options.pop("settings", {}))
    [result] = captioner.many([photos / case["photo"]], [case["given"]], **options)
    captioner.model.settings = settings
    return dict(caption=result.caption) if "caption" in case else dict(suspicion=round(result.suspicion, 4))


def outcomes(folder):
    """What this release's arithmetic makes of each checkpoint; and this release's own answers to 0.2's cases."""
    files = checkpoints(folder)
    logits = {name: small.logits(load_checkpoint(file)[0]) for name, file in files.items()}
    write_json("logits.json", {name: [round(x, 4) for x in row] for name, row in logits.items()})

    small.shop(folder)
    own, suspicions = [], {}
    for release in small.BUNDLED:
        cases = small.cases("0.2" if release == "0.4" else release)
        for model in dict.fromkeys(case["model"] for case in cases):
            chosen = [case for case in cases if case["model"] == model]
            if model == "judged":
                with fake_photos, fake_texts:
                    captioner = sample.load(files[f"{release}/judged.pt"], "cpu")
                    found = [outcome(captioner, case, folder, None) for case in chosen]
            else:
                if release == "0.4":  # its captions by editing, and its verdicts
                    chosen = [case for case in chosen if case["given"]]
                else:
                    shutil.copytree(HERE / "0.2" / "cache", folder / release)
                captioner = sample.load(files[f"{release}/bundled"], "cpu")
                found = [outcome(captioner, case, ROOT / "assets", folder / release) for case in chosen]
            suspicions[f"{release}/{model}"] = [each["suspicion"] for each in found if "suspicion" in each]
            if release == "0.4":
                own += [case | each for case, each in zip(chosen, found)]
    keep_cache(folder / "0.4", "cache")
    (OUT / "outcomes.jsonl").write_text("".join(json.dumps(case) + "\n" for case in own))
    write_json("suspicions.json", suspicions)


def review(folder):
    """On the page, accepts a suggestion, rejects one and types a caption."""
    (folder / "captions.csv").write_text(small.SHEET)
    flags = "--input", folder / "captions.csv", "--images", ROOT / "assets"
    bold = "--quick", "--caution", 0.3
    command("sample.py", *flags, "--html", folder / "page.html", "--cache-dir", folder / "cache", *bold)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto((folder / "page.html").as_uri())
        tab.evaluate("accept(inOrder[0]); reject(inOrder[1]); startTyping(inOrder[2])")
        tab.get_by_label("Your caption").fill('a man, his "camera" and a café')
        tab.evaluate("finishTyping()")
        (OUT / "storage.json").write_text(json.dumps(tab.evaluate("({...localStorage})"), indent=1) + "\n")
        with tab.expect_download() as download:
            tab.evaluate("exportDecisions()")
        download.value.save_as(OUT / "decisions.json")
    command("sample.py", *flags, "--reviewed", OUT / "decisions.json", "--write-back", OUT / "reviewed.csv")


def shards(folder):
    """The results and the copies of 0.3's Parquet shard and tar. The model is 0.1's, which needs no weights."""
    shutil.copytree(HERE / "0.3" / "shards", folder / "shards")
    flags = "--input", folder / "shards", "--output-dir", folder / "results", "--write-back", folder / "fixed"
    command("sample.py", "--checkpoint", HERE / "0.1" / "last_default.pt", *flags)
    shutil.copytree(folder, OUT, dirs_exist_ok=True)


if __name__ == "__main__":
    if ROOT == HERE.parent.parent:
        sys.exit(__doc__)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch, small.without_bf16():

        def new_folder():
            return Path(tempfile.mkdtemp(dir=scratch))

        runs(new_folder)
        shards(new_folder())
        review(new_folder())
        outcomes(new_folder())
