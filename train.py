"""Train DECap on photos and their right captions (paper, section 3.4): the examples, the loss, the step and the loop.

    python train.py --dataset coco_ee
    python train.py --dataset shapes --out-dir out/shapes
    torchrun --nproc-per-node 8 train.py --dataset coco

model.py has the settings, and each is a flag. After the step, `train` shows a run from top to bottom.
Shapes: B captions, L positions, V visual tokens of C channels.
"""

import argparse
import csv
import hashlib
import math
import os
import random
import shutil
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from tqdm import tqdm

import data
import evaluate
import sample
from data import PAD, START, InputError, Vocabulary, warn
from model import (
    DATASETS,
    SIZES,
    DECap,
    Settings,
    best_device,
    load_checkpoint,
    padded,
    read_checkpoint,
    save_checkpoint,
)
from noise import KEEP, MASK, OPS, REPLACE, Noised, noise, random_words, spell, targets

IGNORE = -100  # no target here, to cross_entropy
POOL = 16  # batches that are sorted by length together, which leaves little padding
SAVE_EVERY = 300  # seconds, and at the end of each epoch
WORKERS = 6  # that prepare batches while a GPU is busy
PRECISIONS = dict(fp32=torch.float32, bf16=torch.bfloat16, fp16=torch.float16)
NEED_PACKAGE = "evidence", "plausible", "borrowed", "planted", "spare", "slips", "apart", "judged"  # to train with
ADDITIONS = "told", "blind", "local", "timed", "bold", *NEED_PACKAGE  # the settings that are not the paper's


# The examples


class Example(NamedTuple):
    photo: np.ndarray
    ids: list[int]  # [START], then x_t
    t: int
    ops: list[int]  # the targets, at each position
    words: list[int]


@dataclass(eq=False)
class Batches(IterableDataset):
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
    accumulate: int = 1  # in how many parts

    def __post_init__(self) -> None:
        if not 1 <= self.world * self.accumulate <= self.s.batch_size:
            raise InputError(f"a batch of {self.s.batch_size} can't be cut into {self.world * self.accumulate} parts")
        self.per_epoch = math.ceil(len(self.captions) / self.s.batch_size)
        self.draw = random_words(self.captions, bool(self.s.frequent))

    def example(self, i: int, rng: random.Random) -> Example:
        """The i-th caption, noised for a random number of steps, with the edits that lead back."""
        x0 = self.captions[i]
        t = rng.randint(1, self.s.T)
        x = self.masked(i, t, rng) if happens(self.s.told, rng) else self.corrupt(i, t, rng)

        clean = self.vocabulary.encode(x0)
        ids = [START, *self.vocabulary.encode(spell(x, x0))]
        ops = [OPS.index(KEEP)] * len(ids)
        words = [IGNORE] * len(ids)
        for op, at, index, _ in targets(x, len(x0)):
            if op == REPLACE and ids[at] == clean[index]:
                continue  # a random word may be the right one by chance
            ops[at] = OPS.index(op)
            if index is not None:
                words[at] = clean[index]
        photo = np.zeros_like(self.photos[0]) if happens(self.s.blind, rng) else self.photo(i, rng)
        return Example(photo, ids, t, ops, words)

    def corrupt(self, i: int, t: int, rng: random.Random) -> Noised:
        """x_t of the i-th caption."""
        return noise(self.captions[i], t, self.s, self.draw, rng)

    def masked(self, i: int, t: int, rng: random.Random) -> Noised:
        """Ours: the same, with a mask for each random word."""
        return [w if isinstance(w, int) else MASK for w in noise(self.captions[i], t, self.s, self.draw, rng)]

    def photo(self, i: int, rng: random.Random) -> np.ndarray:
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

    def parts(self, examples: list[Example]) -> list[tuple[Tensor, ...]]:
        """The short examples go together, so that they need less padding."""
        examples = sorted(examples, key=lambda example: len(example.ids))
        edges = [len(examples) * part // self.accumulate for part in range(self.accumulate + 1)]
        return [collate(examples[start:end]) for start, end in zip(edges, edges[1:], strict=False)]

    def __iter__(self) -> Iterator[list[tuple[Tensor, ...]]]:
        worker = get_worker_info()  # a DataLoader's workers take the steps in turn
        turn, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        mine = range(self.rank, self.s.batch_size, self.world)
        return map(self.parts, self.shares(self.first_step + turn, workers, mine))


def happens(chance: float, rng: random.Random) -> bool:
    return chance > 0 and rng.random() < chance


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
    """The model with its optimizer, its precision (AMP), and its copies in torchrun's other processes."""

    def __init__(
        self, model: DECap, device: str, compiled: bool = False, precision: str | None = None, world: int = 1
    ) -> None:
        self.model = model.to(device)
        self.device = device
        self.world = world
        self.net: Any = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False) if world > 1 else model
        self.forward = torch.compile(self.net, dynamic=True) if compiled else self.net

        matrices = [p for p in model.parameters() if p.ndim > 1]
        others = [p for p in model.parameters() if p.ndim <= 1]
        groups = [dict(params=matrices, weight_decay=model.settings.decay), dict(params=others, weight_decay=0.0)]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)  # β₂ as is usual for Transformers

        kind = torch.device(device).type
        self.cuda = kind == "cuda"
        precision = precision or best_precision(device, model.settings)
        self.autocast = nullcontext() if precision == "fp32" else torch.autocast(kind, PRECISIONS[precision])
        self.scaler = torch.GradScaler(kind, enabled=precision == "fp16")  # fp16 needs its gradients scaled up
        # On a CPU, at a caption's length, fused attention's backward pass takes several times as long as the plain one.
        self.attention = partial(sdpa_kernel, SDPBackend.MATH) if kind == "cpu" else nullcontext

    def step(self, parts: list[tuple[Tensor, ...]], lr: float) -> Tensor:
        """One update. Returns this process's share of the edit loss and the word loss, still on the device."""
        total = torch.zeros(2, device=self.device)
        self.optimizer.zero_grad()
        for part in parts:
            *inputs, ops, words = (x.to(self.device, non_blocking=self.cuda) for x in part)
            waiting = self.world > 1 and part is not parts[-1]  # gradients are exchanged after the last part
            with self.net.no_sync() if waiting else nullcontext():
                with self.autocast, self.attention():
                    op_logits, word_logits = self.forward(*inputs)
                loss = losses(op_logits, word_logits, ops, words) / self.model.settings.batch_size
                self.scaler.scale(loss.sum() * self.world).backward()  # DDP averages what should be summed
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


