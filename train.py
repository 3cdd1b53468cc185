"""Train DECap on photos and their right captions.

python train.py --dataset shapes --out-dir out/shapes
python train.py --dataset captions.csv --images photos/ --init assets/flickr8k.pt
torchrun --nproc-per-node 8 train.py --dataset coco
"""

import argparse
import csv
import hashlib
import os
import re
import time
from contextlib import nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

import cli
import data
import evaluate
import sample
from batches import Batches
from cli import InputError, atomic, warn
from model import DECap, load_checkpoint, save_checkpoint
from records import Record
from settings import DATASETS, PAPER, SIZES, Settings
from text import MAX_WORDS, Vocabulary, words
from vision import CLIP, DINO, Backbone

SAVE_EVERY = 300  # seconds, and at the end of each epoch


def arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train DECap. Captions are taken as right: train on wrong ones and it learns their errors.",
        usage="%(prog)s --dataset NAME [options]",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    add = parser.add_argument
    data.add_arguments(parser)
    add("--out-dir", metavar="DIR", type=Path, help="default: out")
    add("--resume", action="store_true", help="go on from last.pt in --out-dir")
    add("--init", metavar="FILE", type=Path, help="fine-tune this checkpoint")
    add("--size", choices=SIZES, help="default: by data set")
    add("--recipe", choices=["default", "paper"], help="paper: nothing added to its text")
    add("--backbone", metavar="NAME", help=f"default: CLIP; {DINO}; timm's")
    add("--backbone-weights", metavar="FILE", help="a local copy of its weights")
    add("--grid", metavar="N", type=int, help="pool patches to N by N; 0 keeps all")
    add("--max-steps", metavar="N", type=int, help="stop early; --epochs sets the schedule")
    add("--accumulate", metavar="N", type=int, default=1, help="take each batch in N parts")
    add("--device", help="default: the best one present")
    add("--compile", action="store_true", help="use torch.compile")
    group = parser.add_argument_group("settings (their defaults are in settings.py)")
    for f in fields(Settings):
        group.add_argument("--" + f.name.replace("_", "-"), metavar="N", type=type(f.default), help=f.metadata["help"])
    parser.set_defaults(out_dir=Path("out"))
    args = parser.parse_args(argv)
    return args if args.dataset else parser.error("--dataset is required")


def settings_for(args: argparse.Namespace, earlier: Settings | None, resuming: bool) -> Settings:
    """The data set's defaults, or a checkpoint's settings, under the flags that were given."""
    defaults: dict[str, Any] = {"size": "small"} | DATASETS.get(args.dataset, {})
    size = defaults.pop("size")
    values = SIZES[args.size or size] | defaults
    given: dict[str, Any] = dict(PAPER if args.recipe == "paper" else {})
    given |= {name: value for name in asdict(Settings()) if (value := getattr(args, name)) is not None}
    if earlier:
        old, shape = asdict(earlier), ["layers", "width", "mlp"]
        given = {name: asdict(Settings(**values))[name] for name in shape if args.size} | given
        fixed = [name for name in old if name != "epochs"] if resuming else shape
        if changed := [name for name in fixed if given.get(name, old[name]) != old[name]]:
            raise InputError(f"the checkpoint has {changed[0]} = {old[changed[0]]}, which can't be changed")
        values = old if resuming else values | {k: old[k] for k in [*shape, "T", *PAPER]} | dict(lr=earlier.lr / 3)
    return Settings(**values | given)


def backbone_for(args: argparse.Namespace, s: Settings, earlier: DECap | None, device: str) -> Backbone:
    if not earlier:
        grid = args.grid if args.grid is not None else 0 if s.layers >= 12 else 3
        name = args.backbone or ("pixels" if args.dataset == "shapes" else CLIP)
        return Backbone(name, grid, args.backbone_weights, device)
    if args.backbone not in (None, earlier.backbone["name"]) or args.grid not in (None, earlier.backbone["grid"]):
        raise InputError("--backbone and --grid come from the checkpoint, and can't be changed")
    return Backbone.of(earlier.backbone, args.backbone_weights, device)


