"""A training run with any recipe, on any sources. It prepares the model and the batches for train.py's loop."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import torch

import data
import train as script
from data import EDITING_SETS, Vocabulary
from decap.checking import fit_judge
from decap.cli import InputError
from decap.dataset import sketch
from decap.files.records import files_read
from decap.images.vision import has_text_tower
from decap.recipe import evidence
from decap.recipe.corpus import Corpus, Sources
from decap.recipe.evidence import Embed
from decap.recipe.planting import planter_for
from decap.recipe.standin import StandIns
from decap.training import options
from decap.training.batches import OurBatches
from model import DECap, Evidence, Settings, load_checkpoint

# What the package's flags give, for a command line that has only the script's.
DEFAULTS: dict[str, Any] = dict(init=None, add_dataset=[], add_captions=[], image_column=None, caption_column=None)


def train(args: argparse.Namespace) -> None:
    args = argparse.Namespace(**DEFAULTS | vars(args))
    rank, world, device = script.own_place(args.device)
    sources = Sources.read(args)
    with data.private(_held(args, sources), *script.outputs(args.out_dir)), script.owning(args.out_dir, rank):
        stopped, state = script.stopped_run(args)
        earlier = stopped or (load_checkpoint(args.init)[0] if args.init else None)
        if earlier:
            backbone = options.backbone_of(earlier, args, device, resuming=bool(stopped))
            recipe = options.recipe_for(args, backbone.has_text)
        else:
            recipe = options.recipe_for(args, has_text_tower(script.backbone_name(args)))
        if stopped:
            s = script.settings_for(args, stopped.settings)
        else:
            s = options.settings_for(args, recipe, earlier.settings if earlier else None)
        if not earlier:
            backbone = options.new_backbone(args, s, device)
        if s.planted and not s.evidence:
            raise InputError("--planted needs --evidence 1")
        if s.evidence and not backbone.has_text:
            raise InputError(f"--evidence needs a backbone with a text tower, such as CLIP or {data.SIGLIP}")

        name = "of the checkpoint" if stopped or (earlier and not args.recipe) else recipe
        script.announce(name, s, sources.count(), backbone.stored["shape"], device, world, state)
        texts = sources.corpus(backbone, args.cache_dir, bool(s.apart), state.get("captions"))
        if not texts.photos or len({record.image_id for record in texts.val}) < 2:
            raise InputError(f"{args.dataset}: too few photos. It takes one to train on and two to validate")

        embed = partial(backbone.embed, cache_dir=args.cache_dir)
        model = stopped or new_model(s, texts, backbone.stored, embed, earlier)
        model.settings = s
        state = script.state_for(state, s, texts.captions, args)
        state["trained_on"] = sketch(sources.train)  # for evaluate.py, which then scores the held-out photos
        batches = batches_for(model, texts, embed, state["step"], rank, world, args.accumulate)
        validate = partial(script.validation, model, texts.val, texts.tokens, args.dataset in EDITING_SETS)
        script.fit(model, batches, validate, state, args, device)

        # Only best.pt gets a new judge. last.pt is for resuming, and keeps any from --init.
        best = args.out_dir / "best.pt"
        if rank == 0 and s.evidence and s.judged and not load_checkpoint(best)[1].get("judge_fitted"):
            fit_judge.add_judge(best, texts, embed, device)


def new_model(s: Settings, texts: Corpus, backbone: dict[str, Any], embed: Embed, init: DECap | None = None) -> DECap:
    """With random weights, or with those of `init` and a vocabulary that has grown."""
    torch.manual_seed(s.seed)
    vocabulary = (init.vocabulary if init else Vocabulary({})).grown(texts.captions, s.min_count)
    model = (type(init) if init else DECap)(s, vocabulary, backbone)
    weights = model.state_dict()
    for name, old in init.state_dict().items() if init else ():
        if name in weights and len(old) <= len(weights[name]):  # another grid may have fewer centres
            weights[name][: len(old)] = old  # the rows of new words come after these
    if model.evidence:
        evidence.read_vocabulary(model, texts.photos, embed, init)
    if model.evidence and init and init.judge and s.judged and init.backbone["shape"] == backbone["shape"]:
        model.judge = fit_judge.widened(init.judge, len(vocabulary.words))
    return model


def batches_for(model: DECap, texts: Corpus, embed: Embed, *share: int) -> OurBatches:
    """`share` is that of train.Batches: the first step, the rank, and so on."""
    stand_ins = None
    if len(texts.photos) < len(texts.captions):
        table = model.evidence
        if table is None:  # the stand-ins need the words' vectors all the same
            table = Evidence(len(model.vocabulary.words), *model.backbone["shape"])
            evidence.fit(table, model.vocabulary.words, texts.photos, embed)
        stand_ins = StandIns(list(map(model.vocabulary.encode, texts.captions)), texts.owners, texts.photos, table)
    planter = planter_for(model, texts) if model.settings.planted else None
    usual = texts.captions, texts.photos, model.vocabulary, model.settings, *share
    return OurBatches(*usual, stand_ins=stand_ins, planter=planter)  # type: ignore[arg-type,misc]


def _held(args: argparse.Namespace, sources: Sources) -> list[Path]:
    """A checkpoint holds the words of its captions, and what it has learned of them and of the photos."""
    files = [args.dataset, args.init, *args.add_captions, *(name for name, *_ in args.add_dataset)]
    folders = [*data.sources(args), sources.folder, *(folder for _, folder in sources.added)]
    return folders + [file for each in files if each for file in files_read(Path(each))]
