"""Write a caption for a photo, or correct one (paper, sections 3.2 and 3.4).

    python sample.py --image x.jpg --steps 10 --trace
    python sample.py --image x.jpg --steps 6 --caption "a cat runs on the grass"
    python sample.py --image x.jpg --control red 7:mountain

From Python: sample.load()("x.jpg", "a cat runs").caption

Shapes: B captions, L positions, D the width, N positions that are edited, W words in the vocabulary.
"""

import data

if __name__ == "__main__":
    data.hand_over("sample")  # first, as not all that the package does has to wait for torch

import argparse
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data import MAX_WORDS, PAD, SPECIALS, START, InputError, Vocabulary
from model import DECap, Settings, best_device, load_checkpoint, padded
from noise import EFFECTS, KEEP, OPS, REPLACE, Edit, Trace, apply, shown

BATCH = 64
STAYING = [op for op in OPS if EFFECTS[op].old == 0]  # the operations that leave a word where it is


@dataclass(frozen=True)
class Options:
    """How to sample. As they stand, they give the paper's literal loop."""

    length: int = 10  # the random words that writing starts from
    paced: bool = False  # apply the surest edits first
    sure: float = 1.0  # and at once those that are more confident than this
    repeat: float = 0.0  # the penalty on writing a word again
    temperature: float = 0.0  # sample the words. At 0, the likeliest one is taken

    @classmethod
    def of(cls, s: Settings) -> "Options":
        """A checkpoint's own."""
        return cls(s.length, bool(s.paced), s.sure, s.repeat)

    def adjust(self, logits: Tensor, wanted: "list[tuple[Any, Edit]]", vocabulary: Vocabulary) -> None:
        """A subclass may change the word logits (N, W) of these drafts' edits, in place."""


@dataclass
class Draft:
    """A caption on its way: the words of x_t, and the edits that have led to them."""

    words: list[str]
    pinned: set[int] = field(default_factory=set)  # the positions, from 1, of words that must stay
    rng: random.Random = field(default_factory=lambda: random.Random(0))  # its own, so no other caption sways it

    def __post_init__(self) -> None:
        self.start = self.words
        self.edits: Trace = []
        self.finished = False  # a subclass may stop early

    @property
    def caption(self) -> str:
        return " ".join(self.words)

    def visible(self) -> list[str]:
        """The words that the model is shown."""
        return self.words

    def operations(self, at: int) -> Sequence[str]:
        """Those that a position may take. Position 0 is [START]."""
        return STAYING if at == 0 or at in self.pinned else OPS

    def apply(self, edits: list[Edit]) -> None:
        """From x_t to x_{t-1}."""
        edits = [edit for edit in edits if edit.op != REPLACE or edit.word != self.words[edit.at - 1]]
        if not 0 < len(apply(self.words, edits)) <= MAX_WORDS:
            edits = [edit for edit in edits if edit.op == REPLACE]
        moves = self.moves(edits)
        self.pinned = {moves[at] for at in self.pinned}
        self.words = apply(self.words, edits)
        self.edits.append(edits)

    def moves(self, edits: list[Edit]) -> dict[int, int]:
        """Each position that outlasts the edits, and where it is after them."""
        sources = apply(range(1, len(self.words) + 1), [Edit(edit.op, edit.at) for edit in edits])
        return {source: at for at, source in enumerate([0, *sources]) if source is not None}


# One step


