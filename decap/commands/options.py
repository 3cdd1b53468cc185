"""The flags of train.py, and the settings and the backbone that follow from them."""

import argparse
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import data
from decap.cli import InputError
from decap.devices import PRECISIONS, WORKERS
from decap.images.vision import CLIP, SIGLIP, Backbone, has_text_tower, proper_name
from decap.settings import DATASETS, PAPER, RECIPES, SIZES, Settings
from decap.training import corpus
from model import DECap

_SHAPE = "layers", "width", "mlp", "regions"
_NOISE = "T", "alpha", "beta", "gamma"
_IN_HELP = "epochs", "batch_size", "lr", "seed"


def arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train DECap. Captions are taken as right: train on wrong ones and it learns their errors.",
        usage="%(prog)s --dataset NAME [options]",
        epilog="Every other setting in decap/settings.py is a flag too, such as --T, --alpha or --min-count.",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    add = parser.add_argument
    data.add_arguments(parser)
    corpus.add_arguments(parser)
    add("--out-dir", metavar="DIR", type=Path, default=Path("out"), help="default: out")
    add("--resume", action="store_true", help="go on from last.pt in --out-dir")
    add("--init", metavar="FILE", type=Path, help="fine-tune this checkpoint")
    add("--size", choices=SIZES, help="default: by data set")
    add(
        "--recipe",
        metavar="NAME",
        choices=RECIPES,
        help="default: our best; or paper, or detailed (long captions)",
    )
    add("--backbone", metavar="NAME", help=f"default: CLIP; or {SIGLIP}")
    add("--backbone-weights", metavar="FILE", help="a local copy of its weights")
    add("--grid", metavar="N", type=int, help="pool patches to N by N; 0 keeps all")
    add("--max-steps", metavar="N", type=int, help="stop early; --epochs sets the schedule")
    add("--accumulate", metavar="N", type=int, default=1, help="take each batch in N parts")
    add("--device", help="default: the best one present")
    add("--precision", choices=PRECISIONS, help="default: the device's best")
    add("--workers", metavar="N", type=int, help=f"that prepare batches; default: {WORKERS} on a GPU")
    add("--compile", action="store_true", help="use torch.compile")
    for f in fields(Settings):
        text = f.metadata["help"] if f.name in _IN_HELP else argparse.SUPPRESS
        add("--" + f.name.replace("_", "-"), metavar="N", type=type(f.default), help=text)
    add("--nearby", dest="local", type=int, help=argparse.SUPPRESS)  # torchrun takes --local for one of its own
    args = parser.parse_args(argv)
    if not args.dataset:
        parser.error("--dataset is required")
    return args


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

    given = dict(PAPER) if recipe == "paper" else {}  # no size or data set may add to the paper
    for name in asdict(Settings()):
        if getattr(args, name, None) is not None:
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
    inherited = [*_SHAPE, *_NOISE] if args.recipe else [*_SHAPE, *_NOISE, *PAPER]
    defaults |= {name: old[name] for name in inherited}
    defaults["lr"] = earlier.lr / 3
    return Settings(**defaults | given)


def _backbone_name(args: argparse.Namespace) -> str:
    return args.backbone or ("pixels" if args.dataset == "shapes" else CLIP)


def backbone_for(
    args: argparse.Namespace, s: Settings, earlier: DECap | None, device: str, resuming: bool = False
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
    needs_text = bool(s.evidence or getattr(args, "add_captions", None))
    return Backbone(name, grid, args.backbone_weights, device, joint=needs_text and has_text_tower(name))
