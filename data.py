"""The data (paper, section 4.1): the named sets and the toys, captions as words, and photos as CLIP's features.

    python data.py coco_ee    # what to download

The few helpers that all the scripts share come last. torch is imported only where it is needed, as scoring a file of
captions does without it.
"""

import argparse
import gc
import hashlib
import json
import os
import random
import re
import shutil
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageOps
from tqdm import tqdm

from noise import ratio


@dataclass(slots=True)
class Row:
    image_id: int | str  # a COCO or Flickr number, or a file's name
    caption: str = ""  # the right one: a GT-Cap
    given: str = ""  # one to edit: a Ref-Cap
    split: str = ""
    sample_id: int | str | None = None  # in the editing sets, where rows share photos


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
        if not all(isinstance(row.caption + row.given, str) and isinstance(row.image_id, int | str) for row in rows):
            raise ValueError("a row's image_id or caption is of the wrong type")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: not JSON in the layout of COCO, COCO-EE or Karpathy ({error})") from error
    return rows


def _original_flickr8k(folder: Path) -> list[Row]:
    split_of = {}
    for split, their_name in zip(SPLITS, ("train", "dev", "test"), strict=True):
        for photo in (folder / f"Flickr_8k.{their_name}Images.txt").read_text("utf-8-sig").split():
            split_of[photo] = split
    lines = re.findall(r"(?m)^(\S+)#\d+\t(.*)", (folder / "Flickr8k.token.txt").read_text("utf-8-sig"))
    return [Row(photo, caption, split=split_of.get(photo, "")) for photo, caption in lines]


def sources(args: argparse.Namespace) -> list[Path]:
    """The folders and caption files that `load` reads, for `private`."""
    if args.dataset not in SETS:
        return []
    folder = args.data_dir or Path("data") / args.dataset
    return [folder, args.images or folder, *folder.glob("*.json"), *folder.glob("Flickr*.txt")]


def items(rows: Sequence[Row], editing: bool) -> tuple[list[Row], list[list[str]]]:
    """What the model is asked, and the references of each: a row when editing, a photo when writing."""
    if editing:
        return list(rows), [[row.caption] for row in rows]
    references = defaultdict(list)
    for row in rows:
        references[row.image_id].append(row.caption)
    return [Row(image_id) for image_id in references], list(references.values())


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
SPECIALS = ["<pad>", "[START]", "<random>", "<unk>"]  # only decap/ uses <random>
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
    captions, photos = [], []
    for caption, image_id in dict.fromkeys((row.caption, row.image_id) for row in rows):
        x0 = words(SPACED_CLITIC.sub("", caption))
        if 0 < len(x0) <= MAX_WORDS:
            captions.append(x0)
            photos.append(tokens[image_id])
    return captions, photos


# Photos as features

CLIP = "ViT-B-16-quickgelu"  # the paper's, by open_clip's name. Plain ViT-B-16 has the wrong activation for its weights


def clip_tokens(visual: Any, pixels: Any) -> tuple[Any, Any]:
    """The last layer of CLIP's photo tower: its class token (B, C), and its patches (B, C, rows, columns)."""
    out = visual.forward_intermediates(
        pixels, indices=1, normalize_intermediates=True, intermediates_only=True, output_extra_tokens=True
    )
    patches = out["image_intermediates"][0]
    prefix = out.get("image_intermediates_prefix")  # a ResNet has no class token
    return prefix[0][:, 0] if prefix else patches.mean((2, 3)), patches


def pixel_tokens(pixels: Any) -> tuple[Any, Any]:
    """The same for a toy, with no network: the whole picture at half size, and its four quarters."""
    import torch.nn.functional as F

    return F.avg_pool2d(pixels, 2).flatten(1), F.unfold(pixels, 16, stride=16).unflatten(2, (2, 2))


def digest(weights: Iterable[tuple[str, Any]]) -> str:
    """Tells one backbone's weights from another's, whatever kind of file they came in."""
    import torch

    sha256 = hashlib.sha256()
    for name, weight in weights:
        if name != "pos_embed":  # timm resizes it on loading, so its last bits differ between machines
            sha256.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return sha256.hexdigest()


