"""Write a caption for a photo, or correct one (paper, sections 3.2 and 3.4).

    python sample.py --image x.jpg --steps 10 --trace
    python sample.py --image x.jpg --steps 6 --caption "a cat runs on the grass"
    python sample.py --image x.jpg --control red 7:mountain

From Python: sample.load()("x.jpg", "a cat runs", steps=6).caption

Shapes: B captions, L positions, D the width, N positions that are edited, W words in the vocabulary.
"""

import argparse
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import data
from data import MAX_WORDS, PAD, SPECIALS, InputError
from model import DECap, Settings, best_device, load_checkpoint
from noise import EFFECTS, INSERT, KEEP, MASK, OPS, REPLACE, Edit, Trace, apply, shown

BATCH = 64
USUAL_DOUBT = 0.25  # between a right caption's and another photo's, on COCO's validation photos
WARNING = -1.64, -0.94, -0.44  # a logistic regression, which experiments/written.py fits
BUNDLED = data.ROOT / "assets" / "everyday.pt"
STAYING = [op for op in OPS if EFFECTS[op].old == 0]  # the operations that leave a word where it is
GOING = [op for op in OPS if EFFECTS[op].old is None]  # and those that take it away


@dataclass(frozen=True)
class Decoding:
    """How to sample. As it stands, it is the paper's literal loop."""

    length: int = 10  # the random words that writing starts from
    paced: bool = False  # apply the surest edits first
    sure: float = 1.0  # and at once those that are more confident than this
    repeat: float = 0.0  # the penalty on writing a word again
    temperature: float = 0.0  # sample the words. At 0, the likeliest one is taken
    bold: float = 0.0  # keep fewer words of a caption that looks wrong, and more of one that looks right
    drafts: int = 1  # for decap/, which can write from several lengths and keep the surest caption

    @classmethod
    def of(cls, s: Settings) -> "Decoding":
        """A checkpoint's own."""
        return cls(s.length, bool(s.paced), s.sure, s.repeat, bold=s.bold)


@dataclass
class Draft:
    """A caption on its way: the words of x_t, and the edits that have led to them."""

    words: list[str]
    pinned: set[int] = field(default_factory=set)  # the positions, from 1, of words that must stay
    rng: random.Random = field(default_factory=lambda: random.Random(0))  # its own, so no other caption sways it
    typed: str = ""  # the same words, with their capitals and punctuation

    def __post_init__(self) -> None:
        self.start = self.words
        self.edits: Trace = []
        self.boldness = 0.0  # is taken from KEEP's logit
        self.suspicion: float | None = None

    @property
    def caption(self) -> str:
        return retyped(self.typed, self.edits) if self.typed else " ".join(self.words)

    def operations(self, at: int) -> Sequence[str]:
        """Those that a position may take. Position 0 is [START]."""
        if at == 0 or at in self.pinned:
            return STAYING
        if self.words[at - 1] == MASK:  # it must go, and the first one for a word, or nothing might be left
            return GOING if at > 1 or self.pinned else [REPLACE]
        return OPS

    def apply(self, edits: list[Edit]) -> None:
        """From x_t to x_{t-1}."""
        edits = [edit for edit in edits if edit.op != REPLACE or edit.word != self.words[edit.at - 1]]
        if not 0 < len(apply(self.words, edits)) <= MAX_WORDS:
            edits = [edit for edit in edits if edit.op == REPLACE or self.words[edit.at - 1] == MASK]
        sources = apply(range(1, len(self.words) + 1), [Edit(edit.op, edit.at) for edit in edits])
        self.pinned = {at for at, source in enumerate(sources, 1) if source in self.pinned}
        self.words = apply(self.words, edits)
        self.edits.append(edits)


# One step


