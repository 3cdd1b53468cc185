"""Writes the files of this folder, by running a checkout of version 0.1 (commit bfffbf4):

git worktree add ../first bfffbf4 && PYTHONPATH=../first:tests python tests/release/freeze.py
"""

import ast
import inspect
import json
import re
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import cli
import denoise
import numpy as np
import torch
from PIL import Image, ImageOps
from release import observe
from settings import PAPER

import sample
import train

# Besides what each module defined: names that it imported, and that a user would look for there.
IMPORTED = {
    "sample": "Record Result Edit InputError BUNDLED CAUTION Backbone DECap load_checkpoint Flagged Pinned read",
    "denoise": "Edit",
    "show": "Edit Record",
    "model": "Settings Vocabulary",
    "data": "Record read",
    "evaluate": "Record read",
    "train": "Settings PAPER SIZES Batches Backbone DECap load_checkpoint save_checkpoint",
}
COMMANDS = ["sample.py", "train.py", "evaluate.py", "data.py", "noise.py"]
COMMANDS += [f"experiments/{name}.py" for name in ("bench", "paper", "plot", "yardstick")]
GIVEN = [
    "A dog is holding a camera.",
    "a man is holding a camera",
    "a man in a black coat swims holding a camera",
    "a man holding the the camera",
    "a woman in a red coat takes a picture with a Hasselblad",
    "two dogs run through the snow",
    "man in black coat camera",
]


def defined(body):
    """The public names that these statements define, and the constructor."""
    names = []
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                names += [part.id for part in ast.walk(target) if isinstance(part, ast.Name)]
    return [name for name in names if not name.startswith("_") or name in ("__call__", "__iter__")]


def names_in(name, imported):
    """{name or Class.member: its parameters, or None for a constant or a field}."""
    module = import_module(name)
    body = ast.parse(inspect.getsource(module)).body
    assert all(hasattr(module, each) for each in imported), name
    found = dict.fromkeys(imported + defined(body))
    for each in defined(body):
        value = getattr(module, each)
        if callable(value) and getattr(value, "__module__", None) == name:
            if not (inspect.isclass(value) and issubclass(value, str | Exception)):
                found[each] = observe.parameters(value)
    for node in body:
        for member in defined(node.body) if isinstance(node, ast.ClassDef) else ():
            value = getattr(getattr(module, node.name), member, None)
            is_method = inspect.isroutine(value) and callable(value)  # a cached property passes for a routine
            found[f"{node.name}.{member}"] = observe.parameters(value) if is_method else None
    return found


def attributes(instance):
    names = set(vars(instance))
    if isinstance(instance, torch.nn.Module):
        names = set(dir(instance)) - set(dir(type(instance)))
    return sorted(name for name in names if not name.startswith("_"))


def save_features(backbone):
    photo = Image.open(observe.PHOTO).convert("RGB")
    w, h = photo.size
    views = [photo, ImageOps.mirror(photo), photo.crop((0, 0, w * 2 // 3, h // 2)), photo.crop((w // 2, h // 3, w, h))]
    pixels = [np.asarray(view.resize((backbone.size,) * 2, Image.Resampling.BICUBIC)) for view in views]
    np.save(observe.HERE / "features.npy", backbone(pixels).numpy())


def cases():
    """{kind of work: the arguments of observe.outcome for each of its cases}."""
    controls = ["camera"], ["black", "7:camera"], ["Zebra", "grass"]
    return {
        "writing": [dict(photo=p, steps=n, seed=p % 2) for p in range(4) for n in (None, 1, 3, 6, 14)],
        "control words": [dict(photo=0, given=g, control=c) for g in ("", GIVEN[1]) for c in controls],
        "editing in steps": [dict(photo=n % 2, given=g, steps=n) for g in GIVEN for n in (1, 6)],
        "careful editing": [dict(photo=0, given=g, **o) for g in GIVEN for o in ({}, {"caution": 0.3})],
        "drafts": [dict(photo=p, settings=dict(drafts=n)) for p in (0, 2, 3) for n in (1, 2, 5)],
        "the paper's decoding": [
            dict(photo=0, given=g, steps=n, settings=PAPER) for g in ("", *GIVEN[:3]) for n in (None, 3, 10)
        ],
    }


def surest_with_deletes_apart(edits, count, surest=denoise.surest):
    named = {edit._replace(word=edit.word or edit.at): edit for edit in edits}
    return [named[edit] for edit in surest(list(named), count)]


def is_promised(model, tokens, case, outcome):
    """Leaves out a case that shows a fault of version 0.1, or that another CPU's rounding could turn."""

    def edits(outcome):
        return [[edit[:3] for edit in step] for step in outcome["edits"]]

    with patch.object(denoise, "surest", surest_with_deletes_apart):  # two DELETEs yielded to each other
        nudged = {
            photo: each * (1 + 1e-3 * np.sin(np.arange(each.shape[1], dtype="f4"))) for photo, each in tokens.items()
        }
        other = observe.outcome(model, nudged, **case)
    wrong_article = re.search(r"(?i)\ba [aeiou]|\ban [^aeiou]", outcome["caption"])
    return edits(other) == edits(outcome) and not wrong_article


def outcomes(model, tokens):
    found = {}
    for kind, many in cases().items():
        pairs = [[case, observe.outcome(model, tokens, **case)] for case in many]
        found[kind] = [pair for pair in pairs if is_promised(model, tokens, *pair)]
        print(f"{kind}: {len(found[kind])} of {len(many)} cases", file=sys.stderr)
    return found


def stop_a_run(recipe, folder):
    flags = (
        f"--recipe {recipe} --backbone pixels --layers 1 --width 64 --mlp 16 --batch-size 8 --epochs 3 --max-steps 8"
    )
    train.train(train.arguments(observe.small_set(folder) + flags.split()))
    shutil.copy(folder / "out" / "last.pt", observe.stopped(recipe))


def save(name, content, folder=observe.HERE):
    """JSON with a line for each entry, and numbers to six places."""
    content = json.loads(json.dumps(content), parse_float=lambda number: round(float(number), 6))
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(scratch):
    def folder():
        return Path(tempfile.mkdtemp(dir=scratch))

    if cli.ROOT == observe.HERE.parent.parent:
        sys.exit(__doc__)
    files = sorted([*cli.ROOT.glob("*.py"), *cli.ROOT.glob("experiments/*.py")])
    modules = [".".join(file.relative_to(cli.ROOT).with_suffix("").parts) for file in files]
    save("names", {name: names_in(name, IMPORTED.get(name, "").split()) for name in modules if name != "test_decap"})
    save("flags", {script: observe.flags(script) for script in COMMANDS})

    captioner = sample.load(observe.FLICKR8K, "cpu")
    save_features(captioner.backbone)
    model, tokens = observe.flickr8k()
    save("outcomes", outcomes(model, tokens))
    with torch.inference_mode():
        save("calls", {name: observe.plain(call()) for name, call in observe.low_level_calls(model, tokens).items()})

    runs = {"dropout": observe.dropout_mask(), "flickr8k settings": observe.settings_of(observe.FLICKR8K)}
    runs["example"] = [captioner(observe.PHOTO, given).caption for given in ("", GIVEN[0])]
    for recipe in observe.RECIPES:
        stop_a_run(recipe, folder())
        runs[f"{recipe} resumed"] = observe.resumed(recipe, folder())
        runs[f"{recipe} calls"] = observe.training_calls(recipe)
    runs["files"] = observe.file_calls(folder())
    runs["attributes"] = {name: attributes(instance) for name, instance in observe.instances().items()}
    save("runs", runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
