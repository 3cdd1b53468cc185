"""Train DECap on photos and their right captions. trainer.py has the loss; this file has the loop around it.

python train.py --dataset shapes --out-dir out/shapes
python train.py --dataset captions.csv --images photos/ --init assets/everyday.pt
torchrun --nproc-per-node 8 train.py --dataset coco
"""

import argparse
import csv
import os
import random
import shutil
import time
from dataclasses import asdict, fields
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

import data
import evaluate
import sample
from decap import cli, corpus
from decap.batches import WORKERS, Batches
from decap.cli import InputError, atomic, warn
from decap.files.records import Record
from decap.images.vision import CLIP, SIGLIP, Backbone
from decap.ours import fit_judge
from decap.ours.evidence import Embed, Evidence
from decap.ours.standin import StandIns
from decap.settings import DATASETS, PAPER, SIZES, WITH_TEXT_TOWER, Settings
from decap.text import Vocabulary
from decap.trainer import PRECISIONS, Trainer, best_precision, learning_rate
from model import DECap, load_checkpoint, save_checkpoint

SAVE_EVERY = 300  # seconds, and at the end of each epoch
_SHAPE = "layers", "width", "mlp", "regions"
_NOISE = "T", "alpha", "beta", "gamma"


def arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train DECap. Captions are taken as right: train on wrong ones and it learns their errors.",
        usage="%(prog)s --dataset NAME [options]",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    add = parser.add_argument
    data.add_arguments(parser)
    corpus.add_arguments(parser)
    add("--out-dir", metavar="DIR", type=Path, default=Path("out"), help="default: out")
    add("--resume", action="store_true", help="go on from last.pt in --out-dir")
    add("--init", metavar="FILE", type=Path, help="fine-tune this checkpoint")
    add("--size", choices=SIZES, help="default: by data set")
    add("--recipe", choices=["default", "paper"], help="paper: nothing added to its text")
    add("--backbone", metavar="NAME", help=f"default: CLIP; or {SIGLIP}")
    add("--backbone-weights", metavar="FILE", help="a local copy of its weights")
    add("--grid", metavar="N", type=int, help="pool patches to N by N; 0 keeps all")
    add("--max-steps", metavar="N", type=int, help="stop early; --epochs sets the schedule")
    add("--accumulate", metavar="N", type=int, default=1, help="take each batch in N parts")
    add("--device", help="default: the best one present")
    add("--precision", choices=PRECISIONS, help="default: the device's best")
    add("--workers", metavar="N", type=int, help=f"that prepare batches; default: {WORKERS} on a GPU")
    add("--compile", action="store_true", help="use torch.compile")
    group = parser.add_argument_group("settings (their defaults are in settings.py)")
    for f in fields(Settings):
        group.add_argument("--" + f.name.replace("_", "-"), metavar="N", type=type(f.default), help=f.metadata["help"])
    args = parser.parse_args(argv)
    if not args.dataset:
        parser.error("--dataset is required")
    return args


def settings_for(
    args: argparse.Namespace, earlier: Settings | None, resuming: bool, has_text: bool | None = None
) -> Settings:
    """The data set's defaults, or a checkpoint's settings, under the flags that were given."""
    by_dataset: dict[str, Any] = {"size": "small"} | DATASETS.get(args.dataset, {})
    size = by_dataset.pop("size")
    if has_text is None:
        has_text = args.backbone == SIGLIP
    values = (WITH_TEXT_TOWER if has_text else {}) | SIZES[args.size or size] | by_dataset

    given = dict(PAPER) if args.recipe == "paper" else {}
    for name in asdict(Settings()):
        if getattr(args, name, None) is not None:
            given[name] = getattr(args, name)
    if earlier is None:
        if args.recipe == "paper":
            values["regions"] = 1
        return Settings(**values | given)

    old = asdict(earlier)
    if args.size:
        given = {name: getattr(Settings(**values), name) for name in ("layers", "width", "mlp")} | given
    fixed = [name for name in old if name != "epochs"] if resuming else _SHAPE
    for name in fixed:
        if given.get(name, old[name]) != old[name]:
            raise InputError(f"the checkpoint has {name} = {old[name]}, which can't be changed")
    if resuming:
        return Settings(**old | given)
    inherited = [*_SHAPE, *_NOISE] if args.recipe == "default" else [*_SHAPE, *_NOISE, *PAPER]
    values |= {name: old[name] for name in inherited}
    values["lr"] = earlier.lr / 3
    return Settings(**values | given)


