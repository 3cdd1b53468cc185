"""Uses of what version 0.2 stored, each giving plain data. The JSON files in 0.2/ hold what that version gave."""

import hashlib
import random
import shutil
from dataclasses import asdict
from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from PIL import Image
from release import observe
from release.observe import plain

import train
from decap import cli
from decap.commands.options import settings_for as settings_of_flags
from decap.files.records import Record
from decap.images import vision
from model import load_checkpoint

HERE = observe.HERE / "0.2"
PHOTOS = {name: cli.ROOT / "assets" / name for name in ("example.jpg", "cat.jpg")}
JUDGED = HERE / "judged.pt"
COLOURS = "red green blue yellow".split()
THINGS = "mug lamp chair kettle vase clock".split()
SHEET = """image,caption,note
example.jpg,a dog is holding a camera,"first, and wrong"
cat.jpg,a dog is looking at the camera,
example.jpg,a man is holding a camera,right
cat.jpg,a close up of a cat,undecided
"""


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def outcome(run, photo, given="", control=(), **options):
    """`run` takes rows and the options of sample.run."""
    [result] = run([Record(photo, given=given, control=tuple(control))], **options)
    doubts = [[doubt.at, doubt.word, doubt.suspicion, doubt.alternatives] for doubt in result.doubts]
    return plain(result) | dict(status=result.status, doubts=doubts, unjudged=result.unjudged, proposal=result.proposal)


# The bundled model


def features(captioner, cache_dir):
    tokens = vision.cached(captioner.backbone, list(PHOTOS.values()), cache_dir)
    return {name: tokens[path] for name, path in PHOTOS.items()}


def cached_values(captioner, cache_dir):
    """A few numbers of each photo and of a sentence."""
    photos = {name: tokens[:, :3] for name, tokens in features(captioner, cache_dir).items()}
    return plain([photos, captioner.backbone.embed(["a man is holding a camera"], cache_dir)[:, :8]])


def sheet(folder):
    """Writes the caption file that decisions.json is about, and gives sample.py's flags for it."""
    (folder / "captions.csv").write_bytes(SHEET.encode())
    return ["--input", str(folder / "captions.csv"), "--images", str(cli.ROOT / "assets")]


# Small runs. Their backbone is SigLIP by name, but its features and word vectors are made up.


@cache
def _vector(word):
    rng = random.Random(word)
    return torch.tensor([rng.random() - 0.5 for _ in range(768)])


def made_up_embed(texts):
    sums = [sum(_vector(word) * (1 if word in COLOURS + THINGS else 0.2) for word in text.split()) for text in texts]
    return F.normalize(torch.stack(sums), dim=-1)


def made_up_features(colour, thing):
    return made_up_embed([f"{colour} {thing}", colour, thing, f"{thing} {colour} {thing}", "wall"]).half()


def small_set(folder):
    """Writes 24 pictures, their captions and some without pictures, and gives train.py's flags for them."""
    lines = ["image,caption,split"]
    for i, (colour, thing) in enumerate(product(COLOURS, THINGS)):
        picture = Image.new("RGB", (4, 4), (COLOURS.index(colour), THINGS.index(thing), 0))
        picture.save(folder / f"{i}.bmp")  # the cache goes by a file's bytes, and a PNG's vary with the library
        for caption in f"a {colour} {thing} for sale", f"the {thing} is {colour}", f"this is a {colour} {thing}":
            lines.append(f"{i}.bmp,{caption},{'train' if i % 5 else 'val'}")
    (folder / "captions.csv").write_text("\n".join(lines))
    texts = [f"a {colour} {thing} on a shelf" for colour, thing in product(COLOURS, THINGS)]
    (folder / "texts.txt").write_text("\n".join(texts))
    flags = ["--dataset", folder / "captions.csv", "--cache-dir", folder / "cache", "--out-dir", folder / "out"]
    return [*map(str, flags), "--device", "cpu"]


def run_flags(recipe, folder):
    more = ["--add-captions", str(folder / "texts.txt")] if recipe == "default" else []
    return small_set(folder) + more


def stopped(recipe):
    """The last.pt of a run that version 0.2 stopped in the middle of its second epoch."""
    return HERE / f"last_{recipe}.pt"


def resumed(recipe, folder):
    """The photos' features come from the cache that the run began with."""
    shutil.copytree(HERE / "run_cache", folder / "cache")
    return observe.resumed(stopped(recipe), run_flags(recipe, folder), folder)


def small_judge():
    """A model with a judge, and the features of each of the small set's pictures."""
    tokens = {
        f"{colour} {thing}": made_up_features(colour, thing).numpy() for colour, thing in product(COLOURS, THINGS)
    }
    return load_checkpoint(JUDGED)[0], tokens


def settings_for(flags, earlier=None, resuming=False):
    """What train.py's flags come to, alone or over a stopped run's settings."""
    settings = earlier and load_checkpoint(stopped(earlier))[0].settings
    return asdict(settings_of_flags(train.arguments(flags.split()), settings, resuming))
