"""The data of the bundled model: captions of many sources, and the embeddings of their photos and words.

docs/model-card.md lists the files that the folder must hold. They are read once into one small file, the pack. From
then on, training needs neither the photos nor the backbone, so it can move to a machine that has only a GPU.
"""

import json
import lzma
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import data
from data import Row, photo_key
from decap.files.records import Record
from decap.images import vision
from decap.recipe.corpus import Corpus
from decap.recipe.evidence import prompt

MIN_COUNT = 5  # of a word in all the sources. It leaves as many words as the file has room for
GRID = 7  # the judge's. The model reads only the first token
WITH_PHOTOS = "coco_photos", "flickr8k", "teacher"
FOR_SCORING = "val", "test", "ee_val", "ee_test", "things"


def _sheet(file: Path, prefix: str = "") -> list[tuple[str, str]]:
    lines = file.read_text("utf-8").splitlines()[1:]
    return [(prefix + name, caption) for name, caption in (line.split("\t", 1) for line in lines)]


def coco_photo(image_id: int | str) -> str:
    return f"coco/photos/{int(image_id):012}.jpg"


def read(folder: Path) -> dict[str, list[Row]]:
    """Each source's rows. An image_id is a photo's path in the folder, if it has one."""
    coco = data.read(folder / "coco" / "dataset_coco.json")
    held_out = {photo_key(row.image_id) for row in coco if row.split != "train"}
    held_out |= {"imagenet-" + "_".join(path.stem.split("_")[:2]) for path in (folder / "things").iterdir()}

    pairs = {
        "coco_photos": [(coco_photo(row.image_id), row.caption) for row in coco if row.split == "train"],
        "teacher": _sheet(folder / "more_photos" / "teacher.tsv", "more_photos/"),
        "coco": _sheet(folder / "coco" / "captions_without_photos.tsv") + _sheet(folder / "text" / "coco_more.tsv"),
    }
    more = _sheet(folder / "text" / "coco_more_of_train_photos.tsv")
    pairs["coco_photos"] += [(coco_photo(name), caption) for name, caption in more]
    pairs["coco_photos"] += _sheet(folder / "more_photos" / "coco.tsv", "more_photos/")
    trained = set((folder / "flickr8k" / "Flickr_8k.trainImages.txt").read_text().split())
    lines = (line.split("\t") for line in (folder / "flickr8k" / "Flickr8k.token.txt").read_text("utf-8").splitlines())
    pairs["flickr8k"] = [
        (f"flickr8k/Flicker8k_Dataset/{name[:-2]}", text) for name, text in lines if name[:-2] in trained
    ]
    for file in sorted((folder / "text").glob("*.tsv")):
        if not file.stem.startswith("coco"):
            pairs[file.stem] = _sheet(file)

    sources: dict[str, list[Row]] = {}
    seen = set()  # the files repeat each other
    for source in sorted(pairs, key=lambda source: source not in WITH_PHOTOS):
        sources[source] = []
        for name, caption in pairs[source]:
            plain = " ".join(data.words(data.SPACED_CLITIC.sub("", caption)))
            photo = photo_key(Path(name).name).removeprefix("flickr30k-")
            if plain and (photo, plain) not in seen and not {name, photo_key(name)} & held_out:
                sources[source].append(Row(name, plain))
                seen.add((photo, plain))

    for split in "val", "test":
        sources[split] = [Row(coco_photo(row.image_id), row.caption) for row in coco if row.split == split]
        edits = data.read(folder / "coco" / "ee" / f"COCO_EE_{split}.json")
        sources[f"ee_{split}"] = [Row(coco_photo(row.image_id), row.caption, row.given) for row in edits]
    things = sorted((folder / "things").iterdir())
    sources["things"] = [Row(f"things/{path.name}", path.stem.rpartition("_")[2]) for path in things]
    return sources


def write_pack(folder: Path, file: Path, cache_dir: Path, device: str) -> None:
    sources = read(folder)
    backbone = vision.Backbone(data.SIGLIP, GRID, device=device)
    names = list(dict.fromkeys(str(row.image_id) for name in WITH_PHOTOS + FOR_SCORING for row in sources[name]))
    tokens = vision.cached(backbone, [folder / name for name in names], cache_dir)
    photos = torch.from_numpy(np.stack([tokens[folder / name][:1] for name in names]))

    training = [rows for name, rows in sources.items() if name not in FOR_SCORING]
    counts = Counter(word for rows in training for row in rows for word in row.caption.split())
    words = [word for word, count in counts.items() if count >= MIN_COUNT]
    vectors = backbone.embed([prompt(word) for word in words], cache_dir)
    centre = vectors.mean(0)
    scales = (vectors - centre).abs().amax(1, keepdim=True) / 127  # a byte a number, as the model keeps them

    rows = {name: [(row.image_id, row.caption, row.given) for row in own] for name, own in sources.items()}
    text = lzma.compress(json.dumps(dict(rows=rows, names=names, words=words)).encode())
    pack = dict(text=torch.frombuffer(bytearray(text), dtype=torch.uint8), photos=photos, backbone=backbone.stored)
    pack.update(centre=centre, scales=scales, codes=((vectors - centre) / scales).round().to(torch.int8))
    with data.atomic(file) as part:
        torch.save(pack, part)


@dataclass
class Pack:
    sources: dict[str, list[Row]]
    tokens: data.Tokens  # (1, C) of each photo
    vectors: dict[str, Tensor]  # of each word's prompt
    backbone: dict[str, Any]

    @classmethod
    def load(cls, file: Path) -> "Pack":
        pack = torch.load(file, weights_only=True)
        text = json.loads(lzma.decompress(pack["text"].numpy().tobytes()))
        sources = {name: [Row(*row) for row in rows] for name, rows in text["rows"].items()}
        tokens = dict(zip(text["names"], pack["photos"].numpy(), strict=True))
        vectors = dict(zip(map(prompt, text["words"]), pack["centre"] + pack["scales"] * pack["codes"], strict=True))
        return cls(sources, tokens, vectors, pack["backbone"] | dict(grid=1, shape=list(pack["photos"].shape[1:])))

    def embed(self, prompts: Sequence[str]) -> Tensor:
        return torch.stack([self.vectors[text] for text in prompts])

    def corpus(self, mix: Mapping[str, float]) -> Corpus:
        """Each source so many times. Under 1, that is a share of its photos."""
        texts = Corpus([Record(row.image_id, row.caption) for row in self.sources["val"]], self.tokens)
        known = {text.removeprefix(prompt("")) for text in self.vectors}
        for source in sorted(mix, key=lambda source: source not in WITH_PHOTOS):
            rng = random.Random(source)
            times_of = {row.image_id: math.floor(mix[source] + rng.random()) for row in self.sources[source]}
            for row in self.sources[source]:
                x, times = row.caption.split(), times_of[row.image_id]
                if not known.issuperset(x):  # repeats would make its rare word look common
                    times = min(times, 1)
                texts.captions += [x] * times
                texts.owners += [row.image_id] * times
                if source in WITH_PHOTOS:
                    texts.photos += [self.tokens[row.image_id]] * times
        return texts


def pack_in(out_dir: Path, folder: Path, cache_dir: Path, device: str) -> Pack:
    """The pack that is kept there, or else a new one."""
    file = out_dir / "pack.pt"
    if not file.exists():
        out_dir.mkdir(parents=True, exist_ok=True)
        write_pack(folder, file, cache_dir, device)
    return Pack.load(file)