def predict(model: DECap, photos: Tensor, xs: Sequence[Draft], t: int, options: Decoding) -> list[list[Edit]]:
    """Figure 3: the edits of each x_t. Edit-FC gives their operations E_t, and Language-FC their words C_t."""
    ids = model.ids_of([x.words for x in xs])  # (B, L)
    h = model.encode(photos, ids, ids.new_tensor([t]))  # (B, L, D)

    # E_t: the likeliest operation at each position.
    op_logits = model.edit_fc(h).float()  # (B, L, 4)
    op_logits[..., OPS.index(KEEP)] -= op_logits.new_tensor([[x.boldness] for x in xs])
    op_chances = op_logits.softmax(-1).tolist()
    edits: list[list[Edit]] = [[] for _ in xs]
    rows, wanted = [], []  # the edits that need a word, and the caption of each
    for b, x in enumerate(xs):
        for at in range(len(x.words) + 1):
            chance = dict(zip(OPS, op_chances[b][at], strict=True))
            op = max(x.operations(at), key=chance.__getitem__)
            if EFFECTS[op].new is not None:
                rows.append(b)
                wanted.append(Edit(op, at, confidence=chance[op]))
            elif op != KEEP:
                edits[b].append(Edit(op, at, confidence=chance[op]))
    if not wanted:
        return edits

    # C_t: the likeliest word for each INSERT and REPLACE.
    places = [edit.at for edit in wanted]
    logits = model.word_logits(h[rows, places], model.word_evidence(photos)[rows]).float()  # (N, W)
    if options.repeat:
        penalise_repeats(logits, ids[rows], wanted, model.content, options.repeat)
    logits[:, : len(SPECIALS)] = -math.inf  # <pad>, <unk> and their like are never written
    if options.temperature:
        new_words = sampled(logits / options.temperature, [xs[b].rng.random() for b in rows])
    else:
        new_words = logits.argmax(-1)  # (N)
    word_chances = logits.softmax(-1).gather(1, new_words[:, None])[:, 0]

    for b, edit, word, word_chance in zip(rows, wanted, new_words.tolist(), word_chances.tolist(), strict=True):
        edits[b].append(Edit(edit.op, edit.at, model.vocabulary.words[word], edit.confidence * word_chance))
    return [sorted(own, key=lambda edit: edit.at) for own in edits]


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


def denoise(model: DECap, photos: Tensor, xs: Sequence[Draft], steps: int, first_t: int, options: Decoding) -> None:
    """Equation 6: edit the drafts so many times, as t falls evenly from `first_t` to 1."""
    for steps_left in range(steps, 0, -1):
        t = first_t if steps == 1 else 1 + round((first_t - 1) * (steps_left - 1) / (steps - 1))
        predicted = predict(model, photos, xs, t, options)
        for x, edits in zip(xs, predicted, strict=True):
            x.apply(surest_first(edits, steps_left, options.sure) if options.paced else edits)
        if not model.settings.timed:  # then a caption that needed no edit would never get one
            going = [b for b, edits in enumerate(predicted) if edits]
            photos, xs = photos[going], [xs[b] for b in going]
        if not xs:
            break


def write(model: DECap, photos: Tensor, xs: Sequence[Draft], steps: int | None, options: Decoding) -> None:
    """Section 4.3: denoise random words, from t = T."""
    T = model.settings.T
    for x in xs:
        x.boldness = -options.bold * USUAL_DOUBT  # as in `edit`, at no doubt: its own words are mostly right
    denoise(model, photos, xs, steps or T, T, options)


def edit(model: DECap, photos: Tensor, xs: Sequence[Draft], steps: int | None, options: Decoding) -> None:
    """Section 4.2: denoise given captions, from t = steps. Six are the paper's best."""
    T = model.settings.T
    steps = steps or min(6, T)
    if options.bold:  # ours: one fixed boldness can't serve both a half-wrong caption and a nearly right one
        for x, doubt in zip(xs, doubts(model, photos, xs, min(steps, T)), strict=True):
            x.boldness = options.bold * (doubt - USUAL_DOUBT)
    denoise(model, photos, xs, steps, min(steps, T), options)


def doubts(model: DECap, photos: Tensor, xs: Sequence[Draft], t: int) -> list[float]:
    """For each caption, the mean chance by Edit-FC that a content word of it should go."""
    ids = model.ids_of([x.words for x in xs])
    chances = model.edit_fc(model.encode(photos, ids, ids.new_tensor([t]))).softmax(-1)  # (B, L, 4)
    going = chances[..., [OPS.index(op) for op in GOING]].sum(-1)
    content = model.content[ids]
    return ((going * content).sum(1) / content.sum(1).clamp(min=1)).tolist()


# Where it starts, and what it ends with


def random_words(model: DECap, count: int, rng: random.Random) -> list[str]:
    """x_T, drawn as in training."""
    if model.settings.told:  # ours: the model need not guess which words are random
        return [MASK] * count
    counts = model.vocabulary.counts
    return rng.choices(list(counts), list(counts.values()) if model.settings.frequent else None, k=count)


