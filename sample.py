"""Write a caption for a photo, or correct one. From Python: sample.load()("x.jpg", "a cat runs").caption

python sample.py --image x.jpg --steps 10
python sample.py --image x.jpg --caption "a cat runs on the grass" --trace
python sample.py --input captions.csv --images photos/ --output fixed.csv --html review.html
"""

import argparse
import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

import cli
import show
from cli import BUNDLED, CAUTION, InputError, chunks, printable, some, warn
from denoise import Flagged, Pinned, Trace, best_slot, careful, denoise, doubt
from model import DECap, load_checkpoint
from noise import INSERT, Edit
from records import Record, find_photos, photos_in, read
from show import Result
from text import MAX_WORDS, retype, words
from vision import Backbone, cached

BATCH = 64
MAX_STEPS = 1000
Tokens = dict[Any, np.ndarray]  # the features (V, C) of each image_id


def controls(row: Record) -> list[tuple[int, str]]:
    """The row's control words as (slot, word), with 0 for any slot. Refuses a row that the model can't take."""
    if len(words(row.given)) + len(row.control) > MAX_WORDS:
        raise InputError(f"{row.image_id}: the caption is over the limit of {MAX_WORDS} words")
    parsed, earliest = [], 1
    for control in row.control:
        number, word = re.findall(r"(?s)\A(?:(\d{1,9}):)?(.*)", control)[0]
        slot = int(number) if number else earliest
        if len(words(word)) != 1 or not earliest <= slot <= MAX_WORDS:
            raise InputError(
                f"{row.image_id}: {control!r} must be one word, with any slot from {earliest} to {MAX_WORDS}"
            )
        parsed.append((slot if number else 0, word.strip()))
        earliest = slot + 1
    return parsed


def random_start(model: DECap, photo: Tensor, row: Record, length: int, seed: int) -> tuple[str, list[str]]:
    """Where writing starts, as typed and as words: `length` random words, with the control words among them."""
    wanted, at = controls(row), 0
    if wanted:  # a control word in the last slot would leave the sentence hanging
        length = max(length + 1, *(max(slot, i + 1) + len(wanted) - i for i, (slot, _) in enumerate(wanted)))
    typed = random.Random(seed).choices(list(model.vocabulary.counts), k=length)
    x = [Flagged(word) if model.settings.told else word for word in typed]
    for i, (slot, word) in enumerate(wanted):
        last = min((later or length - 1) - j for j, (later, _) in enumerate(wanted[i:]))  # leaves room for the rest
        at = slot or best_slot(model, photo, x, words(word)[0], range(at + 1, last + 1))
        typed[at - 1], x[at - 1] = word, Pinned(words(word)[0])
    return " ".join(typed), x


def given_start(row: Record) -> tuple[str, list[str]]:
    """Where correcting starts: the given caption, with each control word pinned where it stands, or else added."""
    text, x, at = row.given, words(row.given), 0
    for slot, typed in controls(row):
        [word] = words(typed)
        if word in x[at:] and (not slot or x[slot - 1 : slot] == [word]):
            at = x.index(word, max(at, slot - 1)) + 1
        else:
            at = min(max(slot or MAX_WORDS, at + 1), len(x) + 1)
            text = retype(text, [[Edit(INSERT, at - 1, typed)]])
            x.insert(at - 1, word)
        x[at - 1] = Pinned(word)
    return text, x


def result_of(start: tuple[str, list[str]], trace: Trace, suspicion: float | None = None) -> Result:
    return Result(list(map(str, start[1])), trace, retype(start[0], trace), suspicion)


