"""The data (paper, section 4.1): the named sets and the toys, captions as words, and photos as a backbone's features.

    python data.py coco_ee    # downloads it

Read as far as `with_features`. The rest is plumbing, and the helpers that all the scripts share. torch is imported only
where it is needed, as scoring a file of captions does without it.
"""

import argparse
import gc
import glob
import json
import os
import random
import re
import shutil
import socket
import sys
import threading
import unicodedata
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, wraps
from hashlib import sha256
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import Timer
from typing import Any, NamedTuple, NoReturn

import numpy as np
from filelock import FileLock
from PIL import ExifTags, Image, ImageDraw, ImageOps, PngImagePlugin
from tqdm import tqdm

from noise import MASK, ratio


@dataclass(slots=True)
class Row:
    image_id: int | str  # a COCO or Flickr number, or a file's name
    caption: str = ""  # the right one: a GT-Cap
    given: str = ""  # one to edit: a Ref-Cap
    split: str = ""
    sample_id: int | str | None = None  # in the editing sets, where rows share photos
    nth_sample: int = field(default=0, kw_only=True)  # in a file of predictions that has several for each item


Tokens = dict[Any, np.ndarray]  # each image_id's visual tokens (V, C)


# The named sets

ECE = "https://raw.githubusercontent.com/baaaad/ECE/cb54b41c97a2aa86df534d569941648a073f2336/dataset"
KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
COCO = [f"http://images.cocodataset.org/zips/{split}2014.zip" for split in ("train", "val")]
SPLITS = "train", "val", "test"
SETS = {  # name: (its caption file, what can be downloaded)
    "coco_ee": ("COCO_EE_{}.json", [f"{ECE}/COCO-EE/COCO_EE_{split}.json" for split in SPLITS] + COCO),
    "flickr30k_ee": ("Flickr30K_EE_{}.json", [f"{ECE}/Flickr30K-EE/Flickr30K_EE_{split}.json" for split in SPLITS]),
    "coco": ("dataset_coco.json", [KARPATHY, *COCO]),
    "flickr30k": ("dataset_flickr30k.json", [KARPATHY]),
    "flickr8k": ("dataset_flickr8k.json", [KARPATHY]),
}
EDITING_SETS = "coco_ee", "flickr30k_ee"  # a run on these is validated by editing, and any other by writing


def add_arguments(parser: argparse.ArgumentParser, more: str = "") -> None:
    parser.add_argument("--dataset", metavar="NAME", help=", ".join([*SETS, *TOYS]) + more)
    parser.add_argument("--data-dir", metavar="DIR", type=Path, help="default: data/NAME")
    parser.add_argument("--images", metavar="DIR", type=Path, help="the photos, if not beside the captions")
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="features; default: cache")


def load(args: argparse.Namespace, *splits: str) -> tuple[list[Row], Path]:
    """The rows of those splits of `args.dataset`, and the folder that holds the photos."""
    name = args.dataset
    folder = args.data_dir or Path("data") / name
    if name in TOYS:
        folder = args.cache_dir / name
        rows = toy(name, folder)
    elif name not in SETS:
        needs_package(f"--dataset {name}, which is none of {', '.join([*SETS, *TOYS])},")
    elif name == "flickr8k" and (folder / "Flickr8k.token.txt").exists():
        rows = _original_flickr8k(folder)
    else:
        rows = []
        for file, split in {folder / SETS[name][0].format(split): split for split in splits}.items():
            if not file.exists():
                command = "decap data" if __package__ else "python data.py"
                raise InputError(f"{file}: missing. Run: {command} {name} --data-dir {folder}")
            rows += read(file, split)
    return [row for row in rows if row.split in splits], args.images or folder


def read(file: Path, split: str = "") -> list[Row]:
    """Karpathy's splits, COCO's annotations or results, or the rows of an editing set, which are of that `split`."""
    rows = []
    try:
        content = json.loads(file.read_bytes())
        if "images" in content and "annotations" not in content:
            for image in content["images"]:
                image_id = image.get("cocoid", image["filename"])
                split = image["split"].replace("restval", "train")
                rows += [Row(image_id, each["raw"] or "", split=split) for each in image["sentences"]]
        else:
            for entry in content["annotations"] if "annotations" in content else content:
                caption = entry["GT-Cap"] if "GT-Cap" in entry else entry["caption"]
                given = entry.get("Ref-Cap") or ""
                rows.append(Row(entry["image_id"], caption or "", given, split, entry.get("sample_id")))
                rows[-1].nth_sample = int(entry.get("nth_sample", 0))
                if not split and entry.keys() & {"image", "file_name", "filename"}:  # a named set goes by its ids
                    raise ValueError("a row has a file name beside its image_id")
        if not all(isinstance(row.caption + row.given, str) and isinstance(row.image_id, int | str) for row in rows):
            raise ValueError("a row's image_id or caption is of the wrong type")
    except (ValueError, KeyError, TypeError, AttributeError, IsADirectoryError, PermissionError) as error:
        raise NeedsPackage(f"{file}: not JSON in the layout of COCO, COCO-EE or Karpathy ({error})") from error
    return rows


def _original_flickr8k(folder: Path) -> list[Row]:
    split_of = {}
    for split, their_name in zip(SPLITS, ("train", "dev", "test"), strict=True):
        for photo in (folder / f"Flickr_8k.{their_name}Images.txt").read_text("utf-8-sig").split():
            split_of[photo] = split
    lines = re.findall(r"(?m)^(\S+)#\d+\t(.*)", (folder / "Flickr8k.token.txt").read_text("utf-8-sig"))
    return [Row(photo, caption, split=split_of.get(photo, "")) for photo, caption in lines]


