"""Uses of what version 0.1 stored, each giving plain data. The JSON files here hold what that version gave."""

import shutil
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import sample
import train
from decap import cli
from decap.files.records import Record
from decap.result import Result
from model import load_checkpoint
from noise import Edit

HERE = Path(__file__).resolve().parent
FLICKR8K = cli.ROOT / "assets" / "flickr8k.pt"
PHOTO = cli.ROOT / "assets" / "example.jpg"
RECIPES = "default", "paper"


def plain(value):
    """The value as JSON would hold it."""
    if isinstance(value, Edit):
        return [value.op, value.at, value.word and str(value.word), float(value.confidence)]
    if isinstance(value, Result):
        return plain({name: getattr(value, name) for name in ("start", "edits", "caption", "suspicion")})
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value


# The Flickr8k model


def flickr8k():
    """The model without its backbone, and the backbone's stored features of some views of the example photo."""
    return load_checkpoint(FLICKR8K)[0], dict(enumerate(np.load(HERE / "features.npy")))


def outcome(model, tokens, photo, given="", control=(), settings=None, **options):
    with patch.object(model, "settings", replace(model.settings, **settings or {})):
        return plain(sample.run(model, [Record(photo, given=given, control=tuple(control))], tokens, **options)[0])


# A small run


def small_set(folder):
    """Draws 24 pictures and their captions, and gives train.py's flags for them."""
    corners = {"top left": (0, 0), "top right": (16, 0), "bottom left": (0, 16), "bottom right": (16, 16)}
    lines = ["image,caption"]
    for i, (colour, corner) in enumerate(product("red green blue yellow purple black".split(), corners)):
        x, y = corners[corner]
        picture = Image.new("RGB", (32, 32), "white")
        picture.paste(colour, (x + 2, y + 2, x + 14, y + 14))
        picture.save(folder / f"{i}.png")
        lines += [f"{i}.png,a {colour} square at the {corner}", f"{i}.png,the {corner} is {colour}"]
    (folder / "captions.csv").write_text("\n".join(lines))
    dataset = ["--dataset", str(folder / "captions.csv"), "--cache-dir", str(folder / "cache")]
    return [*dataset, "--out-dir", str(folder / "out"), "--device", "cpu"]


def stopped(recipe):
    """The last.pt of a run that version 0.1 stopped in the middle of its second epoch."""
    return HERE / f"last_{recipe}.pt"


def resumed(last, flags, folder):
    """Takes one more step of a stopped run. Gives the model and the training state from before it, and from after."""
    (folder / "out").mkdir()
    shutil.copy(last, folder / "out" / "last.pt")
    before = load_checkpoint(last)
    train.train(train.arguments([*flags, "--resume", "--max-steps", str(before[1]["step"] + 1)]))
    return before, load_checkpoint(folder / "out" / "last.pt")


def assert_it_went_on(before, after):
    """From the same weights, optimizer and step: Adam moves a weight by about the learning rate at most."""
    (old, old_state), (new, new_state) = before, after
    assert new_state["step"] == old_state["step"] + 1 and new_state["log"][:-1] == old_state["log"]
    assert new.settings == old.settings
    moves = [float((weight - old.state_dict()[name]).float().abs().max()) for name, weight in new.state_dict().items()]
    assert 0 < max(moves) < 2 * old.settings.lr
    for place, moments in old_state["optimizer"]["state"].items():
        now = new_state["optimizer"]["state"][place]
        assert now["step"] == moments["step"] + 1 and (now["exp_avg_sq"] >= 0.979 * moments["exp_avg_sq"]).all()


def settings_of(path):
    return asdict(load_checkpoint(path)[0].settings)