# A run. `state` is what last.pt keeps beside the model: the step, the log, the optimizer and so on.


@data.door("decap.training.runs")
def train(args: argparse.Namespace) -> None:
    if args.extended or args.recipe not in (None, "paper"):
        data.needs_package(f"--recipe {args.recipe}")
    train_rows, folder = data.load(args, "train")
    val_rows, _ = data.load(args, "val")
    rank, world, device = own_place(args.device)

    with data.private(data.sources(args), *outputs(args.out_dir)), owning(args.out_dir, rank):
        model, state = stopped_run(args)
        s = settings_for(args, model and model.settings)
        for name in NEED_PACKAGE:
            if getattr(s, name):
                data.needs_package(f"--{name} {getattr(s, name)}")

        # The photos
        if model:
            check_backbone(args, model.backbone)
            backbone = data.Backbone.of(model.backbone, args.backbone_weights, device, bool(s.regions))
        else:
            backbone = data.Backbone(backbone_name(args), grid_for(args, s), args.backbone_weights, device)
        announce("paper", s, len(train_rows), backbone.stored["shape"], device, world, state)
        train_rows, train_tokens = data.with_features(train_rows, folder, backbone, args.cache_dir)
        val_rows, val_tokens = data.with_features(val_rows, folder, backbone, args.cache_dir)
        captions, photos = data.training_set(train_rows, train_tokens)

        # The model
        if not model:
            torch.manual_seed(s.seed)
            model = DECap(s, Vocabulary({}).grown(captions, s.min_count), backbone.stored)
        model.settings = s

        # The loop
        state = state_for(state, s, captions, args)
        batches = Batches(captions, photos, model.vocabulary, s, state["step"], rank, world, args.accumulate)
        validate = partial(validation, model, val_rows, val_tokens, editing=args.dataset in data.EDITING_SETS)
        fit(model, batches, validate, state, args, device)


