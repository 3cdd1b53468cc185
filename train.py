"""Train DECap on photos and their right captions (paper, section 3.4): the examples, the loss, the step and the loop.

    python train.py --dataset coco_ee
    python train.py --dataset shapes --out-dir out/shapes
    torchrun --nproc-per-node 8 train.py --dataset coco

model.py has the settings, and each is a flag. `train`, near the end, shows a run from top to bottom.
Shapes: B captions, L positions, V visual tokens of C channels.
"""

import argparse
import csv
import hashlib
import math
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from tqdm import tqdm

import data
import evaluate
import sample
from data import PAD, START, InputError, Vocabulary, warn
from model import DATASETS, SIZES, DECap, Settings, best_device, load_checkpoint, padded, save_checkpoint
from noise import KEEP, OPS, REPLACE, Noised, noise, random_words, spell, targets

IGNORE = -100  # no target here, to cross_entropy
POOL = 16  # batches that are sorted by length together, which leaves little padding
SAVE_EVERY = 300  # seconds, and at the end of each epoch
WORKERS = 3  # that prepare batches while a GPU is busy
PRECISIONS = dict(fp32=torch.float32, bf16=torch.bfloat16, fp16=torch.float16)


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
        x = self.corrupt(i, t, rng)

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
        return Example(self.photo(i, rng), ids, t, ops, words)

    def corrupt(self, i: int, t: int, rng: random.Random) -> Noised:
        """x_t of the i-th caption."""
        return noise(self.captions[i], t, self.s, self.draw, rng)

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

    def loader(self, cuda: bool, workers: int | None = None) -> Iterator[list[tuple[Tensor, ...]]]:
        """The same batches, prepared ahead by other processes while a GPU is busy."""
        can_fork = hasattr(os, "fork")  # forked workers share the features. On Windows each gets a copy
        if workers is None:
            workers = WORKERS if cuda and can_fork else 0
        context = "fork" if workers and can_fork else None
        return iter(DataLoader(self, None, num_workers=workers, pin_memory=cuda, multiprocessing_context=context))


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
        if self.cuda and not precision:
            precision = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
        precision = precision or "fp32"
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


# The loop. `state` is what last.pt keeps beside the model: the step, the log, the optimizer and so on.


def fit(
    trainer: Trainer,
    batches: Batches,
    state: dict[str, Any],
    args: argparse.Namespace,
    validate: Callable[[], float],
    on_save: Callable[[], None] = lambda: None,
) -> None:
    """Take the steps that are left. Validate after each epoch, and keep last.pt, best.pt and log.csv in --out-dir."""
    model, s = trainer.model, trainer.model.settings
    if "optimizer" in state:
        trainer.optimizer.load_state_dict(state["optimizer"])
        trainer.scaler.load_state_dict(state["scaler"] or trainer.scaler.state_dict())
    state["losses"] = state["losses"].to(trainer.device)  # summed since the last row of the log
    args.out_dir.mkdir(parents=True, exist_ok=True)
    leading = batches.rank == 0  # one process speaks, validates and saves
    if leading:
        warn(_description(model, batches, trainer.device))
        _save_best(args.out_dir, model, state)  # a run may have been killed between its two files

    total = s.epochs * batches.per_epoch
    end = min(total, args.max_steps or total)
    steps = range(state["step"] + 1, end + 1)
    loader = batches.loader(trainer.cuda, args.workers)
    saved = time.monotonic()
    for step in tqdm(steps, "train", end, initial=state["step"], disable=not leading, mininterval=2, smoothing=0):
        torch.manual_seed(state["dropout_seed"] + step * batches.world + batches.rank)  # so no random state is stored
        state["losses"] += trainer.step(next(loader), learning_rate(s, step, total))
        state["step"] = step

        validating = leading and (step % batches.per_epoch == 0 or step == end)
        saving = validating or (leading and time.monotonic() - saved > SAVE_EVERY)
        if (saving or step % 50 == 0) and not trainer.is_sound(state["losses"]):
            raise InputError(f"the loss is not finite by step {step}; {args.out_dir} is as it was. Try a lower --lr")
        if validating:
            model.eval()
            _add_to_log(state, batches, validate())
            model.train()
        if saving:
            state.update(optimizer=trainer.optimizer.state_dict(), scaler=trainer.scaler.state_dict())
            save_checkpoint(args.out_dir / "last.pt", model, **state)
            _save_best(args.out_dir, model, state)
            on_save()
            saved = time.monotonic()
    if dist.is_initialized():
        dist.destroy_process_group()


