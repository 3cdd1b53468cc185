"""Write a caption for a photo, or correct one (paper, sections 3.2 and 3.4).

    python sample.py --image x.jpg --steps 10 --trace
    python sample.py --image x.jpg --steps 6 --caption "a cat runs on the grass"
    python sample.py --image x.jpg --control red 7:mountain

From Python: sample.load()("x.jpg", "a cat runs").caption

Two types come from decap/. A `Start` is a caption to denoise: its words, and which of them are pinned. A `Decoding`
switches on our additions; for `--recipe paper` all are off, and you can pass over the lines marked `ours`.
Shapes: B captions, L positions, D the width, W words in the vocabulary.
"""

if __name__ == "__main__":  # before the slow imports, as a data set goes to the tool in decap/ and doesn't come back
    from decap.commands.flags import hand_over

    hand_over()

import random
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decap import cli
from decap.cli import BUNDLED, CAUTION, FLICKR8K, chunks
from decap.commands import flags, terminal
from decap.devices import best_device
from decap.english import screening
from decap.english.text import MAX_WORDS, Vocabulary
from decap.english.traces import joined
from decap.images import vision
from decap.images.photos import name_of
from decap.recipe import doubting, drafts
from decap.recipe.decoding import Decoding, as_one_graph, steered_words, surest_first, with_room
from decap.recipe.evidence import Embed
from decap.recipe.shortlist import Shortlist
from decap.recipe.starts import Row, Start, as_tensors, from_caption, room_for_controls, spans, with_controls
from decap.recipe.texts import embed_for
from decap.result import Result
from model import NOWHERE, Captions, DECap, Edits, Effects, allowed, apply_edits, likeliest_word, load_checkpoint
from noise import REPLACE, Trace, apply

BATCH = 64
Tokens = dict[Any, np.ndarray]  # the backbone's features (V, C) of each image_id


# The sampling loop