def fit(
    model: DECap, batches: Batches, validate: Callable[[], float], state: dict, args: argparse.Namespace, device: str
) -> None:
    """Take the steps that are left. Validate after each epoch, and keep the run's files in --out-dir."""
    s = model.settings
    join_the_others(batches.world, device, state["step"])
    trainer = Trainer(model.train(), device, args.compile, state.get("precision"), batches.world)
    if "optimizer" in state:
        trainer.optimizer.load_state_dict(state["optimizer"])
        trainer.scaler.load_state_dict(state["scaler"] or trainer.scaler.state_dict())
    state["losses"] = state["losses"].to(device)  # summed since the last row of the log

    total = s.epochs * batches.per_epoch
    end = min(total, args.max_steps or total)
    steps = range(state["step"] + 1, end + 1)
    leading = batches.rank == 0  # one process speaks, validates and saves
    if leading:
        millions = sum(p.numel() for p in model.parameters()) / 1e6
        warn(f"{len(batches.captions)} captions, {len(model.vocabulary.counts)} words, {millions:.1f}M parameters")
        save_best(args.out_dir, model, state)  # a run may have been killed between its two files
        if not steps:
            warn(f"finished at step {state['step']}: to go on, raise {'--epochs' if end == total else '--max-steps'}")

    stream = loader(batches, trainer.cuda, args.workers)
    saved = drawn = time.monotonic()
    silent = not (leading and steps)
    for step in tqdm(steps, "train", end, initial=state["step"], disable=silent, mininterval=2, smoothing=0):
        torch.manual_seed(state["dropout_seed"] + step * batches.world + batches.rank)  # so no random state is stored
        state["losses"] += trainer.step(next(stream), learning_rate(s, step, total))
        state["step"] = step

        validating = leading and (step % batches.per_epoch == 0 or step == end)
        saving = validating or (leading and time.monotonic() - saved > SAVE_EVERY)
        if (saving or step % 50 == 0) and not trainer.is_sound(state["losses"]):
            raise InputError(f"the loss is not finite by step {step}; {args.out_dir} is as it was. Try a lower --lr")
        if validating:
            model.eval()
            add_to_log(state, batches, validate())
            model.train()
        if saving:
            state.update(optimizer=trainer.optimizer.state_dict(), scaler=trainer.scaler.state_dict())
            save_checkpoint(args.out_dir / "last.pt", model, **state)
            save_best(args.out_dir, model, state)
            saved = time.monotonic()
        if validating and (step == end or saved - drawn > 30) and find_spec("matplotlib"):  # drawing takes a second
            with data.atomic(args.out_dir / "curves.png") as part:
                curves(args.out_dir / "log.csv").savefig(part, format="png")
            drawn = saved
    if batches.world > 1:
        dist.destroy_process_group()


def validation(model: DECap, rows: Sequence[data.Row], tokens: data.Tokens, editing: bool) -> float:
    """CIDEr on up to 1,000 items, through the sampler that users call. It shows two, which say more than a score."""
    rows, references = data.items(rows, editing)
    stride = len(rows) // 1001 + 1
    rows, references = rows[::stride], references[::stride]
    captions = sample.captions_for(model, rows, tokens, sample.Decoding.of(model.settings))
    for row, caption in zip(rows[:2], captions, strict=False):
        warn(f"  {row.image_id}: {row.given} -> {caption}" if editing else f"  {row.image_id}: {caption}")
    if editing:
        copied = evaluate.score([row.given for row in rows], references)["CIDEr"]
        warn(f"  copying the given captions scores {copied:.2f}")
    if len(set(captions)) < len(captions) / 5:
        warn(f"  only {len(set(captions))} of {len(captions)} captions differ: the model hardly reads the photos yet")
    return evaluate.score(captions, references)["CIDEr"]


def add_to_log(state: dict[str, Any], batches: Batches, cider: float) -> None:
    """A row, with the mean losses since the last one."""
    log, step = state["log"], state["step"]
    steps = step - (log[-1]["step"] if log else 0)
    edit_loss, word_loss = (state["losses"] * batches.world / steps).tolist()
    state["losses"].zero_()
    epoch = step / batches.per_epoch
    log.append(dict(step=step, epoch=epoch, edit_loss=edit_loss, word_loss=word_loss, val_cider=cider))
    warn(", ".join(f"{name} {round(value, 2)}" for name, value in log[-1].items()))