def items(rows: Sequence[Row], editing: bool) -> tuple[list[Any], list[list[str]]]:
    """What the model is asked, and the references of each: a row when editing, a photo when writing."""
    if editing:
        return list(rows), [[row.caption] for row in rows]
    photos = defaultdict(list)
    for row in rows:
        photos[row.image_id].append(row)
    asked = [replace(group[0], caption="", given="", sample_id=None) for group in photos.values()]
    return asked, [[row.caption for row in group] for group in photos.values()]


# The toys, which are drawn on the spot

COLOURS = ["red", "green", "blue", "yellow", "purple", "black"]
SHAPES = ["circle", "square", "triangle"]


def shapes(folder: Path) -> list[Row]:
    """One or two coloured shapes in the quarters of a picture, drawn into `folder` unless they are there already."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    rows: list[Row] = []
    for split, count in zip(SPLITS, (4000, 200, 200), strict=True):
        for _ in range(count):
            image, caption = _one_or_two_shapes(rng)
            path = folder / f"{len(rows)}.png"
            if not path.exists():
                with atomic(path) as part:
                    image.save(part, "PNG")
            rows.append(Row(path.name, caption, split=split))
    return rows


def _one_or_two_shapes(rng: random.Random) -> tuple[Image.Image, str]:
    image = Image.new("RGB", (64, 64), "white")
    cells = rng.choice([[0], [1], [2], [3], [0, 1], [2, 3], [0, 2], [1, 3]])  # quarters, in reading order
    names = [_draw_shape(image, cell, rng) for cell in cells]
    if len(cells) == 1:
        place = ["top left", "top right", "bottom left", "bottom right"][cells[0]]
        return image, f"{names[0]} at the {place}"
    relation = "to the left of" if cells[1] - cells[0] == 1 else "above"
    return image, f"{names[0]} {relation} {names[1]}"


def _draw_shape(image: Image.Image, cell: int, rng: random.Random) -> str:
    colour = rng.choice(COLOURS)
    shape = rng.choice(SHAPES)
    radius: float = rng.randint(11, 13)
    if shape == "square":  # its radius reaches its corners
        radius *= 1.3
    row, column = divmod(cell, 2)
    x = 32 * column + 16 + rng.randint(-2, 2)
    y = 32 * row + 16 + rng.randint(-2, 2)
    sides = dict(circle=40, square=4, triangle=3)[shape]
    ImageDraw.Draw(image).regular_polygon((x, y, radius), sides, fill=colour)
    return f"a {colour} {shape}"


class Thing(NamedTuple):
    """One of a scene's shapes."""

    quarter: int  # 0 and 1 are the sky, and 2 and 3 the sand
    radius: int
    colour: str
    form: str
    shift: tuple[int, int]  # from the middle of its quarter


SCENES = dict(train=4000, val=500, test=500)  # pictures
FORMS = dict(circle=(40, 0), ring=(40, 0), square=(4, 0), frame=(4, 0), diamond=(4, 45), triangle=(3, 0))  # sides, turn
BIG, SMALL = 15, 10
SIZE_WORDS = {BIG: ["", "big", "large"], SMALL: ["", "small", "little"]}
SENTENCES = ["{} {}", "{} is {}", "there is {} {}"]
RELATIONS = {  # by the halves of the picture that two things are in
    (0, 1): ["above {}", "over {}", "higher than {}"],
    (1, 0): ["below {}", "under {}", "lower than {}"],
    (0, 0): ["near {} in the sky", "next to {} in the sky", "beside {} in the sky"],
    (1, 1): ["near {} on the sand", "next to {} on the sand", "beside {} on the sand"],
}


def scenes(folder: Path) -> list[Row]:
    """A big shape and one or two small ones. Each picture has five of its 81 or 162 right captions.

    So words that are chosen at once collide, as on COCO. The val and test rows have Ref-Caps, as COCO-EE's do.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    rows: list[Row] = []
    splits = [split for split, count in SCENES.items() for _ in range(count)]
    for number, split in enumerate(splits):
        things = _things(rng)
        path = folder / f"{number}.png"
        if not path.exists():
            with atomic(path) as part:
                _picture_of(things).save(part, "PNG")
        for _ in range(5):
            caption = _caption_of(things, rng)
            given = "" if split == "train" else _half_like(caption, rng)
            rows.append(Row(path.name, caption, given, split, sample_id=len(rows)))
    return rows


def _things(rng: random.Random) -> list[Thing]:
    radii = rng.choice([[BIG, SMALL], [BIG, SMALL, SMALL]])
    quarters = rng.sample(range(4), len(radii))
    colours = rng.sample(COLOURS, len(radii))
    forms = rng.sample(list(FORMS), len(radii))
    shifts = [(rng.randint(-1, 1), rng.randint(-1, 1)) for _ in radii]
    return list(map(Thing, quarters, radii, colours, forms, shifts))


def _picture_of(things: list[Thing]) -> Image.Image:
    image = Image.new("RGB", (64, 64), "lightblue")
    image.paste("wheat", (0, 32, 64, 64))
    for quarter, radius, colour, form, (right, down) in things:
        row, column = divmod(quarter, 2)
        circle = 32 * column + 16 + right, 32 * row + 16 + down, radius
        fill = None if form in ("ring", "frame") else colour
        ImageDraw.Draw(image).regular_polygon(circle, *FORMS[form], fill=fill, outline=colour, width=3)
    return image


def _caption_of(things: list[Thing], rng: random.Random) -> str:
    """Where the big thing is, beside one of the small ones."""
    big, small = things[0], rng.choice(things[1:])
    names = [f"a {rng.choice(SIZE_WORDS[thing.radius])} {thing.colour} {thing.form}" for thing in (big, small)]
    place = rng.choice(RELATIONS[big.quarter // 2, small.quarter // 2]).format(names[1])
    return " ".join(rng.choice(SENTENCES).format(names[0], place).split())


def _half_like(caption: str, rng: random.Random) -> str:
    """Another scene's caption, at a Levenshtein ratio of about 0.5."""
    while True:
        other = _caption_of(_things(rng), rng)
        if 0.45 <= ratio(other.split(), caption.split()) <= 0.6:
            return other


