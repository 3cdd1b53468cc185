"""Made-up results and photos, for the tests of the review."""

import shlex
import sys
import zlib
from pathlib import Path
from unittest.mock import patch

from PIL import Image

from decap.commands import flags
from decap.english import text
from decap.english.retyping import retype
from decap.files import records
from decap.result import CHANGED, KEPT, Doubt, Result
from decap.review import reviewing
from decap.review.page import Entry
from decap.rows import Outcome, failed
from noise import DELETE, REPLACE, Edit


def judged(caption, suspicion=0.1, edits=(), doubts=None):
    """A careful edit's result. `doubts` is {at: alternatives}, the most doubted first."""
    start = text.words(caption)
    found = []
    for rank, (at, alternatives) in enumerate((doubts or {}).items(), 1):
        found.append(Doubt(at, start[at - 1], suspicion / rank, alternatives.split()))
    found.sort(key=lambda doubt: doubt.at)
    if not edits:
        return Result(start, [], caption, suspicion, KEPT, found)
    return Result(start, [list(edits)], retype(caption, [edits]), suspicion, CHANGED, found)


def proposing(caption, unsure, sure=(), doubts=None):
    """A result with less sure edits too."""
    result = judged(caption, 0.7, sure, doubts)
    result.offered = [[*sure, *unsure]]
    x = text.words(retype(caption, result.offered))
    result.offered.append(text.article_edits(x, range(len(x))))
    result.proposal = retype(caption, result.offered)
    return result


def replaced(at, words):
    return [Edit(REPLACE, place, word) for place, word in enumerate(words.split(), at)]


def deleted(first, last):
    return [Edit(DELETE, at) for at in range(first, last + 1)]


def model(caption, prefix=""):
    """A stand-in that takes every cat for a dog and every dog for a cat, so that it never stops suggesting."""
    if not caption:
        return Result([], [], f"{prefix} a beach".strip(), status=CHANGED)
    swaps = {"cat": "dog", "dog": "cat"}
    edits = [Edit(REPLACE, at, swaps[word]) for at, word in enumerate(text.words(caption), 1) if word in swaps]
    return judged(caption, 0.9 if edits else 0.1, edits, {edit.at: f"{edit.word} otter" for edit in edits})


def picture(path, size=(64, 48), **options):
    """In a colour of its own, which goes by its name and its folder's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = zlib.crc32(f"{path.parent.name}/{path.name}".encode()).to_bytes(4, "big")[:3]
    Image.new("RGB", size, tuple(colour)).save(path, **options)
    return path


def alone(caption, **how):
    return [Entry(1, "a.jpg", caption, None, judged(caption, **how))]


def folder_of(path, captions):
    """Photos with sidecars, from {name: caption}. None gives no sidecar."""
    for name, caption in captions.items():
        picture(path / f"{name}.png")
        if caption is not None:
            (path / f"{name}.txt").write_bytes(caption.encode())
    return path


def sidecars(path):
    return {file.stem: file.read_bytes().decode().strip() for file in sorted(path.glob("*.txt"))}


def write_page(line):
    """What `sample.py LINE` does for --html, with `model` for the model."""
    with patch.object(sys, "argv", ["sample.py", *shlex.split(line)]):
        args = flags.sample_arguments()
        rows = records.read(args.input, args.image_column, args.caption_column, lenient=True)
        photos = records.find_photos(rows, args.images or (args.input if args.input.is_dir() else Path()))
        outcomes = []
        for number, row in enumerate(rows, 1):
            photo = photos.get(row.image_id)
            result = model(row.given, args.prefix) if photo else failed(row, "no such photo").result
            outcomes.append(Outcome(row, result, number=number, photo=photo))
        reviewing.write_page(args, outcomes)
    return args.html.resolve().as_uri()
