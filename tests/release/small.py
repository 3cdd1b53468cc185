"""The small data sets that the stored runs, decisions and results are about. They are drawn again for each test."""

import hashlib
import json
import random
from functools import cache
from itertools import product
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from PIL import Image

from model import load_checkpoint

BUNDLED = {  # the model that each release came with, as `git show` takes it
    "0.1": "0c6fa6e:assets/flickr8k.pt",
    "0.2": "c08631a:assets/everyday.pt",
    "0.3": "4a7f4a9:assets/everyday.pt",
    "0.4": "0c6fa6e:assets/everyday.pt",
}
COLOURS = "red green blue yellow".split()
THINGS = "mug lamp chair kettle vase clock".split()
CORNERS = {"top left": (0, 0), "top right": (16, 0), "bottom left": (0, 16), "bottom right": (16, 16)}
SHEET = """image,caption,note
example.jpg,a dog is holding a camera,"first, and wrong"
cat.jpg,a dog is looking at the camera,
example.jpg,a man is holding a camera,right
cat.jpg,a close up of a cat,undecided
"""


def squares(folder):
    """Writes release 0.1's 24 pictures and their captions, and gives train.py's flags for them."""
    lines = ["image,caption"]
    for i, (colour, corner) in enumerate(product("red green blue yellow purple black".split(), CORNERS)):
        x, y = CORNERS[corner]
        picture = Image.new("RGB", (32, 32), "white")
        picture.paste(colour, (x + 2, y + 2, x + 14, y + 14))
        picture.save(folder / f"{i}.png")
        lines += [f"{i}.png,a {colour} square at the {corner}", f"{i}.png,the {corner} is {colour}"]
    (folder / "captions.csv").write_text("\n".join(lines))
    return _flags(folder)


def named_set(folder):
    """The squares as an editing set in COCO-EE's layout, with train.py's flags for it."""
    for split, colours in dict(train="red green blue yellow", val="purple red").items():
        rows = []
        for colour, (corner, (x, y)) in product(colours.split(), list(CORNERS.items())[:2]):
            number = len(list(folder.glob("*.jpg"))) + 1
            picture = Image.new("RGB", (32, 32), "white")
            picture.paste(colour, (x + 2, y + 2, x + 14, y + 14))
            picture.save(folder / f"{number:012}.jpg", "BMP")  # whose bytes are the same with any library
            for caption in f"a {colour} square at the {corner}", f"the {corner} is {colour}":
                rows.append({"image_id": number, "Ref-Cap": "a blue square at the top", "GT-Cap": caption})
        (folder / f"COCO_EE_{split}.json").write_text(json.dumps(rows))
    return ["--dataset", "coco_ee", "--data-dir", folder, *_flags(folder)[2:]]


def npy_name(spec, photos):
    """What data.py of release 0.4 called these photos' features. It went by where they lay, and by their times."""
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime) for path in photos]
    return hashlib.sha256(ascii([spec, stamps]).encode()).hexdigest()[:16] + ".npy"


def photos_by_split(folder):
    photos = sorted(folder.glob("*.jpg"))
    return dict(train=photos[:8], val=photos[8:])


def shop(folder, with_texts=False):
    """Things for sale, from release 0.2 on. Their backbone is SigLIP by name, but its two towers are the ones below."""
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


@torch.no_grad()
def logits(model):
    """Some of the network's outputs for a made-up photo and caption, in float32, which any CPU repeats."""
    tokens, channels = model.backbone["shape"]
    features = (torch.arange(2.0 * tokens * channels).double() ** 2 / 7).sin().float().view(2, tokens, channels)
    ids = torch.tensor([[1, 4, 9, 2, 6, 5], [1, 7, 3, 8, 0, 0]])  # with the mask, an unknown word and padding
    ops, words = model(features / channels**0.5, ids, torch.tensor([2, 5]), torch.tensor([3, 7]))
    return [*ops[[0, 3, 7]].flatten().tolist(), *words[:, 4:10].flatten().tolist()]


def cases(release):
    """What a release's models were asked, each with the caption or the suspicion that it gave."""
    return list(map(json.loads, (Path(__file__).parent / release / "outcomes.jsonl").read_text().splitlines()))


def without_bf16():
    """Any CPU then computes in float32."""
    return patch.multiple(torch.cpu, create=True, get_capabilities=dict, _is_avx512_bf16_supported=bool)
