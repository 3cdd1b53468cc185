"""Train DECap on photos and their right captions (paper, section 3.4): the examples, the loss, the step and the loop.

    python train.py --dataset coco_ee
    python train.py --dataset shapes --out-dir out/shapes
    torchrun --nproc-per-node 8 train.py --dataset coco

With `--recipe paper`, no line marked `ours` changes anything. decap/settings.py has the recipes and sizes.
Shapes: B captions, L positions, V visual tokens of C channels.
"""

import argparse
import math
import random
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import evaluate
import sample
from decap import cli
from decap.cli import InputError, warn
from decap.commands.options import arguments
from decap.devices import PRECISIONS, best_precision, default_workers, loader_of
from decap.english.text import PAD, RANDOM, START, UNKNOWN, Vocabulary
from decap.files.pairing import items
from decap.files.records import Record
from decap.recipe.borrowing import Lender
from decap.recipe.planting import Planter
from decap.recipe.standin import StandIns
from decap.settings import Settings
from decap.training.runs import Run
from model import DECap, padded
from noise import KEEP, OPS, REPLACE, noise, random_words, targets

IGNORE = -100  # no target here, to cross_entropy
POOL = 16  # batches that are sorted by length together, which leaves little padding
SAVE_EVERY = 300  # seconds, and at the end of each epoch


# The examples


class Example(NamedTuple):
    photo: np.ndarray
    ids: list[int]  # [START], then x_t
    t: int
    ops: list[int]  # the targets, at each position
    words: list[int]