def validation_cider(rows: list[Any], references: list[list[str]], captions_for: Callable[[list], list[str]]) -> float:
    """On up to 1,000 items. It prints two captions, which say more than a score."""
    stride = len(rows) // 1001 + 1
    captions = captions_for(rows[::stride])
    for row, caption in zip(rows[::stride][:2], captions, strict=False):
        warn(f"  {row.image_id}: {caption}")
    return evaluate.score(captions, references[::stride])["CIDEr"]


def _description(model: DECap, batches: Batches, device: str) -> str:
    s = model.settings
    size = f"{s.layers} layers of width {s.width}"
    if s.layers != SIZES["base"]["layers"]:
        size += f" (the paper has {SIZES['base']['layers']}: --size base)"
    millions = sum(p.numel() for p in model.parameters()) / 1e6
    texts = f"{len(batches.captions)} captions, {len(model.vocabulary.counts)} words"
    return f"{texts}, {size}, {millions:.1f}M parameters, on {device}"


def _add_to_log(state: dict[str, Any], batches: Batches, cider: float) -> None:
    """A row, with the mean losses since the last one."""
    log, step = state["log"], state["step"]
    steps = step - (log[-1]["step"] if log else 0)
    edit_loss, word_loss = (state["losses"] * batches.world / steps).tolist()
    state["losses"].zero_()
    epoch = step / batches.per_epoch
    log.append(dict(step=step, epoch=epoch, edit_loss=edit_loss, word_loss=word_loss, val_cider=cider))
    warn(", ".join(f"{name} {round(value, 2)}" for name, value in log[-1].items()))


def _save_best(out_dir: Path, model: DECap, state: dict[str, Any]) -> None:
    """log.csv, and best.pt if this step has the best score. They follow last.pt, which can make them again."""
    log, step, best = state["log"], state["step"], out_dir / "best.pt"
    if not log:
        return
    if max(log, key=lambda row: row["val_cider"])["step"] == step:
        if not best.exists() or load_checkpoint(best)[1]["step"] != step:
            save_checkpoint(best, model, step=step)
    with data.atomic(out_dir / "log.csv") as part, part.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(log[0]))
        writer.writeheader()
        writer.writerows(log)


# Starting a run, or going on with one