def learning_rate(s: Settings, step: int, total: int) -> float:
    """Up in a straight line, then down in one."""
    warmup = min(s.warmup, total // 10 + 1)
    return s.lr * min(step / warmup, (total - step + 1) / (total - warmup + 1))


def training_set(records: list[Record]) -> tuple[list[list[str]], list[int | str]]:
    """Each right caption's words, and its image_id. A caption that stands in several EE rows counts once."""
    pairs = dict.fromkeys((r.caption, r.image_id) for r in records)
    spaced = re.compile(r" (?='s\b|n't\b)")  # Flickr writes "dog 's"
    kept = [(x, i) for caption, i in pairs if 0 < len(x := words(spaced.sub("", caption))) <= MAX_WORDS]
    if len(kept) < len(pairs):
        warn(f"left out {len(pairs) - len(kept)} captions that are empty or over {MAX_WORDS} words")
    return [x for x, _ in kept], [i for _, i in kept]


def new_model(s: Settings, captions: list[list[str]], backbone: dict[str, Any], init: DECap | None) -> DECap:
    torch.manual_seed(s.seed)
    model = DECap(s, (init.vocabulary if init else Vocabulary({})).grown(captions, s.min_count), backbone)
    for name, old in init.state_dict().items() if init else ():
        model.state_dict()[name][: len(old)] = old  # the rows of new words come after these
    return model


class Trainer:
    """The model with its optimizer, its precision, and its twins in the other processes."""

    def __init__(self, model: DECap, device: str, compiled: bool = False) -> None:
        self.model, self.device, cuda = model.to(device), device, device.startswith("cuda")
        self.net: Any = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
        self.forward = torch.compile(self.net, dynamic=True) if compiled else self.net
        groups = [dict(params=[p for p in model.parameters() if (p.ndim > 1) == wide]) for wide in (True, False)]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        self.optimizer.param_groups[0]["weight_decay"] = model.settings.decay
        fp16 = cuda and not torch.cuda.is_bf16_supported(including_emulation=False)
        self.autocast = torch.autocast("cuda", torch.float16 if fp16 else torch.bfloat16) if cuda else nullcontext()
        self.scaler = torch.GradScaler(enabled=fp16)

    def step(self, parts: list[tuple[Tensor, ...]], lr: float) -> Tensor:
        """One update. Returns this process's share of the edit loss and the word loss, still on the device."""
        losses, world = torch.zeros(2, device=self.device), dist.get_world_size() if dist.is_initialized() else 1
        self.optimizer.zero_grad()
        for part in parts:
            *inputs, ops, wanted = (x.to(self.device, non_blocking=True) for x in part)
            with self.net.no_sync() if world > 1 and part is not parts[-1] else nullcontext():
                with self.autocast:  # equation 7, for an average caption of the batch
                    pairs = zip(self.forward(*inputs), (ops, wanted), strict=True)
                    loss = torch.stack([F.cross_entropy(logits, y, reduction="sum") for logits, y in pairs])
                    loss = loss / self.model.settings.batch_size
                self.scaler.scale(loss.sum() * world).backward()  # DDP averages over processes what should be summed
            losses += loss.detach()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 10.0, foreach=self.device != "mps")
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return losses


def validate(model: DECap, records: list[Record], tokens: dict, editing: bool) -> float:
    """CIDEr on up to 1,000 items, through the sampler that users call."""
    rows, truths = evaluate.items(records, "edit" if editing else "generate")
    stride = len(rows) // 1001 + 1
    rows, truths = rows[::stride], truths[::stride]
    results = sample.run(model.eval(), rows, tokens, steps=min(6, model.settings.T) if editing else None)
    model.train()
    for row, result in zip(rows[:2], results, strict=False):
        warn(f"  {row.image_id}: {result.caption}")
    return evaluate.score([result.caption for result in results], truths)["CIDEr"]


