"""A training run's state: reading its data, starting or resuming, the log and the checkpoints."""

import argparse
import csv
import os
import random
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

from decap.checking import fit_judge
from decap.cli import InputError, atomic, warn
from decap.commands.options import backbone_for, settings_for
from decap.devices import best_precision, own_device, workers_for
from decap.english.text import Vocabulary
from decap.images.vision import SIGLIP, Backbone
from decap.migrations.checkpoints import migrate_run
from decap.recipe.evidence import Embed
from decap.recipe.planting import planter_for
from decap.settings import PAPER, SIZES, Settings
from decap.training.corpus import Corpus, Sources
from decap.training.preparing import read_vocabulary, stand_ins_for
from model import DECap, load_checkpoint, save_checkpoint


class Run:
    """The captions with their photos' features, and the model: a new one, or that of last.pt in --out-dir."""

    def __init__(self, args: argparse.Namespace) -> None:
        _check(args)
        self.args = args
        self.last = args.out_dir / "last.pt"
        self.best = args.out_dir / "best.pt"
        self.rank = int(os.environ.get("RANK", 0))
        self.world = int(os.environ.get("WORLD_SIZE", 1))
        self.leading = self.rank == 0  # one process speaks, validates and saves
        self.device = own_device(args.device, self.world)

        resuming = self.last.exists()
        earlier = None
        self.state: dict[str, Any] = {}
        if resuming or args.init:
            earlier, self.state = load_checkpoint(self.last if resuming else args.init)
        s = self._read_data(earlier, resuming)

        if earlier and resuming:
            if self.state.get("captions") != self.texts.fingerprint():
                raise InputError(f"{self.last} was trained on other captions. To go on from it with these, use --init")
            migrate_run(self.state, s.seed, self.device)
            self.model = earlier
            self.model.settings = s
        else:
            self.model = prepared_model(s, self.texts, self.backbone, self.embed, earlier)
            self.state = dict(step=0, log=[], losses=torch.zeros(2), captions=self.texts.fingerprint())
            self.state["dropout_seed"] = random.Random(s.seed).getrandbits(31)  # the CPU's generator keeps only 32 bits
        self.stand_ins = stand_ins_for(self.model, self.texts, self.embed)
        self.planter = planter_for(self.model, self.texts) if s.planted else None
        self.step = self.state["step"]  # the last one that was taken
        self.losses = self.state["losses"].to(self.device)  # summed since the last row of the log

        # A run keeps the precision that it was asked for. Without one, it takes the best of whatever device it is on.
        if getattr(args, "precision", None):
            self.state["precision"] = args.precision
        self.precision = self.state.get("precision") or best_precision(self.device, s)
        if self.world > 1:  # only now, as a process group gives up on a peer that spends an hour on features
            self._join_the_others()

    def _read_data(self, earlier: DECap | None, resuming: bool) -> Settings:
        args = self.args
        backbone = earlier and backbone_for(args, earlier.settings, earlier, self.device, resuming)
        has_text = backbone.has_text if backbone else None
        s = settings_for(args, earlier.settings if earlier else None, resuming, has_text)
        if not 1 <= self.world * args.accumulate <= s.batch_size:
            raise InputError(f"a batch of {s.batch_size} can't be cut into {self.world * args.accumulate} parts")

        sources = Sources.read(args)
        self.backbone = backbone or backbone_for(args, s, None, self.device)
        if s.planted and not s.evidence:
            raise InputError("--planted needs --evidence 1")
        if s.evidence and not self.backbone.has_text:
            raise InputError(f"--evidence needs a backbone with a text tower, such as CLIP or {SIGLIP}")
        self.embed = partial(self.backbone.embed, cache_dir=args.cache_dir)
        self.texts = sources.corpus(self.backbone, args.cache_dir, bool(s.apart))
        if not self.texts.photos or len({record.image_id for record in self.texts.val}) < 2:
            raise InputError(f"{args.dataset}: too few photos. It takes one to train on and two to validate")
        return s

    def _join_the_others(self) -> None:
        dist.init_process_group("nccl" if self.device.startswith("cuda") else "gloo")
        steps: list[Any] = [None] * self.world
        dist.all_gather_object(steps, self.step)
        if len(set(steps)) > 1:
            dist.destroy_process_group()
            found = f"the processes would go on from different steps ({min(steps)} and {max(steps)})"
            raise InputError(f"{self.args.out_dir}: {found}. Give every node the same folder, or a copy of last.pt")

    def restore(self, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        if "optimizer" in self.state:
            optimizer.load_state_dict(self.state["optimizer"])
            scaler.load_state_dict(self.state["scaler"] or scaler.state_dict())

    def loader(self, batches: Any) -> Iterator[list[tuple[Tensor, ...]]]:
        """train.py's batches, from as many workers as suit this machine."""
        cuda = self.device.startswith("cuda")
        batch_bytes = batches.s.batch_size * batches.photos[0].nbytes
        return batches.loader(cuda, workers_for(getattr(self.args, "workers", None), batch_bytes, cuda))

    def steps(self, end: int) -> Iterable[int]:
        """Those that are left, with a progress bar. Each has its own seed, so there is no random state to store."""
        self.args.out_dir.mkdir(parents=True, exist_ok=True)
        if self.leading:
            warn(self._description())
            self._save_best()  # a run may have been killed between its two files
        left = range(self.step + 1, end + 1)
        for step in tqdm(left, "train", end, initial=self.step, disable=not self.leading, mininterval=2, smoothing=0):
            self.step = step
            torch.manual_seed(self.state["dropout_seed"] + step * self.world + self.rank)
            yield step

    def _description(self) -> str:
        s = self.model.settings
        size = f"{s.layers} layers of width {s.width}"
        paper = SIZES["base"]["layers"]
        if s.layers != paper and all(getattr(s, name) == value for name, value in PAPER.items()):
            size += f" (the paper has {paper}: --size base)"
        millions = sum(p.numel() for p in self.model.parameters()) / 1e6
        data = f"{len(self.texts.captions)} captions, {len(self.model.vocabulary.counts)} words"
        return f"{data}, {size}, {millions:.1f}M parameters, on {self.device}"

    def log(self, epoch: float, cider: float) -> None:
        """Add a row, with the mean losses since the last one."""
        log = self.state["log"]
        steps = self.step - (log[-1]["step"] if log else 0)
        edit, word = (self.losses * self.world / steps).tolist()
        log.append(dict(step=self.step, epoch=epoch, edit_loss=edit, word_loss=word, val_cider=cider))
        warn(", ".join(f"{name} {round(value, 2)}" for name, value in log[-1].items()))
        self.losses.zero_()

    def save(self, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        self.state.update(step=self.step, losses=self.losses)
        self.state.update(optimizer=optimizer.state_dict(), scaler=scaler.state_dict())
        save_checkpoint(self.last, self.model, **self.state)
        self._save_best()

    def _save_best(self) -> None:
        """log.csv, and best.pt if this step has the best score. They follow last.pt, which can make them again."""
        log = self.state["log"]
        if not log:
            return
        if max(log, key=lambda row: row["val_cider"])["step"] == self.step:
            if not self.best.exists() or load_checkpoint(self.best)[1]["step"] != self.step:
                save_checkpoint(self.best, self.model, step=self.step)
        with atomic(self.args.out_dir / "log.csv") as part, part.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(log[0]))
            writer.writeheader()
            writer.writerows(log)

    def finish(self) -> None:
        """Only best.pt gets a new judge. last.pt is for resuming, and keeps any that --init brought."""
        if self.world > 1:
            dist.destroy_process_group()
        s = self.model.settings
        if self.leading and s.evidence and s.judged and not load_checkpoint(self.best)[1].get("judge_fitted"):
            fit_judge.add_judge(self.best, self.texts, self.embed)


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


def new_model(s: Settings, captions: list[list[str]], backbone: dict[str, Any], init: DECap | None) -> DECap:
    """With random weights, or with those of `init` and a vocabulary that has grown."""
    torch.manual_seed(s.seed)
    vocabulary = (init.vocabulary if init else Vocabulary({})).grown(captions, s.min_count)
    if not vocabulary.counts:
        raise InputError(f"no word occurs {s.min_count} times: lower --min-count")
    model = DECap(s, vocabulary, backbone)
    weights = model.state_dict()
    for name, old in init.state_dict().items() if init else ():
        if name in weights and len(old) <= len(weights[name]):  # another grid may have fewer centres
            weights[name][: len(old)] = old  # the rows of new words come after these
    return model


def prepared_model(s: Settings, texts: Corpus, backbone: Backbone, embed: Embed, init: DECap | None) -> DECap:
    """A new model that has read its vocabulary with the text tower, if it weighs word evidence."""
    model = new_model(s, texts.captions, backbone.stored, init)
    if model.evidence:
        read_vocabulary(model, texts, embed, init)
    return model