def start(model: DECap, given: str, control: Sequence[str], seed: int, options: Decoding) -> Draft:
    """The given caption, or else random words. Section 4.4's control words, as [SLOT:]WORD, are pinned among them."""
    rng = random.Random(seed)
    controls = data.slots_of(control)
    x, typed = data.words(given), given
    is_given = bool(x)
    if not is_given:
        length = max([options.length, *(slot + 1 - len(controls) for slot, _ in controls)])
        x = random_words(model, length, rng)
        typed = " ".join(word.strip("<>") for word in x)

    pinned = set()
    at = 0
    for i, (slot, text) in enumerate(controls):
        [word] = data.words(text)
        if is_given and word in x[at:] and (not slot or x[slot - 1 : slot] == [word]):
            at = x.index(word, max(at, slot - 1)) + 1  # the caption has it already
        else:
            gap = math.ceil((len(x) - at) / (len(controls) - i + 1))  # which spreads them evenly
            usual = len(x) + 1 if is_given else at + gap + 1
            room = [later - j for j, (later, _) in enumerate(controls[i:]) if later]  # for the slots still to come
            at = max(at + 1, min([slot or usual, len(x) + 1, *room]))
            x.insert(at - 1, word)
            typed = retyped(typed, [[Edit(INSERT, at - 1, text)]])
        pinned.add(at)
    if len(x) > MAX_WORDS:
        data.needs_package(f"a caption of over {MAX_WORDS} words")
    return Draft(x, pinned, rng, typed)


def retyped(text: str, trace: Trace) -> str:
    """The text after the edits. A word that is kept keeps its spelling, and the punctuation before it."""
    lead, *pieces, ending = data.WORD.split(text)
    words = pieces[::2]
    gaps = [" ", *pieces[1::2]]  # before each word
    for edits in trace:
        words = apply(words, edits)
        gaps = apply(gaps, [edit._replace(word=gaps[edit.at - 1] if edit.op == REPLACE else " ") for edit in edits])
    gaps[0] = lead
    return "".join(gap + word for gap, word in zip(gaps, words, strict=True)) + ending


# Ours: whether to trust what it wrote


def reread(model: DECap, photo: Tensor, words: list[str]) -> tuple[float, float]:
    """The mean log-chance of a word when it alone is masked, and the content words' mean evidence."""
    masked = model.ids_of([[*words[:i], MASK, *words[i + 1 :]] for i in range(len(words))])  # (N, 1 + N)
    ids = masked.new_tensor(model.vocabulary.encode(words))
    h = model.encode(photo, masked, masked.new_ones(1)).diagonal(1).T  # (N, D), at the masks
    evidence = model.word_evidence(photo)
    log_chances = model.word_logits(h, evidence).log_softmax(-1)[:, ids].diagonal()
    return float(log_chances.mean()), float(evidence[0, ids[model.content[ids]]].mean().nan_to_num())


def suspicion(model: DECap, photo: Tensor, words: list[str]) -> float | None:
    """The chance that a written caption is wrong, for a model that has masks and evidence."""
    if not (model.settings.told and model.evidence):
        return None
    clues = torch.tensor([*reread(model, photo, words), 1.0])
    return float((clues @ torch.tensor(WARNING)).sigmoid())


# A trained model, ready to use