TOYS = {"shapes": shapes, "scenes": scenes}


def toy(name: str, folder: Path) -> list[Row]:
    with FileLock(folder.with_suffix(".lock")):  # under torchrun, one process draws
        return TOYS[name](folder)


# Captions as words

MAX_WORDS = 100
SPECIALS = ["<pad>", "[START]", MASK, "<unk>"]
PAD, START, RANDOM, UNKNOWN = range(len(SPECIALS))
GLUE = {*SPECIALS, *"a an the and or is are in on of with at to by his her its their".split()}  # words without content

# Accents typed apart from their letters, and the vowel signs of scripts such as Hindi's: `re` counts none as a letter.
MARKS = "".join(mark for mark in map(chr, range(0x300, 0xAC00)) if unicodedata.category(mark) in ("Mn", "Mc"))
LETTERS = rf"[^\W_]+(?:[{MARKS}]+[^\W_]*)*"
_JOINED = rf"[-'’\u200c\u200d]{LETTERS}"  # t-shirt, dog's
_DECIMAL = r"(?<=\d)[.,:]\d+"  # 3.5, 1,000, 10:30
_LONE_S = r"(?<!\S)['’]s\b"  # Flickr writes: a dog 's ball
WORD = re.compile(rf"({LETTERS}(?:{_JOINED}|{_DECIMAL})*|{_LONE_S})")
SPACED_CLITIC = re.compile(r" (?='s\b|n't\b)")  # training closes that space


def words(text: str) -> list[str]:
    """The words as the model reads them: in lower case, without the punctuation around them."""
    typed = " ".join(WORD.findall(text))
    return unicodedata.normalize("NFC", typed).lower().replace("’", "'").split()


def slots_of(control: Sequence[str]) -> list[tuple[int, str]]:
    """Each control word's slot, or 0 for any, and the word."""
    found = []
    earliest = 1
    for text in control:
        number, word = re.findall(r"(?s)\A(?:(\d{1,9}):)?(.*)", text)[0]
        slot = int(number) if number else earliest
        if len(words(word)) != 1 or not earliest <= slot < MAX_WORDS:
            raise InputError(f"the control {text!r} must be one word, with any slot from {earliest} to {MAX_WORDS - 1}")
        found.append((slot if number else 0, word.strip()))
        earliest = slot + 1
    return found


def lacks_spaces(text: str) -> bool:
    """Whether it is in a script that puts no spaces between words, and no segmenter has put any in."""
    runs = re.findall("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f]+", text)
    if " " in text.strip():  # then only a run that is longer than a word counts
        runs = [run for run in runs if len(run) > 12]
    return sum(map(len, runs)) > max(2, len(text) / 3)


