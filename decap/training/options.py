"""The settings and the backbone that follow from train.py's flags."""

import argparse
from dataclasses import asdict
from typing import Any

import data
from data import CLIP, proper_name
from decap.cli import InputError
from decap.images.vision import Backbone, has_text_tower
from decap.recipe.network import OurDECap
from decap.settings import PAPER, RECIPES, Settings
from model import DATASETS, SIZES

_SHAPE = "layers", "width", "mlp", "regions"
_NOISE = "T", "alpha", "beta", "gamma"
_CURES = "frequent", "paced", "repeat"


def settings_for(
    args: argparse.Namespace, earlier: Settings | None, resuming: bool, has_text: bool | None = None
) -> Settings:
    """The settings of a new run, of one that is resumed, or of one that fine-tunes a model with the `earlier` ones."""
    if has_text is None:
        has_text = has_text_tower(_backbone_name(args))
    recipe = args.recipe or "default"
    if recipe == "default" and not has_text:
        recipe = "no-text"
    by_dataset: dict[str, Any] = {"size": "small"} | DATASETS.get(args.dataset, {})
    size = by_dataset.pop("size")
    defaults = RECIPES[recipe] | SIZES[args.size or size] | by_dataset
    if args.dataset in data.TOYS:  # drawn pictures are too many to learn by heart
        defaults["dropout"] = 0.0
    elif (args.size or size) == "base":
        defaults["dropout"] = 0.1

    given = dict(PAPER) if recipe == "paper" else {}  # no size or data set may add to the paper
    for name in asdict(Settings()):
        if getattr(args, name) is not None:
            given[name] = getattr(args, name)
    if earlier is None:
        return Settings(**defaults | given)

    old = asdict(earlier)
    if args.size:
        given = {name: getattr(Settings(**defaults), name) for name in ("layers", "width", "mlp")} | given
    fixed = [name for name in old if name != "epochs"] if resuming else _SHAPE
    for name in fixed:
        if given.get(name, old[name]) != old[name]:
            raise InputError(f"the checkpoint has {name} = {old[name]}, which can't be changed")
    if resuming:
        return Settings(**old | given)
    inherited = [*_SHAPE, *_NOISE] if args.recipe else [*_SHAPE, *_NOISE, *_CURES, *PAPER]
    defaults |= {name: old[name] for name in inherited}
    defaults["lr"] = earlier.lr / 3
    return Settings(**defaults | given)


def _backbone_name(args: argparse.Namespace) -> str:
    return args.backbone or ("pixels" if args.dataset in data.TOYS else CLIP)


def backbone_for(
    args: argparse.Namespace, s: Settings, earlier: OurDECap | None, device: str, resuming: bool = False
) -> Backbone:
    if earlier:
        name = earlier.backbone["name"]
        is_another = args.backbone and name not in (args.backbone, proper_name(args.backbone, args.backbone_weights))
        has_new_grid = args.grid not in (None, earlier.backbone["grid"])
        if is_another or (has_new_grid and (resuming or s.regions)):  # without `regions`, only the judge reads the grid
            raise InputError("--backbone and --grid come from the checkpoint, and can't be changed")
        backbone = Backbone.of(earlier.backbone, args.backbone_weights, device)
        if has_new_grid:
            return Backbone(name, args.grid, backbone.stored["file"], device, joint=backbone.has_text)
        return backbone
    name = _backbone_name(args)
    if args.grid is not None:
        grid = args.grid
    elif s.planted:
        grid = 7  # fine enough to tell one thing's colour from its neighbour's
    else:
        grid = 0 if s.layers >= 12 and s.regions else 3
    needs_text = bool(s.evidence or args.add_captions)
    return Backbone(name, grid, args.backbone_weights, device, joint=needs_text and has_text_tower(name))