def write(model: DECap, photos: Tensor, rows: list[Record], steps: int | None, seed: int) -> list[Result]:
    """The starting length all but fixes the final one, so several are tried, and the surest draft wins."""

    def sureness(draft: Result) -> float:
        return sum(math.log(edit.confidence + 1e-9) for edits in draft.edits for edit in edits) / len(draft.start)

    s = model.settings
    lengths = [max(1, s.length + i - s.drafts // 2) for i in range(s.drafts)]
    starts = [random_start(model, photos[i, None], row, n, seed) for i, row in enumerate(rows) for n in lengths]
    traces = denoise(model, photos.repeat_interleave(s.drafts, 0), [x for _, x in starts], steps or s.T, s.T)
    return [max(drafts, key=sureness) for drafts in chunks(list(map(result_of, starts, traces)), s.drafts)]


def correct(model: DECap, photos: Tensor, rows: list[Record], steps: int | None, caution: float) -> list[Result]:
    s, starts = model.settings, [given_start(row) for row in rows]
    xs, blank = [x for _, x in starts], model.see(photos.new_zeros(1, *model.backbone["shape"]))
    if not steps:
        return [result_of(starts[i], *careful(model, photos[i, None], blank, x, caution)) for i, x in enumerate(xs)]
    if s.told and s.blind:
        xs = doubt(model, photos, blank, xs)
    return list(map(result_of, starts, denoise(model, photos, xs, steps, min(steps, s.T))))


@torch.inference_mode()
def run(
    model: DECap, rows: list[Record], tokens: Tokens, steps: int | None = None, caution: float = CAUTION, seed: int = 0
) -> list[Result]:
    """Edit each row's given caption, or write one where it has none."""
    if not (steps is None or 1 <= steps <= MAX_STEPS) or not 0 <= caution <= 1:
        raise InputError(f"--steps must be from 1 to {MAX_STEPS}, and --caution from 0 to 1")
    results: dict[int, Result] = {}
    for writing in True, False:
        for batch in chunks([i for i, row in enumerate(rows) if writing != bool(words(row.given))], BATCH):
            features = torch.from_numpy(np.stack([tokens[rows[i].image_id] for i in batch]))
            job = model, model.see(features.to(model.segment.device)), [rows[i] for i in batch], steps
            results.update(zip(batch, write(*job, seed) if writing else correct(*job, caution), strict=True))
    return [results[i] for i in range(len(rows))]


@dataclass
class Captioner:
    model: DECap
    backbone: Backbone

    def __call__(self, photo: str | Path, caption: str = "", control: Sequence[str] = (), **options: Any) -> Result:
        """The options are those of `run`: steps, caution and seed."""
        tokens = {0: self.backbone([self.backbone.pixels(Path(photo))])[0].numpy()}
        return run(self.model, [Record(0, given=caption, control=tuple(control))], tokens, **options)[0]


def best_device(device: str | None = None) -> str:
    device = device or ("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"--device {device}: there is none here") from error
    return device


def load(checkpoint: str | Path = BUNDLED, device: str | None = None, backbone_weights: str | None = None) -> Captioner:
    model, device = load_checkpoint(Path(checkpoint))[0], best_device(device)
    return Captioner(model.to(device), Backbone.of(model.backbone, backbone_weights, device))


def features_of(records: list[Record], folder: Path, backbone: Backbone, cache_dir: Path) -> Tokens:
    """A data set's cached tokens by image_id. A few missing photos are a warning, and most missing is an error."""
    ids, paths = dict.fromkeys(record.image_id for record in records), find_photos(records, folder)
    tokens: dict[Any, Any] = paths
    if len(paths) >= len(ids) / 2:  # or else it would fail only after a long wait
        found = cached(backbone, list(dict.fromkeys(paths.values())), cache_dir)
        tokens = {i: found[path] for i, path in paths.items() if path in found}
    if lost := [i for i in ids if i not in tokens]:
        message = f"{len(lost)} of {len(ids)} photos are missing or broken in {folder}: {some(lost)}"
        if len(lost) > len(ids) / 2:
            raise InputError(f"{message}. Name their folder with --images; `python data.py NAME` downloads COCO's")
        warn(f"{message}. Going on without them")
    return tokens


def stream(captioner: Captioner, rows: list[Record], paths: dict[Any, Path], *options: Any) -> Iterator[Result | None]:
    """Each row's result, from its photo's file. A row that can't be done is named in a warning, and gives None."""
    for batch in chunks(rows, BATCH):
        good = {}
        for i, row in enumerate(batch):
            try:
                controls(row)
                good[i] = paths[row.image_id]
            except InputError as error:
                warn(error)
            except KeyError:
                warn(f"{row.image_id}: no such photo")
        found = dict(captioner.backbone.features(list(dict.fromkeys(good.values()))))
        ready = {i: batch[i] for i, path in good.items() if path in found}
        tokens = {row.image_id: found[paths[row.image_id]].numpy() for row in ready.values()}
        results = dict(zip(ready, run(captioner.model, list(ready.values()), tokens, *options), strict=True))
        yield from map(results.get, range(len(batch)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a caption for a photo, or correct one.")
    add, source = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--image", metavar="PATH", type=Path, nargs="+", help="photos, or folders of them")
    source.add_argument("--input", metavar="FILE", type=Path, help="a caption file; its captions are corrected")
    add("--images", metavar="DIR", type=Path, help="the photos of --input, if not beside it")
    add("--caption", metavar="TEXT", default="", help="correct this, instead of writing from scratch")
    add("--control", metavar="[SLOT:]WORD", nargs="+", default=[], help="words to hold, in this order")
    cli.add_model_arguments(parser)
    add("--trace", action="store_true", help="print each pass's edits")
    add("--json", action="store_true", help="print a line of JSON for each photo")
    add("--output", metavar="FILE", type=Path, help="write COCO results, or a sheet if it ends in .csv")
    add("--html", metavar="FILE", type=Path, help="write a page to review the edits")
    args = parser.parse_args()

    if args.input:
        if args.caption or args.control:
            parser.error("with --input, captions and control words come from its rows")
        rows, folder = read(args.input), args.images or (args.input if args.input.is_dir() else args.input.parent)
        if not (paths := find_photos(rows, folder)):
            raise InputError(f"{args.input}: none of its photos is in {folder}. Name their folder with --images")
    else:
        photos = [photo for path in args.image for photo in (photos_in(path) if path.is_dir() else [path])]
        rows = [Record(str(photo), given=args.caption, control=tuple(args.control)) for photo in photos]
        if not (paths := {str(photo): photo for photo in photos}):
            raise InputError(f"{some(args.image)}: no photos here")
    for target in filter(None, [args.output, args.html]):
        if not target.parent.is_dir():
            raise InputError(f"{target}: there is no such folder")
        if target.resolve() in (args.input and args.input.resolve(), args.checkpoint.resolve()):
            raise InputError(f"{target}: is an input, and would be overwritten")
    captioner = load(args.checkpoint, args.device, args.backbone_weights)

    typed = [w for row in rows for w in words(" ".join([row.given, *(c.split(":")[-1] for c in row.control)]))]
    if unknown := [word for word in typed if word not in captioner.model.vocabulary.ids]:
        share = f" ({len(unknown) / len(typed):.1%} of the words)" if args.input else ""
        warn(f"the model doesn't know, so can't judge: {some(list(dict.fromkeys(unknown)), 20)}{share}")
    alone, done = bool(args.image and len(args.image) == 1 and not args.image[0].is_dir()), []
    results = stream(captioner, rows, paths, args.steps, args.caution, args.seed)
    with show.results_file(args.output) as keep:
        for row, result in zip(tqdm(rows, disable=not args.output or alone, mininterval=2), results, strict=True):
            keep(row, result)
            if result is None:
                continue
            done.append((row, paths[row.image_id], result))
            if args.json:
                print(show.as_json(paths[row.image_id], result), flush=True)
            elif args.trace or not args.output:
                line = printable(result.caption, "\n" * alone)
                line = line if alone else f"{printable(paths[row.image_id])}\t{line}"
                print(f"{show.trace(result)}\n{line}" if args.trace else line, flush=True)
    if args.html:
        show.write_page(args.html, done)
    if len(done) < len(rows):
        raise SystemExit(1 if len(rows) == 1 else f"error: {len(rows) - len(done)} of {len(rows)} could not be done")


if __name__ == "__main__":
    cli.run(main)