class Vocabulary:
    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts  # how often training saw each word
        self.words = [*SPECIALS, *counts]
        self.ids = {word: i for i, word in enumerate(self.words)}

    def grown(self, captions: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        """This vocabulary with the captions' new words at its end, so that the old words keep their numbers."""
        counts = Counter(self.counts)
        for caption in captions:
            counts.update(caption)
        kept = {word: count for word, count in counts.items() if count >= min_count or word in self.ids}
        if not kept:
            raise InputError(f"no word occurs {min_count} times: lower --min-count")
        return Vocabulary(kept)

    def encode(self, caption: Iterable[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in caption]


def training_set(rows: Sequence[Row], tokens: Tokens) -> tuple[list[list[str]], list[np.ndarray]]:
    """Each right caption's words, and its photo. Ref-Caps are never trained on, so rows that share a GT-Cap are one."""
    distinct = dict.fromkeys((row.caption, row.image_id) for row in rows)
    captions, photos = [], []
    for caption, image_id in distinct:
        x0 = words(SPACED_CLITIC.sub("", caption))
        if 0 < len(x0) <= MAX_WORDS:
            captions.append(x0)
            photos.append(tokens[image_id])
    if len(captions) < len(distinct):
        warn(f"left out {len(distinct) - len(captions)} captions that are empty or over {MAX_WORDS} words")
    return captions, photos


# Photos as features

CLIP = "ViT-B-16-quickgelu"  # the paper's, by open_clip's name. Plain ViT-B-16 has the wrong activation for its weights
SIGLIP = "google/siglip-base-patch16-224"  # the bundled model's. open_clip has the very same weights as:
OPEN_SIGLIP = "ViT-B-16-SigLIP:webli"


def clip_tokens(visual: Any, pixels: Any) -> tuple[Any, Any]:
    """The last layer of an open_clip photo tower: its class token (B, C), and its patches (B, C, rows, columns)."""
    has_prefix = not hasattr(visual, "trunk") or getattr(visual.trunk, "num_prefix_tokens", 0) > 0
    out = visual.forward_intermediates(
        pixels, indices=1, normalize_intermediates=True, intermediates_only=True, output_extra_tokens=has_prefix
    )
    patches = out["image_intermediates"][0]
    prefix = out.get("image_intermediates_prefix")  # a ResNet has no class token
    return prefix[0][:, 0] if prefix else patches.mean((2, 3)), patches


def siglip_tokens(trunk: Any, pixels: Any, grid: int) -> tuple[Any, Any]:
    """SigLIP's embedding (B, C), and what its head makes of each region (B, C, grid, grid), or else its patches."""
    patches = trunk.forward_features(pixels)  # (B, 14², C)
    whole = trunk.attn_pool(patches)
    if not 1 < grid < 14:
        return whole, patches.mT.unflatten(2, (14, 14))
    inside, index = region_masks(14, grid).sort(descending=True, stable=True)
    most = inside.sum(1).max()  # patches in a region. A smaller region is padded, and masked
    mask = inside[:, None, None, :most].repeat(len(pixels), 1, 1, 1).to(pixels.device)
    regions = trunk.attn_pool(patches[:, index[:, :most]].flatten(0, 1), mask)  # (B * grid², C)
    return whole, regions.unflatten(0, (-1, grid, grid)).permute(0, 3, 1, 2)


def region_masks(side: int, grid: int) -> Any:
    """Which patches lie in each region (grid², side²). Neighbours overlap where `grid` doesn't divide `side`."""
    import torch

    one_hot = torch.eye(side * side).view(-1, side, side)
    return torch.nn.functional.adaptive_avg_pool2d(one_hot, grid).flatten(1).T > 0


class Backbone:
    """A frozen open_clip network, NAME or NAME:TAG, or `pixels` for a toy.

    It gives a token for the whole photo, then its patches, pooled to `grid` by `grid` unless that is 0. `joint` tokens,
    as SigLIP's always are, lie in the space that it shares with text: there a grid of 1 is the embedding alone.
    """

    def __init__(
        self, name: str, grid: int, weights: Any = None, device: str = "cpu", joint: bool = False, facts: Any = None
    ) -> None:
        self.name = name if facts else proper_name(name, weights)
        self.grid = grid
        self.weights = weights and os.path.abspath(weights)
        self.device = device
        self.has_text = joint or self.name == SIGLIP
        # All that the features depend on. It names their cache, so the order counts.
        self.spec: dict[str, Any] = dict(name=self.name, sha256=self.sha256(), grid=grid, shape=None, resize="squash")
        self.spec |= facts or self.facts()
        if not self.spec["shape"]:
            self.spec["shape"] = list(self([np.zeros((self.spec["size"], self.spec["size"], 3), np.uint8)]).shape[1:])
        self.stored = self.spec | dict(file=self.weights)  # in a checkpoint

    @classmethod
    def of(cls, spec: dict[str, Any], weights: str | None, device: str, regions: bool = True) -> Any:
        """The very backbone that a model was trained with. Without `regions`, a joint CLIP gives its first token."""
        if spec.get("joint") and not regions:
            spec = spec | dict(grid=1)
        if spec["grid"] == 1 and (spec.get("joint") or spec["name"] == SIGLIP):
            spec = spec | dict(shape=[1, spec["shape"][1]])
        if spec.get("joint") and spec["grid"] != 1 and cls is Backbone:
            needs_package("a model that reads CLIP's regions beside its text tower")
        facts = {key: spec[key] for key in ("shape", "size", "mean", "std", "joint", "whole") if key in spec}
        backbone = cls(spec["name"], spec["grid"], weights or spec["file"], device, "joint" in spec, facts)
        if backbone.spec["sha256"] != spec["sha256"]:
            raise InputError(f"{weights or spec['name']}: not this model's backbone (its weights differ)")
        return backbone

    def pixels(self, photo: Any) -> np.ndarray:
        """Squashed, not cropped, so that the model sees all that a caption may name."""
        size = self.spec["size"]
        return np.asarray(self.open(photo, at_least=2 * size if self.name == SIGLIP else None, square=size))

    def __call__(self, pixels: Sequence[np.ndarray]) -> Any:
        """Tokens (B, V, C), on the CPU and in float16, as the cache holds them."""
        import torch

        if str(self.device) == "cpu" and len(pixels) > 1:  # or their last bits would depend on the size of the batch
            return torch.cat([self([one]) for one in pixels])
        x = torch.from_numpy(np.stack(pixels)).to(self.device) / 255
        x = (x - x.new_tensor(self.spec["mean"])) / x.new_tensor(self.spec["std"])
        with torch.no_grad(), autocast(self.device):
            whole, patches = self.tokens(x.permute(0, 3, 1, 2))
        if self.has_text and self.grid == 1:
            return whole[:, None].cpu().half()
        whole, patches = whole.float().cpu(), patches.float().cpu()
        if 0 < self.grid < patches.shape[-1]:
            patches = torch.nn.functional.adaptive_avg_pool2d(patches, self.grid)
        return torch.cat([whole[:, None], patches.flatten(2).mT], 1).half()

    def tokens(self, x: Any) -> tuple[Any, Any]:
        """From (B, 3, size, size) to the whole photo (B, C) and its grid (B, C, rows, columns)."""
        import torch.nn.functional as F

        if self.name == "pixels":  # the whole picture at half size, and its four quarters
            return F.avg_pool2d(x, 2).flatten(1), F.unfold(x, 16, stride=16).unflatten(2, (2, 2))
        x = x.to(next(self.visual.parameters()))
        if self.name == SIGLIP:
            return siglip_tokens(self.visual.trunk, x, self.grid)
        return (self.visual(x), None) if self.has_text else clip_tokens(self.visual, x)

    def features(self, photos: list[Any], problems: dict[Any, str] | None = None) -> Iterator[tuple[Any, Any]]:
        """The tokens (V, C) of each photo that opens. The others are named in `problems`, or else in a warning."""
        size = 4 if str(self.device) == "cpu" else 64
        with ThreadPoolExecutor(8) as pool:
            batches = (photos[first : first + size] for first in range(0, len(photos) + size, size))
            jobs = ({photo: pool.submit(self.pixels, photo) for photo in batch} for batch in batches)
            for batch, _ in pairwise(jobs):  # the next batch is decoded while the network has this one
                opened = {}
                for photo, job in batch.items():
                    try:
                        opened[photo] = job.result()
                    except InputError as error:
                        if problems is None:
                            warn(error)
                        else:
                            problems[photo] = str(error)
                if opened:
                    yield from zip(opened, self(list(opened.values())), strict=True)

    def open(self, photo: Any, **sizes: Any) -> Image.Image:
        try:
            with Image.open(photo) as file:
                return as_shown(file, **sizes)
        except Exception as error:  # Pillow has many, for bad bytes
            raise InputError(f"{photo}: not a photo that opens ({error})") from error

    # The network, which is loaded when it is first needed

    @cached_property
    def visual(self) -> Any:
        """The photo tower. On a CPU only SigLIP takes bf16, in which some of CLIP's patches are far off."""
        visual = self.towers.visual.eval().to(self.device)
        return visual.bfloat16() if self.name == SIGLIP and str(self.device) == "cpu" and has_bf16("cpu") else visual

    @cached_property
    def towers(self) -> Any:
        try:
            return self.load()
        except InputError:
            raise
        except Exception as error:  # each library has its own
            cause = f"{self.weights or self.name}: {root_cause(error)}"
            raise InputError(f"no weights for {self.name} ({cause}). Pass a file with --backbone-weights") from error

    def load(self) -> Any:
        import open_clip
        import torch

        model, _, tag = self.name.replace(SIGLIP, OPEN_SIGLIP).replace("/", "-").partition(":")
        config = open_clip.get_pretrained_cfg(model, tag or "openai")
        if not config:
            needs_package(f"the backbone {self.name}, which is not one of open_clip's NAME:TAG,")
        if self.name == SIGLIP or (self.name == CLIP and not self.weights):
            with torch.device("meta"):  # no time is spent on random weights, and the file is only mapped
                layout = open_clip.get_model_config(model)
                net = (open_clip.CustomTextCLIP if layout.pop("custom_text", False) else open_clip.CLIP)(**layout)
            net.load_state_dict(self.state_dict(), assign=True)
        else:
            gelu = dict(force_quick_gelu=bool(tag) and config.get("quick_gelu", False))
            net = open_clip.create_model(model, self.weights or tag or "openai", require_pretrained=True, **gelu)
        net.visual.preprocess_cfg = config
        return net.eval()

    def state_dict(self) -> dict[str, Any]:
        from huggingface_hub import hf_hub_download
        from open_clip.factory import load_state_dict

        repository, commit = PINNED[self.name]
        file = self.weights or hf_hub_download(repository, "open_clip_model.safetensors", revision=commit)
        state = load_state_dict(file)
        if "vision_model.head.probe" in state:
            needs_package(f"{file}, which is in the layout of transformers,")
        return state

    def facts(self) -> dict[str, Any]:
        """How the network wants its pixels."""
        if self.name == "pixels":
            return dict(size=32, mean=[1.0] * 3, std=[1.0] * 3)
        config = self.towers.visual.preprocess_cfg
        size = int(np.max(self.towers.visual.image_size))
        return dict(size=size, mean=list(config["mean"]), std=list(config["std"]))

    def sha256(self) -> str:
        """Tells its weights from any others. For joint tokens, both towers count."""
        if (self.name, self.has_text) in DIGESTS and not self.weights:
            return DIGESTS[self.name, self.has_text]
        weights = sorted(self.towers.state_dict().items()) if self.has_text else self.towers.visual.state_dict().items()
        return digest(weights).replace(OPEN_SIGLIP_DIGEST, DIGESTS[SIGLIP, True])


def with_features(
    rows: list[Row], folder: Path, backbone: Backbone, cache_dir: Path, then: str = ""
) -> tuple[list[Row], Tokens]:
    """The rows whose photos are under the folder, and their features. `then` is said with how long those will take."""
    ids = list(dict.fromkeys(row.image_id for row in rows))
    paths = find_photos(ids, folder)
    if len(paths) < len(ids) / 2:  # or else it would fail only after a long wait
        report_lost(ids, paths, folder)
    features = _cached(list(paths.values()), backbone, cache_dir, then)
    tokens = {image_id: features[path] for image_id, path in paths.items() if path in features}
    report_lost(ids, tokens, folder)
    return [row for row in rows if row.image_id in tokens], tokens


# The rest is plumbing. First, which file an id means

PHOTO_SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .heic .heif .avif".split())
COCO_NAME = re.compile(r"(?:.*/)?(?:coco_\w+_|(?=0{6}))(\d{12})")
_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"  # a camera's 20240101_1200000001 only looks like one of Flickr's
FLICKR_NAME = re.compile(rf"(?!{_DATE}_|(?:\d{{1,7}}|{_DATE}\d*)_\d+$)(\d{{1,11}})_[0-9a-f]{{10}}")


@lru_cache(1024)
def photo_key(image_id: int | str) -> str:
    """The same for 42 and COCO_val2014_000000000042.jpg, or 77 and 77_693b08cb0e.jpg. Not for a/1.jpg and b/1.jpg."""
    name = unicodedata.normalize("NFC", str(image_id)).strip().replace("\\", "/").lower()
    stem = name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name
    number = COCO_NAME.fullmatch(stem) or FLICKR_NAME.fullmatch(stem) or re.fullmatch(r"(\d+)", stem)
    return (number[1].lstrip("0") or "0") if number else stem


def find_photos(ids: Iterable[int | str], folder: Path) -> dict[int | str, Path]:
    """Each id's photo: the file that it names, or else one with its key. A folder of PNGs among others holds masks."""
    by_key = defaultdict(list)
    photo_folders = set()
    for name in sorted(glob.glob("**/*", root_dir=folder, recursive=True)):
        file = folder / name
        if name.lower().endswith(PHOTO_SUFFIXES) and file.is_file() and os.access(file, os.R_OK):
            by_key[photo_key(file.name)].append(file)
            if file.suffix.lower() != ".png":
                photo_folders.add(file.parent)
    found = {}
    for image_id in ids:
        alike = by_key[photo_key(Path(str(image_id)).name)]
        photos = [file for file in alike if f"/{file.as_posix()}".endswith(f"/{image_id}")]
        if not photos and "/" not in photo_key(image_id):
            photos = [file for file in alike if file.parent in photo_folders or not photo_folders]
        if len(photos) > 1 and len({file.stat().st_size for file in photos}) > 1:  # COCO's 2014 and 2017 are copies
            raise InputError(f"{image_id} could be {' or '.join(map(str, photos))}. Name one folder with --images")
        if photos:
            found[image_id] = photos[0]
    return found


def report_lost(ids: list[int | str], present: dict[Any, Any], folder: Path) -> None:
    lost = [image_id for image_id in ids if image_id not in present]
    message = f"{len(lost)} of {len(ids)} photos are missing or broken in {folder}"
    if len(lost) > len(ids) / 2:
        raise InputError(f"{message}, such as {lost[0]}. Name their folder with --images")
    if lost:
        warn(f"{message}, such as {', '.join(map(str, lost[:5]))}. Going on without them")


# The backbones' weights and precision

PINNED = {  # the repository on the hub, and its commit
    CLIP: ("timm/vit_base_patch16_clip_224.openai", "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"),
    SIGLIP: ("timm/ViT-B-16-SigLIP", "41f575766f40e752fdd1383e9565b7f02388c1c4"),
}
DIGESTS = {  # by name, and whether it is joint
    ("pixels", False): sha256().hexdigest(),
    (CLIP, False): "3d6cca18ff8f11c701086c70abca49886d3561b64521d361fa318db127760234",
    (CLIP, True): "b34bdcd9765df03eb9de0b739593fd9b75bf62043a54ca9fcaa9b65880a74726",
    (SIGLIP, True): "0affd08fe12786e4d0a5154c7a81200e4f30e120a15f3959d4a260232062bf23",  # of Google's file
}
OPEN_SIGLIP_DIGEST = "c023c6ab36ec8e018d7f6fcd904f70b52cbbb6fe8a93466ae30d65b9a7166f20"  # the same, in another order


def proper_name(name: str, weights: str | None = None) -> str:
    """As it is stored. OpenAI's weights need QuickGELU: a file is taken to hold them if the name has OpenAI's slash."""
    if re.fullmatch(r"RN50(x4|x16|x64)?|RN101|ViT-B[-/](16|32)|ViT-L[-/]14(-336)?", name):
        return name if weights and "/" not in name else name.replace("/", "-") + "-quickgelu"
    return SIGLIP if name in (OPEN_SIGLIP, "ViT-B-16-SigLIP") else name


def digest(weights: Iterable[tuple[str, Any]]) -> str:
    import torch

    total = sha256()
    for name, weight in weights:
        if name != "pos_embed":  # timm resizes it on loading, so its last bits differ between machines
            total.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()


def has_bf16(device: Any) -> bool:
    """Whether the hardware itself multiplies in bf16. A CPU that emulates it can be a hundred times slower."""
    import torch

    kind = torch.device(device).type
    if kind == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if hasattr(torch.cpu, "get_capabilities"):
        return kind == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return kind == "cpu" and torch.cpu._is_avx512_bf16_supported()  # all that an older torch offers


def autocast(device: Any) -> AbstractContextManager:
    """Half precision on a GPU. Anywhere else, it changes nothing."""
    import torch

    if torch.device(device).type != "cuda":
        return nullcontext()
    return torch.autocast("cuda", torch.bfloat16 if has_bf16(device) else torch.float16)


# Opening a photo

MAX_PIXELS = 120_000_000
_ONE_BIG_PHOTO = threading.Lock()  # is decoded at a time, as it may take a gigabyte
Image.core.set_block_size(2**26)  # or malloc keeps the freed blocks, in each thread apart
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # image generators keep whole workflows there
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin)$")  # of big photos and odd tags


def as_shown(file: Image.Image, at_least: int | None = None, square: int | None = None) -> Image.Image:
    """A copy as a viewer shows it: upright, in 8-bit RGB, on white. Shrunk towards `at_least`, then to a `square`."""
    if file.width * file.height > MAX_PIXELS:
        raise Image.DecompressionBombError(f"over the limit of {MAX_PIXELS // 10**6} megapixels")
    with _ONE_BIG_PHOTO if file.width * file.height > MAX_PIXELS / 5 else nullcontext():
        file.load()
        photo = _eight_bits(file) if file.mode.startswith(("I", "F")) else file
        if photo.has_transparency_data:
            photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
        photo = photo.convert("RGB")
        photo.info.clear()
        with suppress(Exception):  # exif_transpose fails on any malformed tag, so it is given only the one
            turn = file.getexif()[ExifTags.Base.Orientation]
            photo.getexif()[ExifTags.Base.Orientation] = turn[0] if isinstance(turn, bytes | tuple) else int(turn)
        ImageOps.exif_transpose(photo, in_place=True)
        factors = [factor for factor in (8, 4, 2) if at_least and min(photo.size) >= factor * at_least]
        photo = photo.reduce(factors[0]) if factors else photo  # quicker than resizing all of it
        return photo.resize((square, square), Image.Resampling.BICUBIC) if square else photo


def _eight_bits(grey: Image.Image) -> Image.Image:
    """Deep grey is scaled, where convert() would clip it to black or white."""
    values = np.asarray(grey)
    if grey.mode.startswith("I;16") or (grey.mode == "I" and values.min() >= 0 and 255 < values.max() < 2**16):
        return Image.fromarray((values >> 8).astype(np.uint8))
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    black = min(float(values.min()), 0)  # the other kinds have no agreed range, so it is widened to hold every value
    scale = 255 / (max(float(values.max()), 255 if grey.mode == "I" else 1) - black)
    return Image.fromarray((values * scale - black * scale).round().astype(np.uint8))


# The cache of features


def _cached(paths: list[Path], backbone: Backbone, cache_dir: Path, then: str) -> dict[Path, np.ndarray]:
    """Each photo's tokens, mapped from a file, as all of COCO's take 37 GB.

    The file only grows, by a row for each new photo: its tokens, then the SHA-256 of its bytes.
    """
    older = _cache_of_one_split(paths, backbone, cache_dir)
    if older.exists():
        say_cost([], backbone, cache_dir, then)
        return dict(zip(paths, np.asarray(np.load(older, mmap_mode="r")), strict=True))
    row = np.dtype([("tokens", np.float16, tuple(backbone.spec["shape"])), ("key", "S64")])
    file = cache_dir / f"{sha256(json.dumps(backbone.spec).encode()).hexdigest()[:16]}.features"
    keys = {path: sha256(path.read_bytes()).hexdigest().encode() for path in tqdm(paths, "reading photos", delay=5)}

    def stored() -> dict[bytes, np.ndarray]:
        count = file.stat().st_size // row.itemsize
        rows = np.asarray(np.memmap(file, row, "r", shape=count)) if count else np.empty(0, row)
        return dict(zip(rows["key"], rows["tokens"], strict=True))

    cache_dir.mkdir(0o700, parents=True, exist_ok=True)
    file.touch(0o600)  # the photos may be private
    with FileLock(f"{file}.lock"), file.open("ab") as out:  # under torchrun, one process computes
        out.truncate(out.tell() - out.tell() % row.itemsize)  # the half row that a kill leaves
        held = stored()
        missing = [path for path in paths if keys[path] not in held]
        say_cost(missing, backbone, cache_dir, then)
        for path, tokens in tqdm(backbone.features(missing), "features", len(missing), delay=2, mininterval=2):
            out.write(tokens.numpy().tobytes() + keys[path])
    held = stored()
    return {path: held[key] for path, key in keys.items() if key in held}


def _cache_of_one_split(paths: list[Path], backbone: Backbone, cache_dir: Path) -> Path:
    """Where version 0.4 kept these features."""
    order = "size mean std" if backbone.name == "pixels" else "mean std size"
    spec = {key: backbone.stored[key] for key in f"name grid resize {order} sha256 file shape".split()}
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime) for path in paths]
    return cache_dir / f"{sha256(ascii([spec, stamps]).encode()).hexdigest()[:16]}.npy"


