"""What a run trains on: the captions and photos of one data set or several, and captions that have no photos."""

import argparse
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import data
import train
from data import MAX_WORDS, SIGLIP, Tokens, lacks_spaces, photo_key
from decap import dataset
from decap.cli import InputError, warn
from decap.english.text import sentences, words
from decap.files import records
from decap.files.guards import file_sha256
from decap.files.records import Record
from decap.images.vision import Backbone


def add_arguments(parser: argparse.ArgumentParser) -> None:
    more = "also train on this data set, found in DIR"
    parser.add_argument("--add-dataset", metavar=("NAME", "DIR"), nargs="+", action="append", default=[], help=more)
    texts = "also train on these captions, which have no photos"
    parser.add_argument("--add-captions", metavar="FILE", type=Path, action="append", default=[], help=texts)


def training_set(records: list[Record], apart: bool = False) -> tuple[list[list[str]], list[int | str]]:
    """Each right caption's words or, if `apart`, each sentence's; and its image_id.

    A caption that stands in several EE rows counts once.
    """
    captions, image_ids = [], []
    left_out = 0
    for caption, image_id in dict.fromkeys((record.caption, record.image_id) for record in records):
        caption = data.SPACED_CLITIC.sub("", caption)
        x = words(caption)
        for span in sentences(caption, cut=False) if apart and x else [range(len(x))]:
            if 0 < len(span) <= MAX_WORDS:
                captions.append(x[span.start : span.stop])
                image_ids.append(image_id)
            else:
                left_out += 1
    if left_out:
        warn(f"left out {left_out} captions that are empty or over {MAX_WORDS} words")
    return captions, image_ids


@dataclass
class Corpus:
    val: list[Record]  # of --dataset alone
    tokens: dict[Any, np.ndarray]  # of --dataset's photos, by image_id
    captions: list[list[str]] = field(default_factory=list)  # those with photos come first
    owners: list[Hashable] = field(default_factory=list)  # captions with one owner describe one photo
    photos: list[np.ndarray] = field(default_factory=list)  # the visual tokens of each caption that has a photo
    apart: bool = False  # each sentence counts as a caption

    def add(self, source: list[Record], tokens: dict[Any, np.ndarray] | None) -> None:
        sampled = source[:: len(source) // 100 + 1]
        if sum(lacks_spaces(record.caption) for record in sampled) > len(sampled) / 2:
            raise InputError("these captions have no spaces between their words. Put them in with a word segmenter")
        if tokens is not None:
            source = [record for record in source if record.image_id in tokens]
        captions, image_ids = training_set(source, self.apart)
        first = len(self.captions)  # keeps the ids of two sets apart
        self.captions += captions
        self.owners += [(first, image_id) for image_id in image_ids]
        if tokens is not None:
            self.photos += [tokens[image_id] for image_id in image_ids]


@dataclass
class Sources:
    """The caption files, read before any slow work, so that a fault in one is found at once."""

    train: list[Record]
    val: list[Record]
    test: list[Record]  # only to keep their photos out of the other sources
    folder: Path
    added: list[tuple[list[Record], Path]]
    without_photos: list[list[Record]]

    @classmethod
    def read(cls, args: argparse.Namespace) -> "Sources":
        (own, val), folder = dataset.load(args, "train", "val")
        added = [_added_set(values, args.cache_dir) for values in args.add_dataset]
        texts = [_for_training(records.read_texts(file), file) for file in args.add_captions]
        test: list[Record] = []
        with suppress(InputError):  # it may have none
            [test], _ = dataset.load(args, "test") if added or texts else ([[]], None)
        return cls(own, val, test, folder, added, texts)

    def count(self) -> int:
        return sum(map(len, [self.train, *(source for source, _ in self.added), *self.without_photos]))

    def corpus(self, backbone: Backbone, cache_dir: Path, apart: bool = False, resumed: str | None = None) -> Corpus:
        """`resumed` is the fingerprint of a stopped run's captions, which may be from before any were left out."""
        if self.without_photos and not backbone.has_text:
            needed = f"a backbone with a text tower, such as CLIP or {SIGLIP}"
            raise InputError(f"--add-captions needs {needed}. This model's {backbone.spec['name']} has none")
        tokens = dataset.features_of(self.train + self.val, self.folder, backbone, cache_dir)
        val = [record for record in self.val if record.image_id in tokens and words(record.caption)]
        others: list[tuple[list[Record], Tokens | None]] = []
        others += [(source, dataset.features_of(source, folder, backbone, cache_dir)) for source, folder in self.added]
        others += [(source, None) for source in self.without_photos]

        def gathered(sources: list[list[Record]]) -> Corpus:
            corpus = Corpus(val, tokens, apart=apart)
            corpus.add(self.train, tokens)
            for source, (_, own_tokens) in zip(sources, others, strict=True):
                corpus.add(source, own_tokens)
            return corpus

        whole, kept = [source for source, _ in others], self._without_held_out_photos()
        left_out = sum(map(len, whole)) - sum(map(len, kept))
        if left_out and resumed and train.fingerprint((corpus := gathered(whole)).captions) == resumed:
            warn(f"this run has trained on {left_out} captions of held-out photos, so its validation is too high")
            return corpus
        if left_out:
            warn(f"left out {left_out} added captions, which are of validation or test photos")
        return gathered(kept)

    def _without_held_out_photos(self) -> list[list[Record]]:
        """The added sets' records, then the texts'. A photo is known by its bytes, or by COCO's or Flickr's number."""
        held = self.val + self.test
        keys = {photo_key(record.image_id) for record in held}
        numbers = {photo_key(record.image_id) for record in held if _has_number(record)}
        contents = set(map(file_sha256, records.find_photos(held, self.folder).values())) if self.added else set()
        kept = []
        for source, folder in self.added:
            same = {name for name, path in records.find_photos(source, folder).items() if file_sha256(path) in contents}
            same |= {each.image_id for each in source if _has_number(each) and photo_key(each.image_id) in numbers}
            kept.append([record for record in source if record.image_id not in same])
        for source in self.without_photos:
            kept.append([record for record in source if photo_key(record.image_id) not in keys])
        return kept


def _has_number(record: Record) -> bool:
    name = Path(str(record.image_id)).stem.lower()
    return isinstance(record.image_id, int) or bool(data.COCO_NAME.fullmatch(name) or data.FLICKR_NAME.fullmatch(name))


def _added_set(values: list[str], cache_dir: Path) -> tuple[list[Record], Path]:
    """The training split of `NAME [DIR]`. DIR is a named set's --data-dir, or a caption file's --images."""
    if len(values) > 2:
        raise InputError("--add-dataset takes one name, and at most one folder. Give the flag again for another set")
    name = values[0]
    folder = Path(values[1]) if values[1:] else None
    if name in data.SETS or name in data.TOYS:
        [source], photos = dataset.load(
            argparse.Namespace(dataset=name, data_dir=folder, images=None, cache_dir=cache_dir), "train"
        )
        return source, photos
    file = Path(name)
    return _for_training(records.read(file), file), folder or (file if file.is_dir() else file.parent)


def _for_training(source: list[Record], file: Path) -> list[Record]:
    kept = [record for record in source if record.split in ("", "train")]
    if not kept:
        raise InputError(f"{file}: no captions in its train split")
    return kept
