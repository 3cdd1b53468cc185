"""What sample.py passes on: the careful edit, more outputs, a data set, or shards. Each imports what it needs."""

from argparse import Namespace

import sample
from decap import cli
from decap.cli import warn
from decap.commands import flags, terminal
from decap.result import Result


def main() -> None:
    args = flags.sample_arguments()
    if args.image and not args.checkpoint and (args.steps or not args.caption):  # as in the script
        args.checkpoint = sample.checkpoint_for(None)
        warn(f"model: {sample.name_of(args.checkpoint)}")
    if flags.is_for_shards(args):
        from decap.commands import shards

        shards.main(args)
    elif flags.is_for_one_photo(args):
        _one_photo(args)
    else:
        from decap.commands import data_set

        data_set.main(args)


def _one_photo(args: Namespace) -> None:
    if args.picture:
        _check_picture(args)
    from decap.captioner import load

    captioner = load(args.checkpoint, args.device, args.backbone_weights)
    unknown = captioner.unknown(args.caption, args.control, **cli.call_options(args))
    captions = set()
    for seed in range(args.seed, args.seed + args.samples):
        options = cli.call_options(args) | flags.decoding(args) | dict(seed=seed, rules=False)
        result = captioner(args.image[0], args.caption, args.control, **options)
        terminal.report(result, args, unknown)
        captions.add(result.caption)
    if len(captions) == 1 < args.samples and not args.temperature:
        warn("the samples are all the same: add --temperature 1")
    if args.picture:
        _save_picture(result, args)


def _check_picture(args: Namespace) -> None:
    """An earlier picture of ours may be replaced. Any other may be a photo."""
    from decap import pictures
    from decap.files import guards

    pictures.check_format(args.picture)
    if not guards.is_ours(args.picture) or guards.same(args.picture, args.image[0]):
        guards.check_outputs([args.picture], [*args.image, *filter(None, [args.checkpoint])])


def _save_picture(result: Result, args: Namespace) -> None:
    from decap import pictures
    from decap.files import guards

    with guards.make_way(args.picture):
        pictures.save(pictures.trace(result, args.image[0]), args.picture, holds=args.image)