def say_cost(photos: list[Any], backbone: Backbone, cache_dir: Path, then: str = "") -> None:
    """One line on the time and the disk that their features will take. Too little disk is refused."""
    if photos:
        size = len(photos) * (2 * np.prod(backbone.spec["shape"]) + 64)
        if size > shutil.disk_usage(cache_dir).free:
            raise InputError(f"{cache_dir}: no room for {size / 1e9:.1f} GB of features. See --cache-dir and --grid")
        few = photos[: 4 if str(backbone.device) == "cpu" else 128]
        list(backbone.features(few[:1], {}))  # loads the network
        rounds, seconds = Timer(lambda: list(backbone.features(few, {}))).autorange()
        seconds *= len(photos) / (rounds * len(few))
        cost = f"{duration(seconds)} on {backbone.device}, and {tqdm.format_sizeof(size, 'B')} in {cache_dir}"
        then = f"The features of {len(photos):,} photos will take about {cost}. {then}"
    if then:
        warn(then.strip())


def duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


# What the scripts share

ROOT = Path(__file__).resolve().parent
HAS_PACKAGE = __package__ == "decap" or (ROOT / "decap" / "__init__.py").exists()


class InputError(Exception):
    """Something that the user can put right. The message names the file and the cause."""


class NeedsPackage(InputError):
    """What was asked for is more than the scripts do. They raise it before they print or write anything."""


