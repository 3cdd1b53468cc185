"""Write a caption for a photo, or correct one. From Python: sample.load()("x.jpg", "a cat runs").caption

python sample.py --image x.jpg --steps 10
python sample.py --image x.jpg --caption "a cat runs on the grass" --trace
python sample.py --input captions.csv --images photos/ --html review.html
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decap import cli, editing
from decap.cli import BUNDLED, CAUTION, FLICKR8K, InputError, chunks
from decap.denoise import Decoding, decode, times_for
from decap.images import vision
from decap.ours import judge
from decap.ours.drafts import sureness
from decap.ours.evidence import Embed
from decap.result import CHANGED, KEPT, MISMATCH, UNJUDGED, Result
from decap.retyping import retype
from decap.starts import Row, Start, as_tensors, from_caption, from_noise
from decap.starts import controls as controls
from decap.tensors import Trace, traces_of
from decap.text import MAX_WORDS, is_tag_list, lacks_spaces, words
from decap.traces import with_articles_mended
from model import DECap, load_checkpoint

BATCH = 64
Tokens = dict[Any, np.ndarray]  # the features (V, C) of each image_id


def write(
    model: DECap, photos: Tensor, rows: Sequence[Row], steps: int | None, seed: int, options: Decoding | None = None
) -> list[Result]:
    """Denoise random words. Their number all but fixes the caption's length, so several drafts are tried."""
    s = model.settings
    options = options or Decoding.of(s)
    shortest = options.length - options.drafts // 2
    starts = []
    for photo, row in zip(photos.split(1), rows, strict=True):
        for length in range(shortest, shortest + options.drafts):
            starts.append(from_noise(model, photo, row, min(max(1, length), MAX_WORDS), seed, options.flag))

    x = as_tensors(model, starts, options.flag)
    passes = decode(model, photos, x, times_for(steps or s.T, s.T, photos.device), options)
    traces = traces_of([start.words for start in starts], passes, model.vocabulary, bool(s.timed))

    results = []
    for drafts in chunks(list(zip(starts, traces, strict=True)), options.drafts):
        start, trace = max(drafts, key=lambda draft: sureness(*draft))
        if options.mend:
            trace = with_articles_mended(start.words, trace, start.pinned, steps or s.T)
        results.append(_result(start, trace, given=""))
    return results


def _result(start: Start, trace: Trace, given: str) -> Result:
    caption = retype(start.text, trace)
    return Result(start.words, trace, caption, status=KEPT if caption == given else CHANGED)


def correct(
    model: DECap,
    photos: Tensor,
    rows: Sequence[Row],
    steps: int | None,
    caution: float,
    options: Decoding | None = None,
    features: Tensor | None = None,
    embed: Embed | None = None,
) -> list[Result]:
    """Edit the rows' captions: in so many steps, or else carefully. A judge needs `features` and `embed` too."""
    options = options or Decoding.of(model.settings)
    starts = [from_caption(row) for row in rows]
    if steps:
        traces = editing.in_steps(model, photos, starts, steps, options)
        verdicts = [judge.Verdict(trace) for trace in traces]
    elif model.judge is not None and features is not None and embed is not None:
        verdicts = judge.verdicts(model, features, starts, caution, embed)
    else:
        pairs = zip(photos.split(1), starts, strict=True)
        verdicts = [editing.by_rule(model, photo, start, caution, options) for photo, start in pairs]

    results = []
    for i, (row, start, verdict) in enumerate(zip(rows, starts, verdicts, strict=True)):
        trace = with_articles_mended(start.words, verdict.trace, start.pinned, steps or cli.MAX_STEPS)
        result = _result(start, trace, row.given)
        result.suspicion = verdict.suspicion
        result.doubts = verdict.doubts
        result.unjudged = list(dict.fromkeys(verdict.unjudged))
        if verdict.mismatch:
            result.status = MISMATCH
            result.proposal = write(model, photos[i, None], [row], None, 0, options)[0].caption
        results.append(result)
    return results


def _can_edit(model: DECap, row: Row, steps: int | None) -> bool:
    """Not a tag list. Nor, for a careful edit, a caption whose words are mostly unknown, as in another language."""
    if is_tag_list(row.given) or lacks_spaces(row.given):
        return False
    x = words(row.given)
    known = [word for word in x if word in model.vocabulary.ids]
    return bool(steps) or len(known) >= len(x) / 2


