"""The small data sets that the stored runs, decisions and results are about. They are drawn again for each test."""

import random
from functools import cache
from itertools import product
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image

from model import load_checkpoint

COLOURS = "red green blue yellow".split()
THINGS = "mug lamp chair kettle vase clock".split()
SHEET = """image,caption,note
example.jpg,a dog is holding a camera,"first, and wrong"
cat.jpg,a dog is looking at the camera,
example.jpg,a man is holding a camera,right
cat.jpg,a close up of a cat,undecided
"""


def squares(folder):
    """Writes release 0.1's 24 pictures and their captions, and gives train.py's flags for them."""
    corners = {"top left": (0, 0), "top right": (16, 0), "bottom left": (0, 16), "bottom right": (16, 16)}
    lines = ["image,caption"]
    for i, (colour, corner) in enumerate(product("red green blue yellow purple black".split(), corners)):
        x, y = corners[corner]
        picture = Image.new("RGB", (32, 32), "white")
        picture.paste(colour, (x + 2, y + 2, x + 14, y + 14))
        picture.save(folder / f"{i}.png")
        lines += [f"{i}.png,a {colour} square at the {corner}", f"{i}.png,the {corner} is {colour}"]
    (folder / "captions.csv").write_text("\n".join(lines))
    return _flags(folder)


def shop(folder, with_texts=False):
    """The same for later releases. Their backbone is SigLIP by name, but its two towers are the ones below."""
    lines = ["image,caption,split"]
    for i, (colour, thing) in enumerate(product(COLOURS, THINGS)):
        picture = Image.new("RGB", (4, 4), (COLOURS.index(colour), THINGS.index(thing), 0))
        picture.save(folder / f"{i}.bmp")  # the cache goes by a file's bytes, and a PNG's vary with the library
        for caption in f"a {colour} {thing} for sale", f"the {thing} is {colour}", f"this is a {colour} {thing}":
            lines.append(f"{i}.bmp,{caption},{'train' if i % 5 else 'val'}")
    (folder / "captions.csv").write_text("\n".join(lines))
    texts = [f"a {colour} {thing} on a shelf" for colour, thing in product(COLOURS, THINGS)]
    (folder / "texts.txt").write_text("\n".join(texts))
    return _flags(folder) + (["--add-captions", folder / "texts.txt"] if with_texts else [])


def _flags(folder):
    return ["--dataset", folder / "captions.csv", "--cache-dir", folder / "cache", "--out-dir", folder / "out"]


@cache
def _vector(word):
    rng = random.Random(word)
    return torch.tensor([rng.random() - 0.5 for _ in range(768)])


def text_tower(texts):
    sums = [sum(_vector(word) * (1 if word in COLOURS + THINGS else 0.2) for word in text.split()) for text in texts]
    return F.normalize(torch.stack(sums), dim=-1)


def _features(colour, thing):
    return text_tower([f"{colour} {thing}", colour, thing, f"{thing} {colour} {thing}", "wall"]).half()


def photo_tower(backbone, pixels):
    return torch.stack([_features(COLOURS[picture[0, 0, 0]], THINGS[picture[0, 0, 1]]) for picture in pixels])


def judged(release):
    """A release's small model with a judge, and the features of each picture, by such names as "red lamp"."""
    tokens = {f"{colour} {thing}": _features(colour, thing).numpy() for colour, thing in product(COLOURS, THINGS)}
    return load_checkpoint(Path(__file__).parent / release / "judged.pt")[0], tokens