def needs_package(what: str) -> NoReturn:
    raise NeedsPackage(f"{what} needs the package decap/ beside the scripts")


def door(module: str) -> Callable[[Callable], Callable]:
    """Where the function can't serve a call, its namesake in that module of decap/ does, if the package is there."""

    def either(own: Callable, *args: Any, **keywords: Any) -> Any:
        try:
            return own(*args, **keywords)
        except NeedsPackage:
            if not HAS_PACKAGE:
                raise
        return getattr(import_module(module), own.__name__)(*args, **keywords)

    return lambda own: wraps(own)(partial(either, own))


def parser(description: str, usage: str, command: str) -> argparse.ArgumentParser:
    more = f"With the package beside it, it takes more: python -m decap {command} --help"
    layout = partial(argparse.HelpFormatter, max_help_position=30)
    return argparse.ArgumentParser(None, f"%(prog)s {usage} [options]", description, more, formatter_class=layout)


def parsed(parser: argparse.ArgumentParser, flags: list[str] | None = None) -> argparse.Namespace:
    args, others = parser.parse_known_args(flags)
    if others:
        raise NeedsPackage(f"unrecognized arguments: {' '.join(others)} (the package decap/ has more flags)")
    return args


def printable(text: object, but: str = "") -> str:
    """Spell out control characters, so that a caption or a file name can't drive the terminal."""

    def spelled(match: re.Match) -> str:
        return match[0] if match[0] in but else ascii(match[0])[1:-1]

    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", spelled, str(text))