def stopped_run(args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The model and the state of last.pt in --out-dir, or None and nothing. An earlier run is never overwritten."""
    last, best = args.out_dir / "last.pt", args.out_dir / "best.pt"
    for flag, least in ("max_steps", 1), ("workers", 0), ("grid", 0):
        if getattr(args, flag) is not None and getattr(args, flag) < least:
            raise InputError(f"--{flag.replace('_', '-')} must be at least {least}")
    if (last.exists() or best.exists()) and not args.resume:
        raise InputError(f"{args.out_dir} holds an earlier run: add --resume, or choose another --out-dir")
    if last.exists():
        return load_checkpoint(last)
    if best.exists():
        raise InputError(f"{last}: missing, so {best} can't be resumed. Choose another --out-dir")
    log = args.out_dir / "log.csv"
    if log.exists() and not log.read_bytes().startswith(b"step,epoch,edit_loss"):
        raise InputError(f"{log}: is not a run's log, and would be replaced. Choose another --out-dir")
    if args.resume:
        warn(f"{args.out_dir} holds no run to resume: starting one")
    return None, {}


def state_for(state: dict[str, Any], s: Settings, captions: list[list[str]], args: argparse.Namespace) -> dict:
    """That of a new run, or a stopped run's `state`, once its captions are seen to be the same."""
    fingerprint = hashlib.sha256(ascii(captions).encode()).hexdigest()
    if not state:
        state = dict(step=0, log=[], losses=torch.zeros(2), captions=fingerprint)
    if state.get("captions") != fingerprint:
        raise InputError(f"{args.out_dir / 'last.pt'} was trained on other captions, so it can't be resumed on these")
    state.setdefault("dropout_seed", random.Random(s.seed).getrandbits(31))  # the CPU's generator keeps only 32 bits
    if args.precision:  # a run keeps the precision that it was asked for
        state["precision"] = args.precision
    return state


def settings_for(args: argparse.Namespace, stopped: Settings | None) -> Settings:
    given = {field.name: getattr(args, field.name) for field in fields(Settings)}
    given = {name: value for name, value in given.items() if value is not None}
    if stopped is None:
        defaults = dict(DATASETS[args.dataset])
        size = defaults.pop("size")
        return Settings(**SIZES[args.size or size] | defaults | given)
    for name, value in given.items():
        if name != "epochs" and value != getattr(stopped, name):
            raise InputError(f"the checkpoint has {name} = {getattr(stopped, name)}, which can't be changed")
    return replace(stopped, **given)


def own_place(device: str | None) -> tuple[int, int, str]:
    """This process's rank, how many processes torchrun has started, and this one's device."""
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = best_device(device)
    if world > 1 and device.startswith("cuda"):
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    return rank, world, device


def join_the_others(world: int, device: str, step: int) -> None:
    """Only once the features are ready, as a process group gives up on a peer that spends an hour on them."""
    if world == 1:
        return
    dist.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    steps: list[Any] = [None] * world
    dist.all_gather_object(steps, step)
    if len(set(steps)) > 1:
        dist.destroy_process_group()
        found = f"the processes would go on from different steps ({min(steps)} and {max(steps)})"
        raise InputError(f"{found}. Give every node the same --out-dir, or a copy of last.pt")


def train(args: argparse.Namespace) -> None:
    """A run of the paper's recipe. The package's has more sources and recipes, and ends in the same `fit`."""
    ours = data.package("training.runs")
    if ours:
        return ours.run(args)
    warn("training with the paper's recipe: ours needs the package decap/")
    rank, world, device = own_place(args.device)
    model, state = stopped_run(args)
    train_rows, folder = data.load(args, "train")
    val_rows, _ = data.load(args, "val")
    s = settings_for(args, model and model.settings)

    # The photos
    if model:
        backbone = data.Backbone.of(model.backbone, args.backbone_weights, device)
    else:
        name = args.backbone or ("pixels" if args.dataset in data.TOYS else data.CLIP)
        grid = 0 if s.layers >= 12 else 3  # the paper's size reads every patch
        backbone = data.Backbone(name, grid if args.grid is None else args.grid, args.backbone_weights, device)
    train_rows, train_tokens = data.with_features(train_rows, folder, backbone, args.cache_dir)
    val_rows, val_tokens = data.with_features(val_rows, folder, backbone, args.cache_dir)
    captions, photos = data.training_set(train_rows, train_tokens)

    # The model
    if not model:
        torch.manual_seed(s.seed)
        model = DECap(s, Vocabulary({}).grown(captions, s.min_count), backbone.stored)
    model.settings = s
    state = state_for(state, s, captions, args)

    def validate() -> float:
        captions_for = partial(sample.captions_for, model, tokens=val_tokens, options=sample.Options.of(s))
        return validation_cider(*data.items(val_rows, editing=args.dataset in data.EDITING_SETS), captions_for)

    batches = Batches(captions, photos, model.vocabulary, s, state["step"], rank, world, args.accumulate)
    join_the_others(world, device, state["step"])
    fit(Trainer(model.train(), device, args.compile, state.get("precision")), batches, state, args, validate)


# The command


def add_arguments(parser: argparse.ArgumentParser, settings: type[Settings]) -> None:
    add = parser.add_argument
    add("--out-dir", metavar="DIR", type=Path, default=Path("out"), help="default: out")
    add("--resume", action="store_true", help="go on from last.pt in --out-dir")
    add("--size", choices=SIZES, help="default: by data set")
    add("--backbone", metavar="NAME", help="default: CLIP ViT-B/16, and pixels for the toys")
    add("--backbone-weights", metavar="FILE", help="a local copy of its weights")
    add("--grid", metavar="N", type=int, help="pool patches to N by N; 0 keeps all")
    add("--max-steps", metavar="N", type=int, help="stop early; --epochs sets the schedule")
    add("--accumulate", metavar="N", type=int, default=1, help="take each batch in N parts")
    add("--device", help="default: the best one present")
    add("--precision", choices=PRECISIONS, help="default: the device's best")
    add("--workers", metavar="N", type=int, help=f"that prepare batches; default: {WORKERS} on a GPU")
    add("--compile", action="store_true", help="use torch.compile")
    for name, default in asdict(settings()).items():
        text = None if name in ("epochs", "batch_size", "lr", "seed") else argparse.SUPPRESS  # to fit on a screen
        add("--" + name.replace("_", "-"), metavar="N", type=type(default), help=text)


def arguments(flags: list[str] | None = None) -> argparse.Namespace:
    ours = data.package("commands.train")
    if ours:
        return ours.arguments(flags)
    parser = argparse.ArgumentParser(
        description="Train DECap, as the paper does.",
        usage="%(prog)s --dataset NAME [options]",
        epilog="Every other setting in model.py is a flag too, such as --T, --alpha or --paced.",
    )
    data.add_arguments(parser)
    add_arguments(parser, Settings)
    parser.add_argument("--recipe", default="paper", help=argparse.SUPPRESS)
    args = data.parsed(parser, flags)
    if args.recipe != "paper":
        data.needs_package(f"--recipe {args.recipe}")
    if not args.dataset:
        parser.error("--dataset is required")
    return args


if __name__ == "__main__":
    data.run(lambda: train(arguments()))