class Backbone:
    """CLIP, frozen, or `pixels`. It gives a token for the whole photo, then its patches, pooled to `grid` unless 0."""

    def __init__(self, name: str, grid: int, weights: str | None = None, device: str = "cpu") -> None:
        self.device = device
        self.visual = None
        self.spec: dict[str, Any] = dict(name=name, grid=grid, resize="squash")  # stored in the checkpoint
        if name == "pixels":
            self.spec.update(size=32, mean=[1.0] * 3, std=[1.0] * 3, sha256=digest([]))
        elif name == CLIP:
            import open_clip

            try:
                clip = open_clip.create_model_from_pretrained(name, weights or "openai", return_transform=False)
            except Exception as error:  # each library has its own
                raise InputError(f"no weights for {name} ({error}). Pass a file with --backbone-weights") from error
            self.visual = clip.visual.eval().to(device)
            self.spec.update(mean=list(open_clip.OPENAI_DATASET_MEAN), std=list(open_clip.OPENAI_DATASET_STD))
            self.spec.update(size=224, sha256=digest(self.visual.state_dict().items()))
        else:
            needs_package(f"the backbone {name}")
        self.spec["file"] = weights and os.path.abspath(weights)
        self.spec["shape"] = list(self.tokens(np.zeros((1, self.spec["size"], self.spec["size"], 3))).shape[1:])

    @classmethod
    def of(cls, spec: dict[str, Any], weights: str | None, device: str) -> "Backbone":
        """The very backbone that a model was trained with."""
        if spec.get("joint"):
            needs_package("a model that reads CLIP's text tower")
        backbone = cls(spec["name"], spec["grid"], weights or spec["file"], device)
        if backbone.spec["sha256"] != spec["sha256"]:
            raise InputError(f"{weights or spec['name']}: not the weights that this model was trained with")
        return backbone

    def __call__(self, photos: Sequence[Path]) -> np.ndarray:
        with ThreadPoolExecutor() as pool:
            return self.tokens(np.stack(list(pool.map(self.pixels, photos))))

    def pixels(self, path: Path) -> np.ndarray:
        """Squashed, not cropped, so that the model sees all that a caption may name."""
        try:
            with Image.open(path) as file:
                photo = ImageOps.exif_transpose(file).convert("RGBA")
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{path}: not a photo that opens ({error})") from error
        on_white = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
        return np.asarray(on_white.resize((self.spec["size"], self.spec["size"]), Image.Resampling.BICUBIC))

    def tokens(self, pixels: np.ndarray) -> np.ndarray:
        """(B, V, C) in float16, from (B, size, size, 3)."""
        import torch

        x = torch.from_numpy(pixels).float() / 255
        x = (x - torch.tensor(self.spec["mean"])) / torch.tensor(self.spec["std"])
        x = x.permute(0, 3, 1, 2).to(self.device)  # (B, 3, size, size)
        with torch.no_grad():
            whole, patches = clip_tokens(self.visual, x) if self.visual else pixel_tokens(x)
        whole, patches = whole.cpu(), patches.cpu()
        if 0 < self.spec["grid"] < patches.shape[-1]:
            patches = torch.nn.functional.adaptive_avg_pool2d(patches, self.spec["grid"])
        return torch.cat([whole[:, None], patches.flatten(2).mT], 1).half().numpy()


def with_features(rows: list[Row], folder: Path, backbone: Backbone, cache_dir: Path) -> tuple[list[Row], Tokens]:
    """The rows whose photos are somewhere under the folder, and their features, which are computed once."""
    present = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            if name.lower().endswith((".jpg", ".jpeg", ".png")):
                present[photo_key(name)] = Path(parent, name)
    found = [row for row in rows if photo_key(row.image_id) in present]
    if len(found) <= len(rows) / 2:
        raise InputError(f"{folder}: it has the photos of {len(found)} of {len(rows)} rows. See --images")
    if len(found) < len(rows):
        warn(f"{folder}: going on without the {len(rows) - len(found)} rows whose photos are missing")

    paths = {row.image_id: present[photo_key(row.image_id)] for row in found}
    features = _cached(list(paths.values()), backbone, cache_dir)
    return found, dict(zip(paths, features, strict=True))


def _cached(paths: list[Path], backbone: Backbone, cache_dir: Path) -> np.ndarray:
    """(photos, V, C), mapped from a file, as all of COCO's take 37 GB."""
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime) for path in paths]
    file = cache_dir / f"{hashlib.sha256(ascii([backbone.spec, stamps]).encode()).hexdigest()[:16]}.npy"
    with FileLock(file.with_suffix(".lock")):  # under torchrun, one process computes
        if not file.exists():
            with atomic(file) as part, part.open("wb") as out:
                part.chmod(0o600)  # the photos may be private
                header = dict(descr="<f2", fortran_order=False, shape=(len(paths), *backbone.spec["shape"]))
                np.lib.format.write_array_header_1_0(out, header)
                for first in tqdm(range(0, len(paths), 32), "features", unit="batch", mininterval=2):
                    out.write(backbone(paths[first : first + 32]).tobytes())
    return np.asarray(np.load(file, mmap_mode="r"))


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


def package(module: str) -> Any:
    return import_module(f"decap.{module}") if HAS_PACKAGE else None


def hand_over(module: str) -> None:
    """Beside the package, run its command of that name, which takes more flags and files, and exit."""
    command = package(f"commands.{module}")
    if command:
        package("cli").run(command.main)
        sys.exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Say where to get a data set.")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--data-dir", type=Path, help="default: data/NAME")
    args = parsed(parser)
    warn(f"Download these into {args.data_dir or Path('data') / args.name}, and unzip the archives:")
    print("\n".join(SETS[args.name][1]))
    if args.name.startswith("flickr"):
        warn("Flickr's photos come by request form or from Kaggle. Put them anywhere under that folder")


if __name__ == "__main__":
    hand_over("download")
    run(main)
