"""Make sets of wrong captions, each beside its right twin, from any caption file. experiments/judging.py scores them.

    python -m experiments.wrong_captions --dataset coco --split val --out-dir out/sets

    swap.json         one COCO object is swapped for another of its supercategory, as in FOIL
    joined.json       the same swaps, each in one of four joined sentences about the photo
    colour.json       a colour gives way to one that no caption of the photo names
    other_photo.json  another photo's caption
    planted.json      a data set as a user has it: a swap in a tenth of its captions, and the rest right

They are in COCO-EE's layout, with the wrong caption as Ref-Cap and the right one as GT-Cap. The sets share as many
sentences as they can, because each new one costs a pass of the text tower.
"""

import argparse
import json
import random
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import data
from data import WORD
from decap import cli, dataset
from decap.english.retyping import retype
from decap.english.text import article_edits, words
from decap.files.records import Record
from noise import REPLACE, Edit, apply

# COCO's categories whose name is one word, by supercategory. `person` and `bench` would be alone in theirs.
GROUPS = {
    "vehicle": "bicycle car motorcycle airplane bus train truck boat",
    "animal": "bird cat dog horse sheep cow elephant bear zebra giraffe",
    "accessory": "backpack umbrella handbag tie suitcase",
    "sports": "frisbee skis snowboard kite skateboard surfboard",
    "kitchen": "bottle cup fork knife spoon bowl",
    "food": "banana apple sandwich orange broccoli carrot pizza donut cake",
    "furniture": "chair couch bed toilet",
    "electronic": "tv laptop mouse remote keyboard",
    "appliance": "microwave oven toaster sink refrigerator",
    "indoor": "book clock vase scissors toothbrush",
}
NO_SINGULAR = "skis", "scissors", "broccoli"  # none of them follows "a"
PLURALS = {"knife": "knives", "mouse": "mice", "sheep": "sheep"}
SYNONYMS = {  # a photo whose captions say one of these may well show the object
    "bicycle": "bike",
    "motorcycle": "bike motorbike scooter",
    "airplane": "plane jet",
    "boat": "ship",
    "cat": "kitten",
    "dog": "puppy",
    "cow": "cattle bull calf",
    "sheep": "lamb",
    "backpack": "bag",
    "handbag": "bag purse",
    "suitcase": "luggage",
    "skis": "ski skier skiing",
    "cup": "mug glass",
    "donut": "doughnut",
    "couch": "sofa",
    "tv": "television monitor",
    "laptop": "computer",
    "oven": "stove",
    "refrigerator": "fridge",
}
PHRASES = (  # in which the word is not the object, or not all of its name
    "hot dog, teddy bear, toilet paper, remote control, microwave oven, toaster oven, "
    "train station, train track, bus stop, truck bed"
).split(", ")
COLOURS = "red orange yellow green blue purple pink brown black white gray".split()
SENTENCES = 4  # in a joined caption
PLANTED_SHARE = 0.1

Captions = dict[int | str, list[str]]  # of each photo


class Pair(NamedTuple):
    image_id: int | str
    wrong: str
    right: str
    kind: str


def _plural(name: str) -> str:
    if name in NO_SINGULAR:
        return name
    return PLURALS.get(name, name + ("es" if name.endswith(("s", "ch", "sh")) else "s"))


def _as_sentence(caption: str) -> str:
    caption = " ".join(caption.split()).rstrip(" .!?,;")
    return caption[0].upper() + caption[1:] + "."


def _spread(by_photo: list[list[Pair]]) -> list[Pair]:
    """One from every photo, before a second from any."""
    spread: list[Pair] = []
    for turn in zip_longest(*by_photo):
        spread += filter(None, turn)
    return spread


def captions_by_photo(records: list[Record], rng: random.Random) -> Captions:
    """Each photo's distinct captions, with a capital and a full stop. Photos and captions are shuffled."""
    captions: Captions = defaultdict(list)
    for record in rng.sample(records, len(records)):
        if not words(record.caption):
            continue
        sentence = _as_sentence(record.caption)
        if sentence not in captions[record.image_id]:
            captions[record.image_id].append(sentence)
    return dict(captions)


def _mentioned(name: str, said: set[str]) -> bool:
    names = [name, *SYNONYMS.get(name, "").split()]
    return any(word in said or _plural(word) in said for word in names)


def _in_phrase(x: list[str], i: int) -> bool:
    around = " ".join(x[max(0, i - 1) : i + 2])
    return any(phrase in around for phrase in PHRASES)


def _replacements(x: list[str], i: int, said: set[str]) -> tuple[str, list[str]]:
    """The supercategory of the word x[i], and its objects that no caption mentions, in the word's own number."""
    word = x[i]
    if word == "orange" or _in_phrase(x, i):  # "orange" is mostly the colour
        return "", []
    for group, listed in GROUPS.items():
        names = listed.split()
        plural = word in map(_plural, names)
        if not plural and word not in names:
            continue
        if word == "sheep":
            plural = not {"a", "an", "one"} & set(x[max(0, i - 2) : i])
        absent = [name for name in names if not _mentioned(name, said)]
        if plural:
            return group, [_plural(name) for name in absent]
        return group, [name for name in absent if name not in NO_SINGULAR]
    return "", []


def _article(word: str) -> str:
    return "an" if word[0] in "aeiou" else "a"


def _cased(word: str, like: str) -> str:
    return word.capitalize() if like[0].isupper() else word


