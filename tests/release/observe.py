"""Uses of DECap through the names of version 0.1 alone, each giving plain data.

freeze.py runs them on that version and stores what they give. tests/test_release.py runs them on today's code.
"""

import argparse
import inspect
import runpy
import shutil
from dataclasses import asdict, replace
from itertools import islice, product
from pathlib import Path
from unittest.mock import patch

import batches
import cli
import denoise
import numpy as np
import torch
import vision
from PIL import Image
from records import Record

import sample
import train
from model import load_checkpoint
from noise import Edit

HERE = Path(__file__).resolve().parent
FLICKR8K = cli.ROOT / "assets" / "flickr8k.pt"
PHOTO = cli.ROOT / "assets" / "example.jpg"
RECIPES = "default", "paper"


def plain(value):
    """The value as JSON would hold it. A flagged or pinned word keeps its mark."""
    if isinstance(value, denoise.Flagged):
        return {"flagged": str(value), "favour": float(value.favour)}
    if isinstance(value, denoise.Pinned):
        return {"pinned": str(value)}
    if isinstance(value, Edit):
        return [value.op, value.at, value.word and str(value.word), float(value.confidence)]
    if isinstance(value, sample.Result):
        return plain({name: getattr(value, name) for name in ("start", "edits", "caption", "suspicion")})
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value


def parameters(function):
    """Each parameter as [name, kind, whether it may be left out]."""
    found = []
    for p in inspect.signature(function).parameters.values():
        optional = p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        found.append([p.name, p.kind.name, optional])
    return found


class Caught(Exception):
    pass


def flags(script):
    """What a command's parser takes: {flag or positional name: [its number of values, choices, whether required]}."""

    def catch(parser, *args, **options):
        raise Caught(parser)

    try:
        with patch.object(argparse.ArgumentParser, "parse_known_args", catch):
            runpy.run_path(str(cli.ROOT / script), run_name="__main__")
    except Caught as caught:
        found = {}
        for action in caught.args[0]._actions:
            for name in action.option_strings or [action.dest]:
                found[name] = [action.nargs, action.choices and list(action.choices), action.required]
        return found


# The Flickr8k model


def flickr8k():
    """The model without its backbone, and the backbone's stored features of some views of the example photo."""
    return load_checkpoint(FLICKR8K)[0], dict(enumerate(np.load(HERE / "features.npy")))


def outcome(model, tokens, photo, given="", control=(), settings=None, **options):
    with patch.object(model, "settings", replace(model.settings, **settings or {})):
        return plain(sample.run(model, [Record(photo, given=given, control=tuple(control))], tokens, **options)[0])


@torch.inference_mode()
def low_level_calls(model, tokens):
    """{name: a call of that function of the sampler}."""
    photos = model.see(torch.from_numpy(np.stack([tokens[0], tokens[1]])))
    photo = photos[:1]
    blank = model.see(torch.zeros(1, *model.backbone["shape"]))
    wrong = "a dog is holding a camera".split()
    favoured = denoise.Flagged("coat")
    favoured.favour = 6.0
    marked = ["a", denoise.Flagged("cat"), "in", "a", denoise.Pinned("purple"), favoured, "zyzzyva"]
    xs = [wrong, marked]
    ids = torch.tensor([[1, 4, 2, 9, 3], [1, 7, 8, 0, 0]])
    wanted = [(0, Edit("REPLACE", 2)), (1, Edit("REPLACE", 6, None, 0.5)), (0, Edit("INSERT", 5))]
    edits = [Edit("REPLACE", 1, "a", 0.2), Edit("REPLACE", 2, "b", 0.9), Edit("INSERT", 4, "b", 0.8)]
    edits += [Edit("DELETE", 6, None, 0.3), Edit("REPLACE", 8, "c", 0.1)]
    given = [Record(0, given="A dog is holding a camera."), Record(1, given="a man swims with a camera")]
    controlled = Record(0, given="A man with a camera.", control=("2:tall", "camera", "outside"))

    def new_words():
        ids = denoise.encoded(model, xs)
        return denoise.new_words(model, denoise.hidden(model, photos, ids), ids, xs, wanted)

    return {
        "denoise.encoded": lambda: denoise.encoded(model, xs),
        "denoise.hidden": lambda: denoise.hidden(model, photo, ids, t=3)[:, :3, :4],
        "denoise.new_words": new_words,
        "denoise.propose": lambda: denoise.propose(model, photos, xs, t=1),
        "denoise.surest": lambda: [denoise.surest(edits, count) for count in (1, 3, 5)],
        "denoise.denoise": lambda: denoise.denoise(model, photos, xs, steps=4, first_t=4),
        "denoise.doubt": lambda: denoise.doubt(model, photos, blank, [wrong, ["a", denoise.Pinned("dog"), "swims"]]),
        "denoise.likeliest_slips": lambda: denoise.likeliest_slips(model, photo, blank, wrong),
        "denoise.careful": lambda: denoise.careful(model, photo, blank, wrong, caution=0.82),
        "denoise.best_slot": lambda: denoise.best_slot(model, photo, [denoise.Flagged("a")] * 10, "coat", range(1, 10)),
        "sample.controls": lambda: sample.controls(controlled),
        "sample.random_start": lambda: sample.random_start(model, photo, Record(0, control=("coat", "9:sky")), 10, 1),
        "sample.given_start": lambda: sample.given_start(controlled),
        "sample.result_of": lambda: sample.result_of(("A dog!", ["a", "dog"]), [[Edit("REPLACE", 2, "man")]], 0.5),
        "sample.write": lambda: sample.write(model, photos, [Record(0), Record(1)], steps=None, seed=0),
        "sample.correct": lambda: [sample.correct(model, photos, given, steps, caution=0.82) for steps in (None, 3)],
    }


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