def predict(model: DECap, photos: Tensor, xs: Sequence[Draft], t: int, options: Options) -> list[list[Edit]]:
    """Figure 3: the edits of each x_t. Edit-FC gives their operations E_t, and Language-FC their words C_t."""
    ids = padded([[START, *model.vocabulary.encode(x.visible())] for x in xs], PAD).to(photos.device)  # (B, L)
    h = model.encode(photos, ids, ids.new_tensor([t]))  # (B, L, D)

    # E_t: the likeliest operation at each position.
    op_chances = model.edit_fc(h).float().softmax(-1).tolist()  # (B, L, 4)
    rows, wanted = [], []
    for b, x in enumerate(xs):
        for at in range(len(x.words) + 1):
            chance = dict(zip(OPS, op_chances[b][at], strict=True))
            op = max(x.operations(at), key=chance.__getitem__)
            if op != KEEP:
                rows.append(b)
                wanted.append((x, Edit(op, at, confidence=chance[op])))
    edits: list[list[Edit]] = [[] for _ in xs]
    if not wanted:
        return edits

    # C_t: the likeliest word for each of those edits.
    owners = ids.new_tensor(rows)  # (N)
    places = ids.new_tensor([edit.at for _, edit in wanted])
    logits = model.word_logits(h[owners, places], photos, owners * len(photos) // len(xs)).float()  # (N, W)
    options.adjust(logits, wanted, model.vocabulary)
    if options.repeat:
        penalise_repeats(logits, ids[owners], [edit for _, edit in wanted], model.content, options.repeat)
    logits[:, : len(SPECIALS)] = -math.inf  # <pad>, <unk> and their like are never written
    if options.temperature:
        new_words = sampled(logits / options.temperature, [x.rng.random() for x, _ in wanted])
    else:
        new_words = logits.argmax(-1)  # (N)
    word_chances = logits.softmax(-1).gather(1, new_words[:, None])[:, 0]

    for b, (_, edit), word, word_chance in zip(rows, wanted, new_words.tolist(), word_chances.tolist(), strict=True):
        if EFFECTS[edit.op].new is not None:  # only INSERT and REPLACE use their word
            edit = Edit(edit.op, edit.at, model.vocabulary.words[word], edit.confidence * word_chance)
        edits[b].append(edit)
    return edits


def sampled(logits: Tensor, uniform: list[float]) -> Tensor:
    """A word (N) from each distribution (N, W), by a number from 0 to 1 for each."""
    cumulative = logits.softmax(-1).cumsum(-1)
    wanted = logits.new_tensor([[1 - u] for u in uniform]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, wanted)[:, 0]


def penalise_repeats(logits: Tensor, ids: Tensor, edits: list[Edit], content: Tensor, penalty: float) -> None:
    """Ours. Each position wants the photo's main word, so make one that its caption (N, L) has already less likely.

    And a new word is never the one that it replaces, nor one that stands beside it.
    """
    logits.scatter_(1, ids, logits.gather(1, ids) - penalty * content[ids])
    landing = logits.new_tensor([[edit.at + (EFFECTS[edit.op].new or 0)] for edit in edits])  # (N, 1)
    distance = torch.arange(ids.shape[1], device=ids.device) - landing  # (N, L)
    logits.scatter_(1, ids.masked_fill(distance.abs() > 1, PAD), -1e4)


def surest_first(edits: list[Edit], steps_left: int, sure: float) -> list[Edit]:
    """This step's share of the edits, the surest ones. The others are predicted again, beside their new neighbours.

    The model predicts x_0, and the paper is brief on how x_{t-1} follows. Words chosen in one step don't know of each
    other, so an edit also yields to a surer one beside it, or of the same word.
    """
    free: list[Edit] = []
    yielding: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: -edit.confidence):
        if any(abs(other.at - edit.at) == 1 or (edit.word and other.word == edit.word) for other in free):
            yielding.append(edit)
        else:
            free.append(edit)
    share = math.ceil(len(edits) / steps_left)
    confident = len([edit for edit in free if edit.confidence > sure])
    chosen = (free + yielding)[: max(share, confident)]
    return sorted(chosen, key=lambda edit: edit.at)


# The loop


def denoise(model: DECap, photos: Tensor, xs: Sequence[Draft], steps: int, first_t: int, options: Options) -> None:
    """Equation 6: edit the drafts so many times, as t falls evenly from `first_t` to 1."""
    for steps_left in range(steps, 0, -1):
        t = first_t if steps == 1 else 1 + round((first_t - 1) * (steps_left - 1) / (steps - 1))
        for x, edits in zip(xs, predict(model, photos, xs, t, options), strict=True):
            if options.paced:
                edits = surest_first(edits, steps_left, options.sure)
            x.apply(edits)
        if all(x.finished for x in xs):
            break


def write(model: DECap, photos: Tensor, xs: Sequence[Draft], steps: int | None, options: Options) -> None:
    """Section 4.3: denoise random words, from t = T."""
    T = model.settings.T
    denoise(model, photos, xs, steps or T, T, options)


def edit(model: DECap, photos: Tensor, xs: Sequence[Draft], steps: int | None, options: Options) -> None:
    """Section 4.2: denoise given captions, from t = steps. Six are the paper's best."""
    T = model.settings.T
    steps = steps or min(6, T)
    denoise(model, photos, xs, steps, min(steps, T), options)


# Where it starts


def random_words(model: DECap, count: int, rng: random.Random) -> list[str]:
    """x_T, drawn as in training."""
    counts = model.vocabulary.counts
    return rng.choices(list(counts), list(counts.values()) if model.settings.frequent else None, k=count)


def start(model: DECap, given: str, control: Sequence[str], seed: int, options: Options) -> Draft:
    """The given caption, or else random words. Section 4.4's control words, as [SLOT:]WORD, are pinned among them."""
    rng = random.Random(seed)
    x = data.words(given)
    controls = [_control(each) for each in control]
    if not x:
        length = max([options.length, *(slot + 1 for slot, _ in controls)])
        x = random_words(model, max(1, length - len(controls)), rng)

    pinned = set()
    at = 0
    for i, (slot, word) in enumerate(controls):
        if word in x[at:] and slot in (0, x.index(word, at) + 1) and data.words(given):
            at = x.index(word, at) + 1  # the caption has it already
        else:
            room = [later - j for j, (later, _) in enumerate(controls[i:]) if later]  # for the slots still to come
            at = max(at + 1, min([slot or at + 3, len(x) + 1, *room]))
            x.insert(at - 1, word)
        pinned.add(at)
    if len(x) > MAX_WORDS:
        raise InputError(f"the caption is over the limit of {MAX_WORDS} words")
    return Draft(x, pinned, rng)