def _swap_one(image_id: int | str, caption: str, said: set[str], rng: random.Random) -> Pair | None:
    pieces = WORD.split(caption)  # word i is pieces[2 * i + 1]; the rest is what lies between words
    x = [word.lower() for word in pieces[1::2]]
    for i in rng.sample(range(len(x)), len(x)):
        group, options = _replacements(x, i, said)
        if not options:
            continue
        new = rng.choice(options)
        if i > 0 and x[i - 1] in ("a", "an"):
            fitting = [option for option in options if _article(option) == x[i - 1]]
            new = rng.choice(fitting or options)
            pieces[2 * i - 1] = _cased(_article(new), pieces[2 * i - 1])
        pieces[2 * i + 1] = _cased(new, pieces[2 * i + 1])
        return Pair(image_id, "".join(pieces), caption, group)
    return None


def swap(captions: Captions, rng: random.Random) -> list[Pair]:
    """A swap in every caption that names an object."""
    by_photo = []
    for image_id, own in captions.items():
        said = set(words(" ".join(own)))
        pairs = [_swap_one(image_id, caption, said, rng) for caption in own]
        by_photo.append(list(filter(None, pairs)))
    return _spread(by_photo)


def colour(captions: Captions, rng: random.Random) -> list[Pair]:
    """One for each photo that has a caption with a colour."""
    pairs = []
    for image_id, own in captions.items():
        said = words(" ".join(own).replace("grey", "gray"))
        unsaid = [name for name in COLOURS if name not in said]
        places = [(caption, at) for caption in own for at, word in enumerate(words(caption), 1) if word in COLOURS]
        if places and unsaid:
            caption, at = rng.choice(places)
            edit = Edit(REPLACE, at, rng.choice(unsaid))
            wrong = retype(caption, [[edit], article_edits(apply(words(caption), [edit]), [at])])
            pairs.append(Pair(image_id, wrong, caption, "colour"))
    return pairs


def joined(swaps: list[Pair], captions: Captions, rng: random.Random) -> list[Pair]:
    """Each swap among right sentences about its photo, where the photo has enough of them."""
    pairs = []
    for pair in swaps:
        others = [caption for caption in captions[pair.image_id] if caption != pair.right]
        if len(others) < SENTENCES - 1:
            continue
        at = rng.randrange(SENTENCES)
        before, after = others[:at], others[at : SENTENCES - 1]
        wrong = " ".join([*before, pair.wrong, *after])
        right = " ".join([*before, pair.right, *after])
        pairs.append(Pair(pair.image_id, wrong, right, "joined"))
    return pairs


def _right(captions: Captions) -> list[Pair]:
    by_photo = []
    for image_id, own in captions.items():
        by_photo.append([Pair(image_id, caption, caption, "right") for caption in own])
    return _spread(by_photo)


def other_photo(captions: Captions) -> list[Pair]:
    """Each photo gets the next one's caption. They are shuffled, so that is any photo."""
    rights = _right(captions)
    pairs = []
    for pair, following in zip(rights, rights[1:] + rights[:1], strict=True):
        if following.right not in captions[pair.image_id]:
            pairs.append(pair._replace(wrong=following.right, kind="other_photo"))
    return pairs


def planted(swaps: list[Pair], captions: Captions, count: int, rng: random.Random) -> list[Pair]:
    """Up to `count` captions, of which a tenth have a swap. No wrong caption has its right twin among them."""
    rights = _right(captions)
    count = min(count, len(rights), round(len(swaps) / PLANTED_SHARE))
    wrong = swaps[: round(count * PLANTED_SHARE)]
    if not wrong:
        return []
    twins = {(pair.image_id, pair.right) for pair in wrong}
    rest = [pair for pair in rights if (pair.image_id, pair.right) not in twins]
    return rng.sample(wrong + rest[: count - len(wrong)], count)


def make(records: list[Record], count: int, planted_count: int, seed: int) -> dict[str, list[Pair]]:
    rng = random.Random(seed)
    captions = captions_by_photo(records, rng)
    swaps = swap(captions, rng)
    return {
        "swap": swaps[:count],
        "joined": joined(swaps, captions, rng)[:count],
        "other_photo": other_photo(captions)[:count],
        "planted": planted(swaps, captions, planted_count, rng),
        "colour": colour(captions, rng)[:count],
    }


def _write(path: Path, pairs: list[Pair]) -> None:
    lines = []
    for number, pair in enumerate(pairs, 1):
        row: dict[str, Any] = {"image_id": pair.image_id, "Ref-Cap": pair.wrong, "GT-Cap": pair.right}
        lines.append(json.dumps(row | {"sample_id": number, "kind": pair.kind}))
    with data.atomic(path) as part:
        part.write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    dataset.add_arguments(parser)
    add = parser.add_argument
    add("--split", choices=[*data.SPLITS, "all"], default="val", help="default: val")
    add("--count", metavar="N", type=int, default=200, help="rows in a set (200)")
    add("--planted", metavar="N", type=int, default=500, help="rows in planted.json (500)")
    add("--seed", metavar="N", type=int, default=0)
    add("--out-dir", metavar="DIR", type=Path, default=Path("out/sets"), help="default: out/sets")
    args = parser.parse_args()
    if not args.dataset:
        parser.error("name the captions with --dataset")
    if args.count < 1 or args.planted < 1:
        parser.error("--count and --planted must be 1 or more")

    [records], _ = dataset.load(args, None if args.split == "all" else args.split)
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name, pairs in make(records, args.count, args.planted, args.seed).items():
        path = args.out_dir / f"{name}.json"
        if not pairs:
            cli.warn(f"{path}: not written, as too few captions name a COCO object, or photos have too few captions")
            continue
        _write(path, pairs)
        photos = {pair.image_id for pair in pairs}
        print(f"{path}: {len(pairs)} rows, of {len(photos)} photos")


if __name__ == "__main__":
    cli.run(main)