def save_best(out_dir: Path, model: DECap, state: dict[str, Any]) -> None:
    """log.csv, and best.pt if this step has the best score. They follow last.pt, which can make them again."""
    log, step, best = state["log"], state["step"], out_dir / "best.pt"
    if not log:
        return
    if max(log, key=lambda row: row["val_cider"])["step"] == step:
        if not best.exists() or read_checkpoint(best)["training"]["step"] != step:
            save_checkpoint(best, model, step=step, trained_on=state.get("trained_on", []))
    with data.atomic(out_dir / "log.csv") as part, part.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(log[0]))
        writer.writeheader()
        writer.writerows(log)


def curves(*logs: str | Path) -> Any:
    """A matplotlib Figure of the two losses and the validation CIDEr, with a line for each run's log.csv."""
    from matplotlib.figure import Figure

    figure = Figure((12, 3.4), layout="constrained")
    for axes, column in zip(figure.subplots(1, 3), ("edit_loss", "word_loss", "val_cider"), strict=True):
        for log in logs:
            rows = np.genfromtxt(log, delimiter=",", names=True)
            axes.plot(rows["epoch"], rows[column], "o-")
        axes.set(xlabel="epoch", ylabel=column)
    axes.legend([str(Path(log).parent).replace("$", r"\$") for log in logs])  # or $...$ would be read as maths
    return figure


# Starting a run, or going on with one


def settings_for(args: argparse.Namespace, stopped: Settings | None, recipe: dict | None = None) -> Settings:
    given = {field.name: getattr(args, field.name) for field in fields(Settings)}
    given = {name: value for name, value in given.items() if value is not None}
    if stopped is None:
        defaults = dict(DATASETS.get(args.dataset, {}))
        size = defaults.pop("size", "small")
        return Settings(**(recipe or {}) | SIZES[args.size or size] | defaults | given)
    if args.size:
        given = {name: SIZES[args.size][name] for name in ("layers", "width", "mlp")} | given
    if args.recipe == "paper":
        given = {name: getattr(Settings, name) for name in ADDITIONS} | given
    for name, value in given.items():
        if name != "epochs" and value != getattr(stopped, name):
            raise InputError(f"the checkpoint has {name} = {getattr(stopped, name)}, which can't be changed")
    return replace(stopped, **given)


def backbone_name(args: argparse.Namespace) -> str:
    return args.backbone or ("pixels" if args.dataset in data.TOYS else data.CLIP)


def check_backbone(args: argparse.Namespace, stored: dict[str, Any], grid_is_free: bool = False) -> None:
    name = args.backbone or stored["name"]
    is_another = stored["name"] not in (name, data.proper_name(name, args.backbone_weights))
    if is_another or not (grid_is_free or args.grid in (None, stored["grid"])):
        raise InputError("--backbone and --grid come from the checkpoint, and can't be changed")


def grid_for(args: argparse.Namespace, s: Settings) -> int:
    usual = 0 if s.layers >= 12 and s.regions else 3  # the paper's size reads every patch
    return usual if args.grid is None else args.grid