def train(args: argparse.Namespace) -> None:
    last, best, device = args.out_dir / "last.pt", args.out_dir / "best.pt", sample.best_device(args.device)
    if (last.exists() or best.exists()) and not args.resume:
        raise InputError(f"{args.out_dir} holds an earlier run: add --resume, or choose another --out-dir")
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if world > 1 and device.startswith("cuda"):
        torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    resuming = last.exists()
    earlier, state = load_checkpoint(last if resuming else args.init) if resuming or args.init else (None, {})
    s = settings_for(args, earlier.settings if earlier else None, resuming)
    if not 1 <= world * args.accumulate <= s.batch_size:
        raise InputError(f"a batch of {s.batch_size} can't be cut into {world * args.accumulate} parts")

    (train_records, val_records), folder = data.load(args, "train", "val")
    backbone = backbone_for(args, s, earlier, device)
    tokens = sample.features_of(train_records + val_records, folder, backbone, args.cache_dir)
    captions, image_ids = training_set([r for r in train_records if r.image_id in tokens])
    val_records = [r for r in val_records if r.image_id in tokens and words(r.caption)]
    if not captions or len({r.image_id for r in val_records}) < 2:
        raise InputError(f"{args.dataset}: too few photos. It takes one to train on and two to validate")
    fingerprint = hashlib.sha256(ascii(captions).encode()).hexdigest()
    if resuming and state.get("captions") != fingerprint:
        raise InputError(f"{last} was trained on other captions. To go on from it with these, use --init")

    if world > 1:  # only now, as a process group gives up on a peer that spends an hour on features
        dist.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    model = earlier if earlier and resuming else new_model(s, captions, backbone.stored, earlier)
    model.settings = s
    trainer = Trainer(model.train(), device, args.compile)
    if resuming:
        trainer.optimizer.load_state_dict(state["optimizer"])
        trainer.scaler.load_state_dict(state["scaler"] or trainer.scaler.state_dict())
    else:
        state = dict(step=0, log=[], losses=torch.zeros(2), captions=fingerprint)
    photos = [tokens[image_id] for image_id in image_ids]
    batches = Batches(captions, photos, model.vocabulary, s, state["step"], rank, world, args.accumulate)
    loader = batches.loader(device.startswith("cuda"))
    total = s.epochs * batches.per_epoch
    end = min(total, args.max_steps or total)
    args.out_dir.mkdir(parents=True, exist_ok=True)
    size = sum(p.numel() for p in model.parameters()) / 1e6
    if rank == 0:
        warn(f"{len(captions)} captions, {len(model.vocabulary.counts)} words, {size:.1f}M parameters, on {device}")

    losses, log, saved = state["losses"].to(device), state["log"], time.monotonic()
    steps = range(state["step"] + 1, end + 1)
    for step in tqdm(steps, "train", end, initial=state["step"], disable=rank > 0, mininterval=2, smoothing=0):
        torch.manual_seed((s.seed << 40) + step * world + rank)  # for dropout, so there is no random state to store
        losses += trainer.step(next(loader), learning_rate(s, step, total))
        validating = step % batches.per_epoch == 0 or step == end
        saving = rank == 0 and (validating or time.monotonic() - saved > SAVE_EVERY)
        if (saving or step % 50 == 0) and not all(x.isfinite().all() for x in [losses, *model.parameters()]):
            raise InputError(f"the loss is not finite by step {step}; {args.out_dir} is as it was. Try a lower --lr")
        if saving and validating:
            cider = validate(model, val_records, tokens, editing=args.dataset in ("coco_ee", "flickr30k_ee"))
            if all(cider > row["val_cider"] for row in log):
                save_checkpoint(best, model, step=step)
            edit, word = (losses * world / (step - (log[-1]["step"] if log else 0))).tolist()
            log.append(dict(step=step, epoch=step / batches.per_epoch, edit_loss=edit, word_loss=word, val_cider=cider))
            warn(", ".join(f"{name} {round(value, 2)}" for name, value in log[-1].items()))
            losses.zero_()
            with atomic(args.out_dir / "log.csv") as part, part.open("w", newline="") as file:
                csv.writer(file).writerows([log[0].keys(), *(row.values() for row in log)])
        if saving:
            state.update(step=step, losses=losses, optimizer=trainer.optimizer.state_dict())
            save_checkpoint(last, model, **state | dict(scaler=trainer.scaler.state_dict()))
            saved = time.monotonic()
    if world > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    cli.run(lambda: train(arguments()))
