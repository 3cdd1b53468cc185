"""Writes the folder 0.2/, by running a checkout of that version (commit c08631a). It needs all that .ci/run installs.

git worktree add ../second c08631a && PYTHONPATH=../second:tests python tests/release/freeze_0_2.py
"""

import json
import runpy
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cli
import moved
import numpy as np
import torch
import vision
from release import freeze, observe
from release import observe_0_2 as uses

import sample
import train

# Besides what each module defined or forwarded: names that it imported, and that a user would look for there.
IMPORTED = {
    "sample": """Result InputError BUNDLED FLICKR8K CAUTION DECap load_checkpoint Decoding decode controls
        KEPT CHANGED UNJUDGED MISMATCH""",
    "model": "Settings Vocabulary",
    "data": "Record read find_photos",
    "evaluate": "Record read",
    "train": """Settings PAPER SIZES DATASETS WITH_TEXT_TOWER Batches Trainer learning_rate PRECISIONS best_precision
        Backbone CLIP SIGLIP DECap load_checkpoint save_checkpoint""",
    "vision": "CLIP DINO SIGLIP is_dinov2 open_photo",
    "records": "photo_key",
    "result": "Edit",
}
NO_FLAGS = "extra_metrics", "peers"
RIGHT = {
    "example.jpg": ["a man is holding a camera", "a man in a black coat takes a picture"],
    "cat.jpg": ["a close up of a cat", "a cat is looking at the camera"],
}
WRONG = {
    "example.jpg": ["a dog is holding a camera", "a man is holding a pizza", "a red bus is parked on a city street"],
    "cat.jpg": ["a close up of a horse", "a dog is looking at the camera", "a cat is looking at the the camera"],
}
SMALL = f"--backbone {vision.SIGLIP} --grid 2 --layers 1 --width 64 --mlp 16 --length 5 --precision fp32"
SETTINGS = [
    dict(flags="--dataset shapes"),
    dict(flags="--dataset shapes --size small --recipe paper --T 6"),
    dict(flags=f"--dataset x.csv --backbone {vision.SIGLIP}"),
    dict(flags=f"--dataset x.csv --backbone {vision.SIGLIP} --size tiny --recipe paper --drafts 2"),
    dict(flags=f"--dataset flickr8k --backbone {vision.DINO}"),
    dict(flags=f"--dataset flickr30k_ee --backbone {vision.SIGLIP} --lr 0.001"),
    dict(flags="--dataset coco_ee --recipe paper"),
    dict(flags=f"--dataset x.csv --backbone {vision.SIGLIP}", earlier="default"),
    dict(flags=f"--dataset x.csv --backbone {vision.SIGLIP}", earlier="paper"),
    dict(flags=f"--dataset x.csv --backbone {vision.SIGLIP} --recipe default", earlier="paper"),
    dict(flags="--dataset x.csv --epochs 9", earlier="default", resuming=True),
]
save = partial(freeze.save, folder=uses.HERE)


def names_and_flags():
    files = [file.relative_to(cli.ROOT) for folder in (".", "review", "experiments") for file in py_files(folder)]
    files = [file for file in files if file.stem not in ("setup", "conftest", "test_decap", "__init__")]
    names = {}
    for file in files:
        name = ".".join(file.with_suffix("").parts)
        forwarded = " ".join(moved.MOVED.get(name, {}).values()).split()
        others = [each for each in IMPORTED.get(name, "").split() + forwarded if not each.startswith("_")]
        names[name] = freeze.names_in(name, others)
    save("names", names)
    commands = [file for file in files if '== "__main__"' in (cli.ROOT / file).read_text("utf-8")]
    commands = [file.as_posix() for file in commands if file.stem not in (*NO_FLAGS, "cli")]
    save("flags", {script: observe.flags(script) for script in commands})


def py_files(folder):
    return sorted((cli.ROOT / folder).glob("*.py"))


def steady(run, tokens, cases):
    """Each case with its outcome, but for those that another CPU's rounding could turn."""

    def without_numbers(outcome):
        return json.loads(json.dumps(outcome), parse_float=lambda _: 0)

    nudged = {photo: each * (1 + 1e-3 * np.sin(np.arange(each.shape[1], dtype="f4"))) for photo, each in tokens.items()}
    kept = []
    for case in cases:
        outcome, other = (uses.outcome(partial(run, tokens=each), **case) for each in (tokens, nudged))
        if without_numbers(outcome) == without_numbers(other):
            kept.append([case, outcome])
    print(f"{len(kept)} of {len(cases)} cases", file=sys.stderr)
    return kept


def keep_cache(folder, name, *suffixes):
    shutil.rmtree(uses.HERE / name, ignore_errors=True)
    (uses.HERE / name).mkdir()
    for file in folder.iterdir():
        if file.suffix in suffixes:
            shutil.copy(file, uses.HERE / name)