def predict(
    model: DECap,
    photos: Tensor,
    shortlist: Shortlist | None,
    x: Captions,
    t: Tensor,
    effects: Effects,
    options: Decoding,
) -> Edits:
    """The likeliest edit at each position of x_t: Edit-FC gives its operation, and Language-FC its word."""
    h = model.encode(photos, x.shown(), t[None])  # (B, L, D)

    op_chances = model.edit_fc(h).float().softmax(-1)  # (B, L, 4)
    op_chance, ops = allowed(x, op_chances, effects).max(-1)  # E_t, (B, L)

    if shortlist is None:  # as in the paper
        evidence = model.word_evidence(photos).repeat_interleave(len(h) // len(photos), 0)  # ours
        word_logits = model.word_logits(h, evidence[:, None])  # (B, L, W)
        word_chance, new_words = likeliest_word(word_logits)  # C_t, (B, L)
    else:
        word_chance, new_words = steered_words(model, shortlist, h, x, effects.new[ops], options)  # ours

    writes = effects.new[ops] != NOWHERE  # only INSERT and REPLACE use their word
    confidence = torch.where(writes, op_chance * word_chance, op_chance)
    return Edits(ops, new_words * writes, confidence)


def one_pass(
    model: DECap,
    photos: Tensor,
    shortlist: Shortlist | None,
    x: Captions,
    t: Tensor,
    passes_left: Tensor,
    effects: Effects,
    options: Decoding,
) -> tuple[Captions, Edits]:
    """Equation 6: from x_t to x_{t-1}, with the edits that were made."""
    edits = predict(model, photos, shortlist, x, t, effects, options)
    if options.paced:
        edits = surest_first(edits, passes_left, options.sure, options.fixed)  # ours
    return apply_edits(x, edits, effects, options.fixed)


def paper_loop(
    model: DECap, photos: Tensor, x: Captions, times: Tensor, fixed: bool = False, options: Decoding | None = None
) -> list[Edits]:
    """Denoise: a pass for each t in `times`, and the edits of each. Every recipe runs this; `options` add to it."""
    options = options or Decoding(fixed=fixed)
    effects = Effects.on(photos.device)
    step = as_one_graph(one_pass) if options.compiled else one_pass
    shortlist = None
    if options.steers:
        shortlist = Shortlist.of(model, photos, len(x.ids) // len(photos), options.shortlist, options.fixed)  # ours

    passes = []
    countdown = torch.arange(len(times), 0, -1, device=photos.device)
    for t, passes_left in zip(times, countdown, strict=True):
        x, edits = step(model, photos, shortlist, x, t, passes_left, effects, options)
        passes.append(edits)
        if options.steers and not (options.fixed or model.settings.timed or edits.changing().any()):
            break  # ours: a model that isn't told t would find nothing next time either
    return passes


def decode(model: DECap, photos: Tensor, x: Captions, times: Tensor, options: Decoding) -> list[Edits]:
    """The loop. Where shapes are fixed, as on a GPU, the captions first get room to grow."""
    if options.fixed:
        x = with_room(x)
    return paper_loop(model, photos, x, times, options=options)


def times_for(steps: int, first_t: int, device: torch.device) -> Tensor:
    """The t of each of `steps` passes, falling evenly from `first_t` to 1."""
    later = [1 + round((first_t - 1) * left / (steps - 1)) for left in reversed(range(steps - 1))]
    return torch.tensor([first_t, *later], device=device)


def traces_of(xs: Sequence[Sequence[str]], passes: Sequence[Edits], vocabulary: Vocabulary, timed: bool) -> list[Trace]:
    """What the passes did to each of the captions `xs`. A word that is replaced by itself is no edit."""
    xs = list(xs)
    traces: list[Trace] = [[] for _ in xs]
    settled = [False] * len(xs)
    for edits in passes:
        for b, listed in enumerate(edits.listed(vocabulary)):
            made = [edit for edit in listed if edit.op != REPLACE or edit.word != xs[b][edit.at - 1]]
            if listed or timed or not settled[b]:
                traces[b].append(made)
            settled[b] = not listed  # the passes after that ran only for the sake of other captions
            xs[b] = apply(xs[b], made)
    return traces


# Writing and correcting


def from_noise(model: DECap, photo: Tensor, row: Row, length: int, seed: int, flag: bool) -> Start:
    """x_T: `length` random words, with any control words (section 4.4) pinned among them."""
    length = room_for_controls(row, length)
    random_words = random.Random(seed).choices(list(model.vocabulary.counts), k=length)
    return with_controls(model, photo, row, random_words, flag)


def write(
    model: DECap, photos: Tensor, rows: Sequence[Row], steps: int | None, seed: int, options: Decoding | None = None
) -> list[Result]:
    """Denoise random words, from t = T."""
    s = model.settings
    options = options or Decoding.of(s)
    steps = steps or s.T

    starts = []
    shortest = options.length - options.drafts // 2  # ours: a draft of each length, where the paper has one
    for photo, row in zip(photos.split(1), rows, strict=True):
        for length in range(shortest, shortest + options.drafts):
            starts.append(from_noise(model, photo, row, min(max(1, length), MAX_WORDS), seed, options.flag))

    x = as_tensors(model, starts, options.flag)
    passes = decode(model, photos, x, times_for(steps, s.T, photos.device), options)
    traces = traces_of([start.words for start in starts], passes, model.vocabulary, bool(s.timed))

    results = []
    for attempts in chunks(list(zip(starts, traces, strict=True)), options.drafts):
        start, trace = drafts.best_written(attempts, options.gauged)  # ours
        results.append(start.result(trace, given="", mend_within=steps if options.mend else None))
    return results


def edit(model: DECap, photos: Tensor, starts: list[Start], steps: int, options: Decoding) -> list[Trace]:
    """Denoise given sentences, from t = min(steps, T)."""
    s = model.settings
    options = replace(options, shortlist=0)  # a given sentence may call for any word

    x = as_tensors(model, starts)
    if options.doubt:
        x = doubting.flag_doubted(model, photos, x, starts, options.bold, options.gauged)  # ours: maybe several drafts
    passes = decode(model, photos, x, times_for(steps, min(steps, s.T), photos.device), options)

    copies = len(x.ids) // len(starts)
    given = [start.words for start in starts for _ in range(copies)]
    traces = traces_of(given, passes, model.vocabulary, bool(s.timed))
    return drafts.best_edits(model, photos, starts, traces, options.gauged)  # ours


def in_steps(model: DECap, photos: Tensor, starts: list[Start], steps: int, options: Decoding) -> list[Trace]:
    """Edit whole captions. A long one is cut into sentences, which all go through the loop in one batch."""
    captions = []
    for start in starts:
        captions.append([start.part(span) for span in spans(start, options.apart)])
    owners = [i for i, parts in enumerate(captions) for _ in parts]
    sentences = [part for parts in captions for part in parts]
    traces = iter(edit(model, photos[owners], sentences, steps, options))

    whole = []
    for parts in captions:
        whole.append(joined([part.words for part in parts], list(islice(traces, len(parts)))))
    return whole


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
    """Edit the rows' captions in so many steps. Without `steps`, they get our careful edit, which takes the rest."""
    options = options or Decoding.of(model.settings)
    if not steps:
        from decap.checking import careful  # it builds on this file

        return careful.correct(model, photos, rows, caution, options, features, embed)

    starts = [from_caption(row) for row in rows]  # pins control words, and names and the like
    traces = in_steps(model, photos, starts, steps, options)
    results = []
    for row, start, trace in zip(rows, starts, traces, strict=True):
        results.append(start.result(trace, row.given, mend_within=steps))
    return results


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
    embed = embed or partial(embed_for, model)

    results: dict[int, Result] = {}
    to_write, to_edit = [], []
    for i, row in enumerate(rows):
        if cli.is_missing(row.given):
            to_write.append(i)
        elif screening.can_edit(model, row, steps):  # not a tag list, a question or another language
            to_edit.append(i)
        else:
            results[i] = screening.left_unjudged(row, steps)

    for batch in chunks(to_write, BATCH) + chunks(to_edit, BATCH):
        few = [rows[i] for i in batch]
        features = torch.from_numpy(np.stack([tokens[row.image_id] for row in few])).to(device)
        with vision.autocast(device):
            photos = model.see(features)
            if cli.is_missing(few[0].given):
                done = write(model, photos, few, steps, seed, options)
            else:
                done = correct(model, photos, few, steps, caution, options, features, embed)
        results.update(zip(batch, done, strict=True))
    return [results[i] for i in range(len(rows))]


# A trained model, ready to use


@dataclass
class Captioner:
    model: DECap
    backbone: vision.Backbone
    compiled: bool = False

    def __call__(self, photo: Any, caption: str = "", control: Sequence[str] = (), **options: Any) -> Result:
        """One photo: a path, bytes, an open file or a PIL image. The options are those of `run`."""
        control = control.split() if isinstance(control, str) else control
        row = SimpleNamespace(image_id=name_of(photo), given=caption, control=tuple(control))
        [features] = self.backbone([self.backbone.pixels(photo)])
        return self.run([row], {row.image_id: features.numpy()}, **options)[0]

    def many(self, photos: Iterable[Any], captions: Iterable[Any] | None = None, **options: Any) -> list[Result]:
        """A Result for each photo, in order. A bad row has the status "failed", and the others go on."""
        from decap.pipeline.rows import many  # the tool builds on this file

        return many(self, photos, captions, **options)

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


def load(
    checkpoint: str | Path | None = None, device: str | None = None, backbone_weights: str | None = None
) -> Captioner:
    """Without a checkpoint, the bundled model; or the Flickr8k one, if the weights given are its backbone's."""
    if checkpoint is None:
        checkpoint = FLICKR8K if backbone_weights and vision.is_dinov2(backbone_weights) else BUNDLED
    model, _ = load_checkpoint(Path(checkpoint))
    device = best_device(device)
    return Captioner(model.to(device), vision.Backbone.of(model.backbone, backbone_weights, device))


def caption_one_photo(args: Namespace) -> None:
    """The command. decap/commands/flags.py declares its flags."""
    captioner = load(args.checkpoint, args.device, args.backbone_weights)
    [photo] = args.image
    result = captioner(photo, args.caption, args.control, steps=args.steps, caution=args.caution, seed=args.seed)
    terminal.report(result, args, captioner.model.vocabulary.ids)


if __name__ == "__main__":
    cli.run(lambda: caption_one_photo(flags.sample_arguments()))