def _left_unjudged(row: Row, steps: int | None) -> Result:
    start = from_caption(row)
    suspicion = None if steps else judge.WRONG_SHARE  # as likely to be wrong as any caption that no one has read
    return Result(start.words, [], start.text, suspicion, UNJUDGED, unjudged=list(dict.fromkeys(start.words)))


@torch.inference_mode()
def run(
    model: DECap,
    rows: Sequence[Row],
    tokens: Tokens,
    steps: int | None = None,
    caution: float = CAUTION,
    seed: int = 0,
    options: Decoding | None = None,
    embed: Embed | None = None,
) -> list[Result]:
    """Edit each row's given caption, or write one where it has none.

    `options` default to the checkpoint's. A judge that has no `embed` loads the text tower of the model's backbone.
    """
    cli.check_options(steps, caution)
    device = model.segment.device
    options = options or replace(Decoding.of(model.settings), fixed=device.type == "cuda")
    embed = embed or partial(_embed_for, model)

    results: dict[int, Result] = {}
    to_write, to_edit = [], []
    for i, row in enumerate(rows):
        if not words(row.given):
            to_write.append(i)
        elif _can_edit(model, row, steps):
            to_edit.append(i)
        else:
            results[i] = _left_unjudged(row, steps)

    for batch in chunks(to_write, BATCH) + chunks(to_edit, BATCH):
        few = [rows[i] for i in batch]
        features = torch.from_numpy(np.stack([tokens[row.image_id] for row in few])).to(device)
        with vision.autocast(device):
            photos = model.see(features)
            if words(few[0].given):
                done = correct(model, photos, few, steps, caution, options, features, embed)
            else:
                done = write(model, photos, few, steps, seed, options)
        results.update(zip(batch, done, strict=True))
    return [results[i] for i in range(len(rows))]


_backbones: dict[tuple[str, str], vision.Backbone] = {}  # for callers of `run` who have a model but no Captioner


def _embed_for(model: DECap, texts: Sequence[str]) -> Tensor:
    key = str(model.backbone), str(model.segment.device)
    if key not in _backbones:
        _backbones[key] = vision.Backbone.of(model.backbone, None, str(model.segment.device))
    return _backbones[key].embed(texts)


@dataclass
class Captioner:
    model: DECap
    backbone: vision.Backbone
    compiled: bool = False

    def __call__(self, photo: str | Path, caption: str = "", control: Sequence[str] = (), **options: Any) -> Result:
        """One photo. The options are those of `run`."""
        control = control.split() if isinstance(control, str) else control
        row = SimpleNamespace(image_id=str(photo), given=caption, control=tuple(control))
        [features] = self.backbone([self.backbone.pixels(Path(photo))])
        return self.run([row], {row.image_id: features.numpy()}, **options)[0]

    def run(
        self,
        rows: Sequence[Row],
        tokens: Tokens,
        steps: int | None = None,
        caution: float = CAUTION,
        seed: int = 0,
        cache_dir: Path | None = None,
        options: Decoding | None = None,
    ) -> list[Result]:
        """Many rows, from their photos' features. The sentences that a judge embeds are kept under `cache_dir`."""
        if self.compiled:
            options = replace(options or Decoding.of(self.model.settings), fixed=True, compiled=True)
        embed = partial(self.backbone.embed, cache_dir=cache_dir)
        return run(self.model, rows, tokens, steps, caution, seed, options, embed)

    def compile(self) -> None:
        """Run each pass as one graph from now on. That pays on a GPU, after a wait at each new batch shape."""
        self.compiled = True


def best_device(device: str | None = None) -> str:
    if device is None:
        return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda":  # asked without opening it: under torchrun, each process may open only its own
            assert (chosen.index or 0) < torch.cuda.device_count()
        else:
            torch.zeros(1, device=chosen)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {device}: there is none here") from error
    return device


def load(
    checkpoint: str | Path | None = None, device: str | None = None, backbone_weights: str | None = None
) -> Captioner:
    """Without a checkpoint, the bundled model; or the Flickr8k one, if the weights given are its backbone's."""
    if checkpoint is None:
        checkpoint = FLICKR8K if backbone_weights and vision.is_dinov2(backbone_weights) else BUNDLED
    model, _ = load_checkpoint(Path(checkpoint))
    device = best_device(device)
    return Captioner(model.to(device), vision.Backbone.of(model.backbone, backbone_weights, device))


if __name__ == "__main__":
    from decap.review.command import main

    cli.run(main)