def bundled_model(cache_dir):
    def each_of(captions, **options):
        return [dict(photo=photo, given=given, **options) for photo in captions for given in captions[photo]]

    captioner = sample.load(device="cpu")
    tokens = uses.features(captioner, cache_dir)
    cases = {
        "writing": [dict(photo=p, steps=n, seed=seed) for p in tokens for n, seed in ((None, 0), (10, 1), (3, 0))],
        "control words": [dict(photo=p, control=c) for p in tokens for c in (["camera"], ["black", "7:outside"])],
        "editing in steps": each_of(WRONG, steps=3),
        "right captions": each_of(RIGHT),
        "wrong captions": each_of(WRONG),
    }
    run = partial(captioner.run, cache_dir=cache_dir)
    save("outcomes", {kind: steady(run, tokens, many) for kind, many in cases.items()})
    with torch.inference_mode():
        calls = uses.low_level_calls(captioner.model, tokens)
        save("calls", {name: observe.plain(call()) for name, call in calls.items()})
    found = {"bundled": uses.sha256(cli.BUNDLED), "cached": uses.cached_values(captioner, cache_dir)}
    keep_cache(cache_dir, "cache", ".features", ".texts")
    return found | {"bundled settings": observe.settings_of(cli.BUNDLED)}


def command(*flags):
    with patch.object(sys, "argv", ["sample.py", *map(str, flags)]):
        runpy.run_path(str(cli.ROOT / "sample.py"), run_name="__main__")


def review(folder, cache_dir):
    """Accepts a suggestion, rejects one and types a caption, on the page. Gives the file as it is written back."""
    from playwright.sync_api import sync_playwright

    flags = uses.sheet(folder)
    command(*flags, "--html", folder / "page.html", "--cache-dir", cache_dir)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto((folder / "page.html").as_uri())
        tab.evaluate("accept(rowByNumber.get(1)); reject(rowByNumber.get(2))")
        tab.evaluate("caption => decide([[rowByNumber.get(3), { caption }]])", 'a man, his "camera" and a café')
        with tab.expect_download() as download:
            tab.evaluate("exportDecisions()")
        download.value.save_as(uses.HERE / "decisions.json")
    command(*flags, "--reviewed", uses.HERE / "decisions.json", "--write-back", folder / "fixed.csv")
    return (folder / "fixed.csv").read_bytes().decode()


def photo_tower(backbone, pixels):
    corners = [picture[0, 0] for picture in pixels]
    return torch.stack([uses.made_up_features(uses.COLOURS[red], uses.THINGS[green]) for red, green, _ in corners])


@patch.object(vision.Backbone, "__call__", photo_tower)
@patch.object(vision.Backbone, "_text_tower", staticmethod(uses.made_up_embed))
def small_runs(new_folder):
    for recipe in observe.RECIPES:
        folder = new_folder()
        flags = f"{SMALL} --recipe {recipe} --judged 0 --batch-size 12 --epochs 3 --warmup 4 --max-steps 8"
        train.train(train.arguments(uses.run_flags(recipe, folder) + flags.split()))
        shutil.copy(folder / "out" / "last.pt", uses.stopped(recipe))
    keep_cache(folder / "cache", "run_cache", ".features")

    folder = new_folder()
    train.train(train.arguments(uses.small_set(folder) + f"{SMALL} --batch-size 19 --epochs 80 --lr 0.01".split()))
    shutil.copy(folder / "out" / "best.pt", uses.JUDGED)


def small_verdicts():
    model, tokens = uses.small_judge()
    captions = "", "a red lamp for sale", "a blue lamp for sale", "the vase is red", "this is a green clock"
    cases = [dict(photo=photo, given=given) for photo in ("red lamp", "green vase") for given in captions]
    cases += [case | dict(caution=0.1) for case in cases[2:4]]
    return steady(partial(sample.run, model, embed=uses.made_up_embed), tokens, cases)


def main(scratch):
    def folder():
        return Path(tempfile.mkdtemp(dir=scratch))

    if cli.ROOT == observe.HERE.parent.parent:
        sys.exit(__doc__)
    names_and_flags()
    small_runs(folder)
    runs = {"verdicts": small_verdicts(), "settings": [[case, uses.settings_for(**case)] for case in SETTINGS]}
    for recipe in observe.RECIPES:
        runs[f"{recipe} resumed"] = uses.resumed(recipe, folder())
        runs[f"{recipe} calls"] = observe.training_calls(recipe)
    runs["dropout"] = observe.dropout_mask()
    runs["attributes"] = {name: freeze.attributes(instance) for name, instance in observe.instances().items()}
    cache_dir = folder()
    runs |= bundled_model(cache_dir)
    runs["written back"] = review(folder(), cache_dir)
    save("runs", runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