def announce(recipe: str, s: Settings, rows: int, shape: list[int], device: str, world: int, state: dict) -> None:
    """Before any slow work: what will be trained, and how long that takes here, by the arithmetic of its products."""
    additions = [f"--{name} {getattr(s, name)}" for name in ADDITIONS if getattr(s, name) != getattr(Settings, name)]
    title = "the paper's recipe" if recipe == "paper" else f"the recipe {recipe}: the paper's"
    warn(" ".join([title, *["with"] * bool(additions), *additions]))

    dtype = PRECISIONS[best_precision(device, s)]
    square = torch.ones((1024 if device == "cpu" else 4096,) * 2, dtype=dtype, device=device)
    seconds = min(timeit.repeat(lambda: float((square @ square)[0, 0]), number=1, repeat=3))
    flops = 0.3 * world * 2 * len(square) ** 3 / seconds  # a second. Training reaches about that share of a product's

    def hours(s: Settings, tokens: int) -> float:
        blocks = s.layers * s.width * (12 * (4 * s.width + 2 * s.mlp) + tokens * 2 * s.width)  # for 12 words
        heads = s.width * (tokens * shape[1] + 5 * min(rows / 10, 10_000))
        return 6 * (blocks + heads) * max(0, s.epochs * rows - state.get("step", 0) * s.batch_size) / flops / 3600

    wait = hours(s, shape[0] if s.regions else 1)
    size = f"{s.layers} layers of width {s.width}{' (the paper has 12: --size base)' * (s.layers < 12)}"
    warn(f"{size}: training will take about {data.duration(3600 * wait)} on {device}")
    if wait > 5 and s.layers > SIZES["small"]["layers"]:
        warn(f"--size small would take about {data.duration(3600 * hours(Settings(**SIZES['small']), 10))}")


def outputs(out_dir: Path) -> list[Path]:
    return [out_dir / name for name in ("last.pt", "best.pt", "log.csv", "curves.png")]


@contextmanager
def owning(out_dir: Path, rank: int) -> Iterator[None]:
    """A folder that a run writes to is that run's, until it ends or is killed."""
    is_new = not out_dir.exists()
    lock = FileLock(out_dir / ".lock")
    try:
        if rank == 0:
            lock.acquire(timeout=0)
    except TimeoutError:
        raise InputError(f"{out_dir}: another run is writing there. Choose another --out-dir") from None
    try:
        yield
    finally:
        lock.release()
        if rank == 0 and is_new and not (out_dir / "last.pt").exists():  # it was refused, so leave no litter
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                out_dir.rmdir()