@torch.inference_mode()
def captions_for(
    model: DECap,
    rows: Sequence[data.Row],
    tokens: data.Tokens,
    options: Decoding,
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
    backbone: Any

    @classmethod
    def of(cls, path: Path, device: str | None = None, backbone_weights: str | None = None) -> "Captioner":
        model, _ = load_checkpoint(path)
        device = best_device(device)
        backbone = data.Backbone.of(model.backbone, backbone_weights, device, bool(model.settings.regions))
        return cls(model.to(device), backbone)

    @torch.inference_mode()
    def __call__(
        self,
        photo: str | Path,
        caption: str = "",
        control: Sequence[str] = (),
        steps: int | None = None,
        seed: int = 0,
        options: Decoding | None = None,
    ) -> Any:
        """Edit the caption or, without one, write one. Gives the Draft."""
        options = options or Decoding.of(self.model.settings)
        x = start(self.model, caption, control, seed, options)
        features = self.backbone([self.backbone.pixels(photo)]).to(self.backbone.device)
        seen = self.model.see(features)
        if data.words(caption):
            edit(self.model, seen, [x], steps, options)
        else:
            write(self.model, seen, [x], steps, options)
            x.suspicion = suspicion(self.model, seen, x.words)
        return x


def load(checkpoint: str | Path | None = None, device: str | None = None, backbone_weights: str | None = None) -> Any:
    """A Captioner; by default, of the bundled model. Beside the package it is its subclass, which can do more."""
    if data.HAS_PACKAGE:
        return import_module("decap.captioner").load(checkpoint, device, backbone_weights)
    path = Path(checkpoint or BUNDLED)
    return Captioner.of(path if checkpoint or path.exists() else checkpoint_for(None), device, backbone_weights)


# The command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that evaluate.py takes too."""
    add = parser.add_argument
    add("--checkpoint", metavar="FILE", type=Path, help="default: out/best.pt, or else the bundled model")
    add("--steps", metavar="N", type=int, help="denoising steps; default: T to write")
    add("--paced", type=int, choices=[0, 1], help="1: the surest edits first; 0: all at once")
    add("--repeat", metavar="X", type=float, help="the penalty on writing a word again; 0: none")
    add("--temperature", metavar="X", type=float, help="sample the words; default: 0, the likeliest")
    add("--samples", metavar="N", type=int, default=1, help="captions of each photo, from so many seeds")
    add("--seed", metavar="N", type=int, default=0, help="of the starting words, and of the sampling")
    add("--device", help="default: the best one present")
    add("--backbone-weights", metavar="FILE", help="a local copy of the backbone's weights")


def parser() -> argparse.ArgumentParser:
    parser = data.parser("Write a caption for a photo, or correct one.", "--image FILE", "sample")
    add = parser.add_argument
    add("--image", metavar="PATH", type=Path, nargs="+", help="the photo")
    add("--caption", metavar="TEXT", default="", help="correct this, instead of writing from scratch")
    add("--control", metavar="[SLOT:]WORD", nargs="+", default=[], help="words to hold, in this order")
    add("--trace", action="store_true", help="print each step's edits")
    add_arguments(parser)
    return parser


def checkpoint_for(path: Path | None) -> Path:
    """The one that was named; or else the model that was last trained here; or else the bundled one."""
    for candidate in [path] if path else [Path("out/best.pt"), BUNDLED]:
        if candidate.exists():
            return candidate
    raise InputError(f"{path or 'out/best.pt'}: no such checkpoint. Run train.py, or name one with --checkpoint")


def name_of(path: Path) -> str:
    return "the bundled one" if path == BUNDLED else str(path)


def decoding_for(args: argparse.Namespace, s: Settings) -> Decoding:
    """The checkpoint's, but for the fields that a flag of the same name gives."""
    for name, least in dict(steps=1, samples=1, repeat=0, temperature=0).items():
        if getattr(args, name, None) is not None and not least <= getattr(args, name) <= 1000:
            raise InputError(f"--{name} must be from {least} to 1000")
    given = {name: getattr(args, name, None) for name in vars(Decoding())}
    return replace(Decoding.of(s), **{name: value for name, value in given.items() if value is not None})


@data.door("decap.commands.sample")
def main() -> None:
    args = data.parsed(parser())
    if not args.image:
        parser().error("--image is required")
    if len(args.image) > 1 or args.image[0].is_dir():
        data.needs_package("captioning several photos")
    if args.caption and not args.steps:
        data.needs_package("--caption without --steps is the careful edit, which")

    path = checkpoint_for(args.checkpoint)
    captioner = Captioner.of(path, args.device, args.backbone_weights)
    options = decoding_for(args, captioner.model.settings)
    seeds = range(args.seed, args.seed + args.samples)
    xs = [captioner(args.image[0], args.caption, args.control, args.steps, seed, options) for seed in seeds]

    if not args.checkpoint:
        data.warn(f"model: {name_of(path)}")
    unknown = [word for word in xs[0].start if word not in captioner.model.vocabulary.ids]
    if unknown:
        data.warn(f"the model doesn't know: {', '.join(dict.fromkeys(unknown))}")
    if len({x.caption for x in xs}) == 1 < len(xs) and not options.temperature:
        data.warn("the samples are all the same: add --temperature 1")
    for x in xs:
        if x.suspicion and x.suspicion > 0.5:
            data.warn(f"the caption that was written is probably wrong: its suspicion is {x.suspicion:.2f}")
        if args.trace:
            print(shown(x.start, x.edits))
        print(data.printable(x.caption, but="\n"))


if __name__ == "__main__":
    data.run(main)