def backbone_for(args: argparse.Namespace, s: Settings, earlier: DECap | None, device: str) -> Backbone:
    if earlier:
        if args.backbone not in (None, earlier.backbone["name"]) or args.grid not in (None, earlier.backbone["grid"]):
            raise InputError("--backbone and --grid come from the checkpoint, and can't be changed")
        return Backbone.of(earlier.backbone, args.backbone_weights, device)
    name = args.backbone or ("pixels" if args.dataset == "shapes" else CLIP)
    if args.grid is not None:
        grid = args.grid
    else:
        grid = 0 if s.layers >= 12 and s.regions else 3
    return Backbone(name, grid, args.backbone_weights, device)


def new_model(s: Settings, captions: list[list[str]], backbone: dict[str, Any], init: DECap | None) -> DECap:
    """With random weights, or with those of `init` and a vocabulary that has grown."""
    torch.manual_seed(s.seed)
    vocabulary = (init.vocabulary if init else Vocabulary({})).grown(captions, s.min_count)
    if not vocabulary.counts:
        raise InputError(f"no word occurs {s.min_count} times: lower --min-count")
    model = DECap(s, vocabulary, backbone)
    weights = model.state_dict()
    for name, old in init.state_dict().items() if init else ():
        if name in weights:
            weights[name][: len(old)] = old  # the rows of new words come after these
    return model