def digest(model):
    """Eight evenly spaced values of each weight."""
    found = {}
    for name, weight in model.state_dict().items():
        found[name] = weight.flatten()[:: max(1, weight.numel() // 8)][:8]
    return found


def resumed(recipe, folder):
    flags = small_set(folder)
    (folder / "out").mkdir()
    shutil.copy(stopped(recipe), folder / "out" / "last.pt")
    train.train(train.arguments([*flags, "--resume"]))
    model, state = load_checkpoint(folder / "out" / "last.pt")
    losses = [[row["step"], row["edit_loss"], row["word_loss"]] for row in state["log"]]
    return plain(dict(step=state["step"], losses=losses, weights=digest(model)))


def dropout_mask():
    """What a seed drops. It is the same wherever PyTorch draws with the same library."""
    torch.manual_seed(0)
    return "".join("01"[kept] for kept in torch.dropout(torch.ones(64), 0.5, True).bool().tolist())


def training_calls(recipe):
    """Batches, whole and as one process's share in two parts, and a Trainer's steps on them."""
    model = load_checkpoint(stopped(recipe))[0]  # in eval mode, so without dropout
    captions = [f"a {colour} square at the top".split()[:n] for colour in ("red", "blue") for n in (2, 3, 4, 5, 6)]
    photos = [np.sin(np.arange(5 * 768) * (i + 1)).reshape(5, 768).astype(np.float16) for i in range(10)]
    whole = batches.Batches(captions, photos, model.vocabulary, model.settings)
    share = batches.Batches(captions, photos, model.vocabulary, model.settings, 3, 1, 2, 2)
    steps = [*islice(whole, 2), next(share.loader(cuda=False))]
    seen = [[[part[0][:, 0, 1], *part[1:]] for part in parts] for parts in steps]
    trainer = train.Trainer(model, "cpu")
    losses = [trainer.step(parts, 1e-3) for parts in steps]
    return plain(dict(per_epoch=whole.per_epoch, batches=seen, losses=losses, weights=digest(model)))


def file_calls(folder):
    """sample.features_of and sample.stream, each with one photo missing."""
    small_set(folder)
    captioner = sample.load(stopped("default"), "cpu")
    rows = [Record("0.png", given="a red square"), Record("gone.png"), Record("5.png", given="the top is green")]
    tokens = sample.features_of(rows, folder, captioner.backbone, folder / "cache")
    paths = {"0.png": folder / "0.png", "5.png": folder / "5.png"}
    results = sample.stream(captioner, rows, paths, None, 1.0, 0)
    features = {name: each[:, 300:304] for name, each in tokens.items()}
    return plain(dict(features=features, results=[result and [result.start, result.caption] for result in results]))


def instances():
    """One object of each class that sets attributes as it is made."""
    model = load_checkpoint(stopped("default"))[0]
    return {
        "DECap": model,
        "Block": model.blocks[0],
        "Vocabulary": model.vocabulary,
        "Backbone": vision.Backbone("pixels", 0),
        "Trainer": train.Trainer(model, "cpu"),
        "Batches": batches.Batches([["a"]], [np.zeros((5, 768))], model.vocabulary, model.settings),
    }


def settings_of(path):
    return asdict(load_checkpoint(path)[0].settings)
