"""A training run with any recipe, on any sources. It prepares the model and the batches for train.py's loop."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import torch

import train
from data import EDITING_SETS, Vocabulary, private
from decap.captioner import run_rows
from decap.checking import fit_judge
from decap.cli import InputError
from decap.files.guards import make_folder
from decap.files.pairing import items
from decap.files.records import files_read
from decap.images.vision import SIGLIP, Backbone
from decap.migrations.checkpoints import migrate_run
from decap.recipe.corpus import Corpus, Sources
from decap.recipe.evidence import Embed
from decap.recipe.network import OurDECap
from decap.recipe.planting import planter_for
from decap.settings import Settings
from decap.training.batches import OurBatches
from decap.training.curves import Curves
from decap.training.devices import best_precision, workers_for
from decap.training.options import backbone_for, settings_for
from decap.training.preparing import read_vocabulary, stand_ins_for
from model import load_checkpoint


def run(args: argparse.Namespace) -> None:
    rank, world, device = train.own_place(args.device)
    earlier, state = train.stopped_run(args)
    resuming = earlier is not None
    if args.init and not resuming:
        earlier, _ = load_checkpoint(args.init)
    s, backbone, texts = _read_data(args, earlier, resuming, device)
    embed = partial(backbone.embed, cache_dir=args.cache_dir)

    if resuming:
        migrate_run(state, s.seed, device)
        model = earlier
        model.settings = s
    else:
        model = prepared_model(s, texts, backbone, embed, earlier)
    state = train.state_for(state, s, texts.captions, args)

    share = state["step"], rank, world, args.accumulate
    stand_ins = stand_ins_for(model, texts, embed)
    planter = planter_for(model, texts) if s.planted else None
    batches = OurBatches(texts.captions, texts.photos, model.vocabulary, s, *share, stand_ins, planter)
    args.workers = workers_for(args.workers, s.batch_size * texts.photos[0].nbytes, device.startswith("cuda"))

    train.join_the_others(world, device, state["step"])
    trainer = train.Trainer(model.train(), device, args.compile, state.get("precision") or best_precision(device, s))
    validate = partial(_validate, model, texts, args.dataset in EDITING_SETS)
    holds = _held(args)
    last, best = args.out_dir / "last.pt", args.out_dir / "best.pt"
    make_folder(args.out_dir, holds)
    with private(holds, last, best):
        curves = Curves(args.out_dir)
        train.fit(trainer, batches, state, args, validate, curves.draw_now_and_then)
        if rank == 0:
            curves.draw()
        # Only best.pt gets a new judge. last.pt is for resuming, and keeps any from --init.
        if rank == 0 and s.evidence and s.judged and not load_checkpoint(best)[1].get("judge_fitted"):
            fit_judge.add_judge(best, texts, embed, device)


def _read_data(
    args: argparse.Namespace, earlier: OurDECap | None, resuming: bool, device: str
) -> tuple[Settings, Backbone, Corpus]:
    backbone = backbone_for(args, earlier.settings, earlier, device, resuming) if earlier else None
    s = settings_for(args, earlier.settings if earlier else None, resuming, backbone.has_text if backbone else None)
    sources = Sources.read(args)
    backbone = backbone or backbone_for(args, s, None, device)
    if s.planted and not s.evidence:
        raise InputError("--planted needs --evidence 1")
    if s.evidence and not backbone.has_text:
        raise InputError(f"--evidence needs a backbone with a text tower, such as CLIP or {SIGLIP}")
    texts = sources.corpus(backbone, args.cache_dir, bool(s.apart))
    if not texts.photos or len({record.image_id for record in texts.val}) < 2:
        raise InputError(f"{args.dataset}: too few photos. It takes one to train on and two to validate")
    return s, backbone, texts


def _held(args: argparse.Namespace) -> list[Path]:
    """A checkpoint holds the words of its captions, and what it has learned of them."""
    sources = [args.dataset, args.init, *args.add_captions, *(name for name, *_ in args.add_dataset)]
    return [file for source in sources if source for file in files_read(Path(source))]


def _validate(model: OurDECap, texts: Corpus, editing: bool) -> float:
    """Through the sampler that users call."""
    steps = min(6, model.settings.T) if editing else None

    def captions_for(rows: list) -> list[str]:
        return [result.caption for result in run_rows(model, rows, texts.tokens, steps)]

    return train.validation_cider(*items(texts.val, "edit" if editing else "generate"), captions_for)


def new_model(s: Settings, captions: list[list[str]], backbone: dict[str, Any], init: OurDECap | None) -> OurDECap:
    """With random weights, or with those of `init` and a vocabulary that has grown."""
    torch.manual_seed(s.seed)
    vocabulary = (init.vocabulary if init else Vocabulary({})).grown(captions, s.min_count)
    model = OurDECap(s, vocabulary, backbone)
    weights = model.state_dict()
    for name, old in init.state_dict().items() if init else ():
        if name in weights and len(old) <= len(weights[name]):  # another grid may have fewer centres
            weights[name][: len(old)] = old  # the rows of new words come after these
    return model


def prepared_model(s: Settings, texts: Corpus, backbone: Backbone, embed: Embed, init: OurDECap | None) -> OurDECap:
    """A new model that has read its vocabulary with the text tower, if it weighs word evidence."""
    model = new_model(s, texts.captions, backbone.stored, init)
    if model.evidence:
        read_vocabulary(model, texts, embed, init)
    return model