def _fit_evidence(evidence: Evidence, model: DECap, photos: list[np.ndarray], embed: Embed, init: DECap | None) -> None:
    some = np.stack(photos[:: len(photos) // 2000 + 1])  # plenty to find their centre
    evidence.fit(model.vocabulary.words, torch.from_numpy(some), embed, init.evidence if init else None)


def prepared_model(s: Settings, texts: corpus.Corpus, backbone: Backbone, embed: Embed, init: DECap | None) -> DECap:
    """A new model that has read its vocabulary with the text tower, if it weighs word evidence."""
    model = new_model(s, texts.captions, backbone.stored, init)
    if model.evidence:
        _fit_evidence(model.evidence, model, texts.photos, embed, init)
        if init is None:
            model.evidence.start_embeddings(model.language_fc.weight)
        elif init.judge and s.judged:
            model.judge = fit_judge.widened(init.judge, len(model.vocabulary.words))
    return model


def stand_ins_for(model: DECap, texts: corpus.Corpus, embed: Embed) -> StandIns | None:
    if len(texts.photos) == len(texts.captions):
        return None
    evidence = model.evidence
    if evidence is None:  # the stand-ins need the words' vectors all the same
        evidence = Evidence(len(model.vocabulary.words), *model.backbone["shape"])
        _fit_evidence(evidence, model, texts.photos, embed, None)
    encoded = [model.vocabulary.encode(caption) for caption in texts.captions]
    return StandIns(encoded, texts.owners, texts.photos, evidence)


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


def _check(args: argparse.Namespace) -> None:
    """The refusals that need no data."""
    last, best = args.out_dir / "last.pt", args.out_dir / "best.pt"
    if (last.exists() or best.exists()) and not args.resume:
        raise InputError(f"{args.out_dir} holds an earlier run: add --resume, or choose another --out-dir")
    if best.exists() and not last.exists():
        raise InputError(f"{last}: missing, so {best} can't be resumed. Use --init {best} and another --out-dir")
    if args.resume and not last.exists():
        warn(f"{args.out_dir} holds no run to resume: starting one")
    for flag, least in ("max_steps", 1), ("workers", 0), ("grid", 0):
        value = getattr(args, flag, None)
        if value is not None and value < least:
            raise InputError(f"--{flag.replace('_', '-')} must be at least {least}")


def _own_device(asked: str | None, world: int) -> str:
    device = sample.best_device(asked)
    if world > 1 and device.startswith("cuda"):
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    return device


def _workers(asked: int | None, batches: Batches, cuda: bool) -> int | None:
    """Workers pass batches through shared memory, and hang without a word where there is too little."""
    count = asked if asked is not None else WORKERS if cuda else 0
    need = 3 * count * batches.s.batch_size * batches.photos[0].nbytes  # two batches waiting, and one being made
    if count and os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free < need:
        cause = f"{count} workers need {need / 1e6:.0f} MB of shared memory (in Docker: --shm-size)"
        if asked:
            raise InputError(f"{cause}. Pass fewer --workers")
        warn(f"{cause}: going on with --workers 0, which is slower")
        return 0
    return asked


def train(args: argparse.Namespace) -> None:
    """Read the data, make or load the model, run the loop, and fit the judge."""
    _check(args)
    rank = int(os.environ.get("RANK", 0))
    world = int(os.environ.get("WORLD_SIZE", 1))
    device = _own_device(args.device, world)

    last = args.out_dir / "last.pt"
    resuming = last.exists()
    earlier = None
    state: dict[str, Any] = {}
    if resuming or args.init:
        earlier, state = load_checkpoint(last if resuming else args.init)
    has_text = (earlier.backbone["name"] if earlier else args.backbone) == SIGLIP
    s = settings_for(args, earlier.settings if earlier else None, resuming, has_text)
    if not 1 <= world * args.accumulate <= s.batch_size:
        raise InputError(f"a batch of {s.batch_size} can't be cut into {world * args.accumulate} parts")
    if s.evidence and not has_text:
        raise InputError(f"--evidence needs a backbone with a text tower, such as {SIGLIP}")

    sources = corpus.Sources.read(args)
    backbone = backbone_for(args, s, earlier, device)
    embed = partial(backbone.embed, cache_dir=args.cache_dir)
    texts = sources.corpus(backbone, args.cache_dir)
    if not texts.photos or len({record.image_id for record in texts.val}) < 2:
        raise InputError(f"{args.dataset}: too few photos. It takes one to train on and two to validate")

    if earlier and resuming:
        if state.get("captions") != texts.fingerprint():
            raise InputError(f"{last} was trained on other captions. To go on from it with these, use --init")
        model = earlier
        model.settings = s
    else:
        model = prepared_model(s, texts, backbone, embed, earlier)
        state = dict(step=0, log=[], losses=torch.zeros(2), captions=texts.fingerprint())
        state["dropout_seed"] = random.Random(s.seed).getrandbits(31)  # the CPU's generator keeps only 32 bits

    # A run that version 0.1 began goes on with that version's batches.
    kind = Batches if "dropout_seed" in state else import_module("decap.compat")._FirstBatches
    stand_ins = stand_ins_for(model, texts, embed)
    batches = kind(texts.captions, texts.photos, model.vocabulary, s, state["step"], rank, world, args.accumulate)
    batches.stand_ins = stand_ins

    if world > 1:  # only now, as a process group gives up on a peer that spends an hour on features
        dist.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    _loop(args, _trainer_for(args, model, device, state), batches, texts, state)
    if world > 1:
        dist.destroy_process_group()
    if rank == 0 and s.evidence and s.judged:
        _add_judge(args.out_dir, texts, embed)


def _add_judge(out_dir: Path, texts: corpus.Corpus, embed: Embed) -> None:
    """Only best.pt gets a new one. last.pt is for resuming, and keeps any that --init brought."""
    _, about = load_checkpoint(out_dir / "best.pt")
    if not about.get("judge_fitted"):
        fit_judge.add_judge(out_dir / "best.pt", texts, embed)


def _trainer_for(args: argparse.Namespace, model: DECap, device: str, state: dict[str, Any]) -> Trainer:
    """A run keeps the precision that it was asked for. Without one, it takes the best of whatever device it is on."""
    if getattr(args, "precision", None):
        state["precision"] = args.precision
    precision = state.get("precision") or best_precision(device, model.settings)
    if "dropout_seed" not in state and device == "cpu":
        precision = "fp32"  # as version 0.1 began it
    trainer = Trainer(model.train(), device, args.compile, precision)
    if "optimizer" in state:
        trainer.optimizer.load_state_dict(state["optimizer"])
        trainer.scaler.load_state_dict(state["scaler"] or trainer.scaler.state_dict())
    return trainer


def _loop(args: argparse.Namespace, trainer: Trainer, batches: Batches, texts: corpus.Corpus, state: dict) -> None:
    model, s = trainer.model, trainer.model.settings
    leading = batches.rank == 0  # one process speaks, validates and saves
    total = s.epochs * batches.per_epoch
    end = min(total, args.max_steps or total)
    loader = batches.loader(trainer.cuda, _workers(getattr(args, "workers", None), batches, trainer.cuda))
    dropout_seed = state.get("dropout_seed", s.seed << 40)
    args.out_dir.mkdir(parents=True, exist_ok=True)
    if leading:
        size = sum(p.numel() for p in model.parameters()) / 1e6
        words = len(model.vocabulary.counts)
        warn(f"{len(texts.captions)} captions, {words} words, {size:.1f}M parameters, on {trainer.device}")
        _save_best(args.out_dir, model, state)  # a run may have been killed between its two files

    losses = state["losses"].to(trainer.device)  # since the last row of the log
    saved = time.monotonic()
    steps = range(state["step"] + 1, end + 1)
    for step in tqdm(steps, "train", end, initial=state["step"], disable=not leading, mininterval=2, smoothing=0):
        torch.manual_seed(dropout_seed + step * batches.world + batches.rank)  # so there is no random state to store
        losses += trainer.step(next(loader), learning_rate(s, step, total))

        validating = leading and (step % batches.per_epoch == 0 or step == end)
        saving = validating or (leading and time.monotonic() - saved > SAVE_EVERY)
        if (saving or step % 50 == 0) and not trainer.is_sound(losses):
            raise InputError(f"the loss is not finite by step {step}; {args.out_dir} is as it was. Try a lower --lr")
        if validating:
            cider = validate(model, texts.val, texts.tokens, editing=args.dataset in ("coco_ee", "flickr30k_ee"))
            _add_to_log(state["log"], step, batches, losses, cider)
            losses.zero_()
        if saving:
            state.update(step=step, losses=losses)
            state.update(optimizer=trainer.optimizer.state_dict(), scaler=trainer.scaler.state_dict())
            save_checkpoint(args.out_dir / "last.pt", model, **state)
            _save_best(args.out_dir, model, state)
            saved = time.monotonic()


def _add_to_log(log: list[dict], step: int, batches: Batches, losses: torch.Tensor, cider: float) -> None:
    steps = step - (log[-1]["step"] if log else 0)
    edit, word = (losses * batches.world / steps).tolist()
    log.append(dict(step=step, epoch=step / batches.per_epoch, edit_loss=edit, word_loss=word, val_cider=cider))
    warn(", ".join(f"{name} {round(value, 2)}" for name, value in log[-1].items()))


def _save_best(out_dir: Path, model: DECap, state: dict[str, Any]) -> None:
    """log.csv, and best.pt if the model has just had its best score. They follow last.pt, which can make them again."""
    log = state["log"]
    if not log:
        return
    best = out_dir / "best.pt"
    if max(log, key=lambda row: row["val_cider"])["step"] == state["step"]:
        if not best.exists() or load_checkpoint(best)[1]["step"] != state["step"]:
            save_checkpoint(best, model, step=state["step"])
    with atomic(out_dir / "log.csv") as part, part.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(log[0]))
        writer.writeheader()
        writer.writerows(log)


if __name__ == "__main__":
    cli.run(lambda: train(arguments()))