def stopped_run(args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The model and the state of last.pt in --out-dir, or None and nothing. An earlier run is never overwritten."""
    last, best, log, picture = outputs(args.out_dir)
    if (last.exists() or best.exists()) and not args.resume:
        raise InputError(f"{args.out_dir} holds an earlier run: add --resume, or choose another --out-dir")
    if last.exists():
        return load_checkpoint(last)
    if best.exists():
        raise InputError(f"{last}: missing, so {best} can't be resumed. Choose another --out-dir")
    if picture.exists() and not log.exists() or log.exists() and not log.read_bytes().startswith(b"step,epoch,"):
        raise InputError(f"{args.out_dir}: its log.csv or curves.png would be replaced. Choose another --out-dir")
    return None, {}


def state_for(state: dict[str, Any], s: Settings, captions: list[list[str]], args: argparse.Namespace) -> dict:
    """That of a new run, or a stopped run's `state`, once its captions are seen to be the same."""
    if not state:
        state = dict(step=0, log=[], losses=torch.zeros(2), captions=fingerprint(captions))
        if args.resume:
            warn(f"{args.out_dir} holds no run to resume: starting one")
    if state.get("captions") != fingerprint(captions):
        raise InputError(f"{args.out_dir / 'last.pt'} was trained on other captions, so it can't be resumed on these")
    state.setdefault("dropout_seed", random.Random(s.seed).getrandbits(31))  # the CPU's generator keeps only 32 bits
    if args.precision:  # a run keeps the precision that it was asked for
        state["precision"] = args.precision
    return state


def fingerprint(captions: list[list[str]]) -> str:
    return hashlib.sha256(ascii(captions).encode()).hexdigest()


# The hardware


def best_precision(device: str, s: Settings) -> str:
    if device.startswith("cuda"):
        return "bf16" if data.has_bf16(device) else "fp16"
    return "bf16" if data.has_bf16(device) and s.width >= 256 else "fp32"  # if narrower, casts cost what it saves


def loader(batches: Batches, cuda: bool, workers: int | None = None) -> Iterator[list[tuple[Tensor, ...]]]:
    """The same batches, with their features read from the disk ahead, by other processes, while a GPU is busy."""
    can_fork = hasattr(os, "fork")  # forked workers share the features. On Windows each gets a copy
    if workers is None:
        workers = min(WORKERS, (os.cpu_count() or 1) // batches.world) if cuda and can_fork else 0
    need = 3 * workers * batches.s.batch_size * batches.photos[0].nbytes  # two batches waiting, and one being made
    if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free < need:  # they would hang without a word
        warn(f"going on without workers, which need {need / 1e6:.0f} MB of shared memory (in Docker: --shm-size)")
        workers = 0
    context = "fork" if workers and can_fork else None
    return iter(DataLoader(batches, None, num_workers=workers, pin_memory=cuda, multiprocessing_context=context))


def own_place(device: str | None) -> tuple[int, int, str]:
    """This process's rank, how many processes torchrun has started, and this one's device."""
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = best_device(device)
    if world > 1 and (device.startswith("mps") or not dist.is_available()):
        raise InputError("this torch can't share a run between processes on this device. Start it without torchrun")
    if world > 1 and device.startswith("cuda"):
        if int(os.environ.get("LOCAL_WORLD_SIZE", world)) > torch.cuda.device_count():
            raise InputError(f"there are more processes than GPUs: say --nproc-per-node {torch.cuda.device_count()}")
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    return rank, world, device


def join_the_others(world: int, device: str, step: int) -> None:
    """Only once the features are ready, as a process group gives up on a peer that spends an hour on them."""
    if world == 1:
        return
    dist.init_process_group("nccl" if device.startswith("cuda") and dist.is_nccl_available() else "gloo")
    steps: list[Any] = [None] * world
    dist.all_gather_object(steps, step)
    if len(set(steps)) > 1:
        dist.destroy_process_group()
        found = f"the processes would go on from different steps ({min(steps)} and {max(steps)})"
        raise InputError(f"{found}. Give every node the same --out-dir, or a copy of last.pt")


# The command


def parser() -> argparse.ArgumentParser:
    parser = data.parser("Train DECap. Each setting in model.py is a flag, such as --T.", "--dataset NAME", "train")
    parser.set_defaults(extended=False)
    data.add_arguments(parser)
    add = parser.add_argument
    add("--out-dir", metavar="DIR", type=Path, default=Path("out"), help="default: out")
    add("--resume", action="store_true", help="go on from last.pt in --out-dir")
    add("--recipe", metavar="NAME", help="paper; or, with decap/, ours or detailed")
    add("--size", choices=SIZES, help="default: by data set")
    add("--backbone", metavar="NAME", help="default: CLIP ViT-B/16, and pixels for the toys")
    add("--backbone-weights", metavar="FILE", help="a local copy of its weights")
    add("--grid", metavar="N", type=int, help="pool patches to N by N; 0 keeps all")
    add("--max-steps", metavar="N", type=int, help="stop early; --epochs sets the schedule")
    add("--accumulate", metavar="N", type=int, default=1, help="take each batch in N parts")
    add("--device", help="default: the best one present")
    add("--precision", choices=PRECISIONS, help="default: the device's best")
    add("--workers", metavar="N", type=int, help=f"that prepare batches; default: up to {WORKERS} on a GPU")
    add("--compile", action="store_true", help="use torch.compile")
    add("--local-rank", "--local_rank", help=argparse.SUPPRESS)  # a launcher gives it, and LOCAL_RANK too
    add("--nearby", dest="local", type=int, help=argparse.SUPPRESS)  # torchrun takes --local for one of its own
    for name, default in asdict(Settings()).items():
        text = None if name in ("epochs", "batch_size", "lr", "seed") else argparse.SUPPRESS  # to fit on a screen
        kind: Any = boolean if isinstance(default, bool) else type(default)
        add("--" + name.replace("_", "-"), metavar="N", type=kind, help=text)
    return parser


def boolean(text: str) -> bool:
    return ("0", "1", "false", "true").index(text.lower()) % 2 == 1


@data.door("decap.commands.train")
def arguments(flags: list[str] | None = None) -> argparse.Namespace:
    return checked(data.parsed(parser(), flags))


def checked(args: argparse.Namespace) -> argparse.Namespace:
    if not args.dataset:
        parser().error("--dataset is required")
    for flag, least in ("max_steps", 1), ("workers", 0), ("grid", 0):
        if getattr(args, flag) is not None and getattr(args, flag) < least:
            raise InputError(f"--{flag.replace('_', '-')} must be at least {least}")
    return args


if __name__ == "__main__":
    data.run(lambda: train(arguments()))