def root_cause(error: BaseException) -> str:
    """The first line of the error that set off the others. The hub's own message only says that something failed."""
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return (earlier and root_cause(earlier)) or str(error).strip().partition("\n")[0][:300]


def warn(message: object) -> None:
    tqdm.write(printable(message), sys.stderr)  # above any progress bar


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to. Once whole and on the disk it replaces `path`, and takes its owners, mode and ACL."""
    part = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.part")
    try:
        part.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield part
        with part.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
                os.chown(part, -1, path.stat().st_gid)
                os.chown(part, path.stat().st_uid, -1)
            with suppress(OSError, AttributeError):
                os.removexattr(part, "system.posix_acl_access")  # what it inherited from its folder
            shutil.copystat(path, part)
            os.utime(part)
        part.replace(path)
    except OSError as error:
        raise InputError(f"{path}: not written ({error.strerror or error})") from error
    finally:
        with suppress(OSError):
            part.unlink()


def sources(args: argparse.Namespace) -> list[Path]:
    """The folders and caption files that `load` reads, for `private`."""
    if args.dataset not in SETS:
        return []
    folder = args.data_dir or Path("data") / args.dataset
    return [folder, args.images or folder, *folder.glob("*.json"), *folder.glob("Flickr*.txt")]


@contextmanager
def private(sources: Iterable[Path], *outputs: Path) -> Iterator[None]:
    """Unless everyone may read all the sources, the outputs and any other file made within are their owner's alone."""
    closed, above = 0, [set(output.resolve().parents) for output in outputs]
    for path in {path for source in map(Path.resolve, sources) for path in (source, *source.parents)}:
        is_above_all = outputs and all(path in folders for folders in above)  # it closes them too
        everyone = 0o011 if path.is_dir() else 0o044
        if path.exists() and not is_above_all and path.stat().st_mode & everyone != everyone:
            closed = 0o077
    for output in outputs:
        if closed and output.is_file():
            output.chmod(output.stat().st_mode & ~closed)
    usual = os.umask(0o077)  # it can only be read by setting it
    os.umask(usual | closed)
    try:
        yield
    finally:
        os.umask(usual)