@dataclass(eq=False)
class Batches(torch.utils.data.IterableDataset):
    """The endless stream of batches. An example depends only on the seed, the step and its place in the batch.

    So a resumed run sees what an unbroken one would, and each process and worker noises just its own share.
    """

    captions: list[list[str]]
    photos: list[np.ndarray]  # each caption's visual tokens
    vocabulary: Vocabulary
    s: Settings
    first_step: int = 0
    rank: int = 0  # which share of each batch this process takes
    world: int = 1
    accumulate: int = 1
    stand_ins: StandIns | None = None  # ours: for the captions past the end of `photos`, which have none
    planter: Planter | None = None  # ours

    def __post_init__(self) -> None:
        self.per_epoch = math.ceil(len(self.captions) / self.s.batch_size)
        self.draw = random_words(self.captions, bool(self.s.plausible))
        self.lender = Lender(self.captions) if self.s.borrowed else None
        self.blank = np.zeros_like(self.photos[0])

    def example(self, i: int, rng: random.Random) -> Example:
        """The i-th caption, noised for a random number of steps, with the edits that lead back."""
        s = self.s
        x0 = self.captions[i]
        t = rng.randint(1, s.T)

        told = rng.random() < s.told  # ours: the random words are masked
        x = None
        if self.planter and not told and rng.random() < s.planted:
            x = self.planter.plant(i, rng)  # ours: the caption is right, or has one mistake that reads well
        elif self.lender and not told and rng.random() < s.borrowed:
            x = self.lender.borrow(x0, rng)  # ours: a similar caption takes the place of the noise
        if x is None:
            x = noise(x0, t, s, self.draw, rng)

        clean = self.vocabulary.encode(x0)
        ids = [START]
        for w in x:
            if isinstance(w, int):
                ids.append(clean[w])
            else:
                ids.append(RANDOM if told else self.vocabulary.ids.get(w, UNKNOWN))

        ops = [OPS.index(KEEP)] * len(ids)
        words = [IGNORE] * len(ids)
        for op, at, index, _ in targets(x, len(x0)):
            if op == REPLACE and ids[at] == clean[index]:
                continue  # a random word may be the right one by chance
            ops[at] = OPS.index(op)
            if index is not None:
                words[at] = clean[index]
        return Example(self.photo(i, rng), ids, t, ops, words)

    def photo(self, i: int, rng: random.Random) -> np.ndarray:
        if rng.random() < self.s.blind:  # ours
            return self.blank
        if self.stand_ins and i >= len(self.photos):  # ours
            return self.stand_ins.draw(i - len(self.photos), rng)
        return self.photos[i]

    def plan(self, epoch: int) -> np.ndarray:
        """Which captions each step of an epoch takes: (steps, batch size)."""
        size = self.s.batch_size
        rng = np.random.default_rng([self.s.seed, epoch])
        order = np.resize(rng.permutation(len(self.captions)), self.per_epoch * size)  # the last batch wraps around
        lengths = np.array([len(caption) for caption in self.captions])
        for start in range(0, len(order), POOL * size):
            pool = order[start : start + POOL * size]
            pool[:] = pool[lengths[pool].argsort(kind="stable")]
        return rng.permutation(order.reshape(-1, size))

    def shares(self, first_step: int, stride: int, places: range) -> Iterator[list[Example]]:
        """The examples at `places` of every `stride`-th batch."""
        planned = -1
        for step in count(first_step, stride):
            epoch, row = divmod(step, self.per_epoch)
            if epoch != planned:
                plan, planned = self.plan(epoch), epoch
            chosen = plan[row].tolist()
            yield [self.example(chosen[place], random.Random(f"{self.s.seed} {step} {place}")) for place in places]

    def whole_batches(self) -> Iterator[list[Example]]:
        return self.shares(self.first_step, 1, range(self.s.batch_size))

    def parts(self, examples: list[Example]) -> list[tuple[Tensor, ...]]:
        """The short examples go together, so that they need less padding."""
        examples = sorted(examples, key=lambda example: len(example.ids))
        edges = [len(examples) * part // self.accumulate for part in range(self.accumulate + 1)]
        return [collate(examples[start:end]) for start, end in zip(edges, edges[1:], strict=False)]

    def __iter__(self) -> Iterator[list[tuple[Tensor, ...]]]:
        worker = torch.utils.data.get_worker_info()  # a DataLoader's workers take the steps in turn
        turn, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        mine = range(self.rank, self.s.batch_size, self.world)
        return map(self.parts, self.shares(self.first_step + turn, workers, mine))

    def loader(self, cuda: bool, workers: int | None = None) -> Iterator[list[tuple[Tensor, ...]]]:
        """The same batches, prepared ahead by other processes while a GPU is busy."""
        return iter(loader_of(self, cuda, default_workers(cuda) if workers is None else workers))


def collate(examples: list[Example]) -> tuple[Tensor, ...]:
    """The model's four inputs, then the edit targets and the word targets."""
    photos = torch.from_numpy(np.stack([example.photo for example in examples]))  # (B, V, C)
    ids = padded([example.ids for example in examples], PAD)  # (B, L)
    t = torch.tensor([example.t for example in examples])  # (B)
    ops = padded([example.ops for example in examples], IGNORE).flatten()  # (B·L)
    words = padded([example.words for example in examples], IGNORE).flatten()
    asked = (words != IGNORE).nonzero()[:, 0]  # found here, as on a GPU it would make the host wait
    return photos, ids, t, asked, ops, words[asked]


# The loss and the step


def losses(op_logits: Tensor, word_logits: Tensor, ops: Tensor, words: Tensor) -> Tensor:
    """Equation 7: L_Edit and L_Language, each summed over the captions.

    Every position has an operation as its target. Only those whose target is INSERT or REPLACE have a word.
    """
    edit_loss = F.cross_entropy(op_logits.float(), ops, reduction="sum")
    language_loss = F.cross_entropy(word_logits.float(), words, reduction="sum")
    return torch.stack([edit_loss, language_loss])


def learning_rate(s: Settings, step: int, total: int) -> float:
    """Up in a straight line, then down in one."""
    warmup = min(s.warmup, total // 10 + 1)
    rising = step / warmup
    falling = (total - step + 1) / (total - warmup + 1)
    return s.lr * min(rising, falling)


class Trainer:
    """The model with its optimizer, its precision, and its twins in the other processes."""

    def __init__(self, model: DECap, device: str, compiled: bool = False, precision: str | None = None) -> None:
        self.model = model.to(device)
        self.device = device
        self.net: Any = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
        self.forward = torch.compile(self.net, dynamic=True) if compiled else self.net

        matrices = [p for p in model.parameters() if p.ndim > 1]
        others = [p for p in model.parameters() if p.ndim <= 1]
        groups = [dict(params=matrices, weight_decay=model.settings.decay), dict(params=others, weight_decay=0.0)]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)  # β₂ as is usual for Transformers

        kind = torch.device(device).type
        self.cuda = kind == "cuda"
        precision = precision or (best_precision(device, model.settings) if self.cuda else "fp32")
        self.autocast = nullcontext() if precision == "fp32" else torch.autocast(kind, PRECISIONS[precision])
        self.scaler = torch.GradScaler(kind, enabled=precision == "fp16")  # fp16 needs its gradients scaled up
        # On a CPU, at a caption's length, fused attention's backward pass takes several times as long as the plain one.
        self.attention = partial(sdpa_kernel, SDPBackend.MATH) if kind == "cpu" else nullcontext

    def step(self, parts: list[tuple[Tensor, ...]], lr: float) -> Tensor:
        """One update. Returns this process's share of the edit loss and the word loss, still on the device."""
        world = dist.get_world_size() if dist.is_initialized() else 1
        total = torch.zeros(2, device=self.device)
        self.optimizer.zero_grad()
        for part in parts:
            *inputs, ops, words = (x.to(self.device, non_blocking=self.cuda) for x in part)
            waiting = world > 1 and part is not parts[-1]  # the processes exchange gradients after the last part
            with self.net.no_sync() if waiting else nullcontext():
                with self.autocast, self.attention():
                    op_logits, word_logits = self.forward(*inputs)
                loss = losses(op_logits, word_logits, ops, words) / self.model.settings.batch_size
                self.scaler.scale(loss.sum() * world).backward()  # DDP averages over processes what should be summed
            total += loss.detach()

        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 10.0, foreach=not self.device.startswith("mps"))
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.scaler.is_enabled():  # it has skipped any step that overflowed
            total = total.nan_to_num(0.0, 0.0, 0.0)
        return total

    def is_sound(self, losses_so_far: Tensor) -> bool:
        """Whether all is still finite. Under fp16, a scale below 1 means that step after step has overflowed."""
        finite = all(x.isfinite().all() for x in [losses_so_far, *self.model.parameters()])
        return finite and self.scaler.get_scale() >= 1