def _control(text: str) -> tuple[int, str]:
    """Its slot, or 0 for any, and its word."""
    slot, word = re.findall(r"(?s)\A(?:(\d{1,2}):)?(.*)", text)[0]
    if len(data.words(word)) != 1:
        raise InputError(f"--control {text}: must be one word, as in red or 7:mountain")
    return int(slot or 0), data.words(word)[0]


# A trained model, ready to use


@torch.inference_mode()
def captions_for(
    model: DECap,
    rows: Sequence[data.Row],
    tokens: data.Tokens,
    options: Options,
    steps: int | None = None,
    seed: int = 0,
) -> list[str]:
    """For evaluate.py and train.py: edit the rows' given captions or, if they have none, write one for each."""
    work = edit if any(row.given for row in rows) else write
    captions = []
    for first in range(0, len(rows), BATCH):
        batch = rows[first : first + BATCH]
        features = torch.from_numpy(np.stack([tokens[row.image_id] for row in batch]))
        xs = [start(model, row.given, (), seed, options) for row in batch]
        work(model, model.see(features.to(model.segment.device)), xs, steps, options)
        captions += [x.caption for x in xs]
    return captions


@dataclass
class Captioner:
    model: DECap
    backbone: data.Backbone

    @torch.inference_mode()
    def __call__(
        self,
        photo: str | Path,
        caption: str = "",
        control: Sequence[str] = (),
        steps: int | None = None,
        seed: int = 0,
        options: Options | None = None,
    ) -> Draft:
        """Edit the caption or, without one, write one."""
        options = options or Options.of(self.model.settings)
        features = self.backbone([self.backbone.pixels(photo)]).to(self.backbone.device)
        x = start(self.model, caption, control, seed, options)
        work = edit if data.words(caption) else write
        work(self.model, self.model.see(features), [x], steps, options)
        return x


def load(checkpoint: str | Path | None = None, device: str | None = None, backbone_weights: str | None = None) -> Any:
    """A Captioner: by default, of out/best.pt. Beside the package it is the package's, and of the bundled model."""
    ours = data.package("captioner")
    if ours:
        return ours.load(checkpoint, device, backbone_weights)
    path = Path(checkpoint or "out/best.pt")
    if not path.exists():
        raise InputError(f"{path}: no such checkpoint. Run train.py, or name one with --checkpoint")
    model, _ = load_checkpoint(path)
    device = best_device(device)
    return Captioner(model.to(device), data.Backbone.of(model.backbone, backbone_weights, device))


def __getattr__(name: str) -> Any:
    """sample.Decoding is the package's subclass of Options."""
    ours = data.package("recipe.decoding") if name == "Decoding" else None
    if not ours:
        raise AttributeError(f"module 'sample' has no attribute {name!r}")
    return ours.Decoding


# The command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that evaluate.py takes too."""
    add = parser.add_argument
    add("--checkpoint", metavar="FILE", type=Path, help="default: out/best.pt")
    add("--steps", metavar="N", type=int, help="default: T to write, and 6 to edit")
    add("--paced", type=int, choices=[0, 1], help="1: the surest edits first; 0: all at once")
    add("--repeat", metavar="X", type=float, help="the penalty on writing a word again; 0: none")
    add("--temperature", metavar="X", type=float, help="sample the words; default: 0, the likeliest")
    add("--samples", metavar="N", type=int, default=1, help="captions of each photo, from so many seeds")
    add("--seed", metavar="N", type=int, default=0, help="of the starting words, and of the sampling")
    add("--device", help="default: the best one present")
    add("--backbone-weights", metavar="FILE", help="a local copy of the backbone's weights")


def options_for(args: argparse.Namespace, s: Settings) -> Options:
    """The checkpoint's, but for the flags that are given."""
    for name, least in dict(steps=1, samples=1, repeat=0, temperature=0).items():
        if getattr(args, name) is not None and not least <= getattr(args, name) <= 1000:
            raise InputError(f"--{name} must be from {least} to 1000")
    flags = dict(paced=args.paced, repeat=args.repeat, temperature=args.temperature)
    return replace(Options.of(s), **{name: value for name, value in flags.items() if value is not None})


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a caption for a photo, or correct one.")
    parser.add_argument("--image", metavar="FILE", type=Path, help="the photo")
    parser.add_argument("--caption", metavar="TEXT", default="", help="correct this, instead of writing from scratch")
    parser.add_argument("--control", metavar="[SLOT:]WORD", nargs="+", default=[], help="words to hold, in this order")
    parser.add_argument("--trace", action="store_true", help="print each step's edits")
    add_arguments(parser)
    args = data.parsed(parser)
    if not args.image:
        parser.error("--image is required")

    captioner = load(args.checkpoint, args.device, args.backbone_weights)
    options = options_for(args, captioner.model.settings)
    for seed in range(args.seed, args.seed + args.samples):
        x = captioner(args.image, args.caption, args.control, args.steps, seed, options)
        if args.trace:
            print(shown(x.start, x.edits))
        print(x.caption)


if __name__ == "__main__":
    data.run(main)