def run(main: Callable[[], None]) -> None:
    """Run a command. Bad input ends with one line, and no traceback."""
    if hasattr(sys.stdout, "reconfigure"):  # a notebook's has none
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # or the collector keeps going over a large data set while it loads
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(printable(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)


# Downloading


def download(url: str, folder: Path) -> None:
    """Fetch a file unless it is there, and unpack an archive. Any file that is there already stays as it is."""
    from torch.hub import download_url_to_file

    path = folder / url.rpartition("/")[2]
    part = path.with_name(f"{path.name}.decap-part")
    is_archive = path.suffix == ".zip"
    done = path.with_suffix(".unpacked") if is_archive else path
    if done.exists():
        return
    if not zipfile.is_zipfile(path):
        download_url_to_file(url, str(part))
    if not is_archive:
        json.loads(part.read_bytes())  # it may be cut short, or be a network's sign-in page
        part.replace(path)
        return
    with TemporaryDirectory(prefix=".unpacking", dir=folder) as scratch:  # so that a kill leaves no half photo
        shutil.unpack_archive(path if zipfile.is_zipfile(path) else part, scratch, "zip")
        for file in Path(scratch).rglob("*"):
            target = folder / file.relative_to(scratch)
            if file.is_file() and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, target)
    done.touch()
    part.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Download a data set. COCO needs 27 GB free, and keeps 20.")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--data-dir", type=Path, help="default: data/NAME")
    args = parser.parse_args()
    folder = args.data_dir or Path("data") / args.name
    folder.mkdir(parents=True, exist_ok=True)
    if args.name.startswith("flickr"):
        warn(f"Flickr's photos come by request form or from Kaggle. Put them anywhere under {folder}")
    socket.setdefaulttimeout(60)
    for url in SETS[args.name][1]:
        try:
            download(url, folder)
        except Exception as error:  # of the network, the disk or the archive
            raise InputError(f"{url}: {root_cause(error)}. Run this again, or put the file in {folder}") from error


if __name__ == "__main__":
    run(main)
