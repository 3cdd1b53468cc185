"""The settings and the backbone that follow from train.py's flags, with a recipe or a model to fine-tune."""

import argparse
from dataclasses import asdict, replace

import data
import train
from decap.cli import InputError
from decap.images.vision import Backbone, has_text_tower
from decap.settings import RECIPES
from model import DECap, Settings

_SHAPE = "layers", "width", "mlp", "regions"
_NOISE = "T", "alpha", "beta", "gamma"
_RECIPE = *train.ADDITIONS, "frequent", "paced", "repeat", "length", "sure", "dropout", "decay"


def recipe_for(args: argparse.Namespace, has_text: bool) -> str:
    """The paper's for its data sets and the toys, and ours for one's own file."""
    is_named = args.dataset in data.SETS or args.dataset in data.TOYS
    recipe = args.recipe or ("paper" if is_named else "ours")
    if recipe not in RECIPES:
        raise InputError(f"--recipe {recipe}: choose from {', '.join(RECIPES)}")
    return "no-text" if recipe == "ours" and not has_text else recipe


def settings_for(args: argparse.Namespace, recipe: str, init: Settings | None = None) -> Settings:
    """Those of a new run, or of one that fine-tunes a model with the settings `init`."""
    changes = dict(RECIPES[recipe])
    if args.dataset in data.TOYS:  # drawn pictures are too many to learn by heart
        changes["dropout"] = 0.0
    s = train.settings_for(args, None, changes)
    if init is None:
        return s

    for name in _SHAPE:
        is_given = getattr(args, name) is not None or (args.size and name != "regions")
        if is_given and getattr(s, name) != getattr(init, name):
            raise InputError(f"the checkpoint has {name} = {getattr(init, name)}, which can't be changed")
    inherited = {name: getattr(init, name) for name in [*_SHAPE, *_NOISE, *(() if args.recipe else _RECIPE)]}
    inherited["lr"] = init.lr / 3
    return replace(init, **asdict(s) | {name: old for name, old in inherited.items() if getattr(args, name) is None})


def new_backbone(args: argparse.Namespace, s: Settings, device: str) -> Backbone:
    name = train.backbone_name(args)
    grid = 7 if s.apart and args.grid is None else train.grid_for(args, s)  # tells a thing's colour from the next's
    needs_text = bool(s.evidence or args.add_captions)
    return Backbone(name, grid, args.backbone_weights, device, joint=needs_text and has_text_tower(name))


def backbone_of(earlier: DECap, args: argparse.Namespace, device: str, resuming: bool) -> Backbone:
    train.check_backbone(args, earlier.backbone, not (resuming or earlier.settings.regions))  # then it is the judge's
    backbone = Backbone.of(earlier.backbone, args.backbone_weights, device)
    if args.grid in (None, backbone.grid):
        return backbone
    return Backbone(backbone.name, args.grid, backbone.stored["file"], device, joint=backbone.has_text)