# The loop


def validate(model: DECap, records: list[Record], tokens: dict, editing: bool) -> float:
    """CIDEr on up to 1,000 items, through the sampler that users call."""
    rows, truths = items(records, "edit" if editing else "generate")
    stride = len(rows) // 1001 + 1
    rows, truths = rows[::stride], truths[::stride]
    results = sample.run(model.eval(), rows, tokens, steps=min(6, model.settings.T) if editing else None)
    model.train()
    for row, result in zip(rows[:2], results, strict=False):
        warn(f"  {row.image_id}: {result.caption}")
    return evaluate.score([result.caption for result in results], truths)["CIDEr"]


def train(args: argparse.Namespace) -> None:
    run = Run(args)  # reads the data, and makes the model or takes it from the last checkpoint
    model, texts, s = run.model, run.texts, run.model.settings
    trainer = Trainer(model.train(), run.device, args.compile, run.precision)
    run.restore(trainer.optimizer, trainer.scaler)
    batches = Batches(
        texts.captions,
        texts.photos,
        model.vocabulary,
        s,
        run.step,
        run.rank,
        run.world,
        args.accumulate,
        run.stand_ins,
        run.planter,
    )
    loader = run.loader(batches)

    total = s.epochs * batches.per_epoch
    end = min(total, args.max_steps or total)
    saved = time.monotonic()
    for step in run.steps(end):
        run.losses += trainer.step(next(loader), learning_rate(s, step, total))

        validating = run.leading and (step % batches.per_epoch == 0 or step == end)
        saving = validating or (run.leading and time.monotonic() - saved > SAVE_EVERY)
        if (saving or step % 50 == 0) and not trainer.is_sound(run.losses):
            raise InputError(f"the loss is not finite by step {step}; {args.out_dir} is as it was. Try a lower --lr")
        if validating:
            cider = validate(model, texts.val, texts.tokens, editing=args.dataset in ("coco_ee", "flickr30k_ee"))
            run.log(step / batches.per_epoch, cider)
        if saving:
            run.save(trainer.optimizer, trainer.scaler)
            saved = time.monotonic()
    run.finish()


if __name__ == "__main__":
    cli.run(lambda: train(arguments()))
