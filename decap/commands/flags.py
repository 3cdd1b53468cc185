"""The flags that the package adds to sample.py's, and which of them call for the tool."""

from argparse import Namespace
from pathlib import Path

import sample
from decap import cli
from decap.cli import InputError


def sample_arguments() -> Namespace:
    parser = sample.parser()
    parser.usage = "%(prog)s (--image PATH [PATH ...] | --input PATH) [options]"
    parser.epilog = "--caption without --steps is a careful edit. That and --input default to the bundled model."
    add = parser.add_argument
    add("--input", metavar="PATH", type=Path, help="a data set: a caption file, or a folder with captions")
    add("--prefix", metavar="TEXT", default="", help="put before written captions, and never edited")
    cli.add_arguments(parser)
    add("--compile", action="store_true", help="compile the sampler first, for a long run on a GPU")
    add("--picture", metavar="FILE", type=Path, help="draw one photo's trace, as .png, .pdf or .svg")
    add("--json", action="store_true", help="print a line of JSON for each row")
    add("--output", metavar="FILE", type=Path, help="write COCO results, or a sheet if it ends in .csv")
    add("--html", metavar="FILE", type=Path, help="write a page to review the edits")
    add = parser.add_argument_group("with --input").add_argument
    add("--images", metavar="DIR", type=Path, help="its photos, if not beside it")
    add("--image-column", metavar="NAME", help="the column or key that names the photo")
    add("--caption-column", metavar="NAME", help="the column or key that holds the caption")
    add("--skip-existing", action="store_true", help="only write the captions that are missing")
    add("--reviewed", metavar="FILE", type=Path, help="take the captions from the page's export")
    add("--other-data-set", action="store_true", help="take that export though it is of a moved or another data set")
    add("--write-back", metavar="PATH", type=Path, help="write the input again, with its new captions")
    add("--drop-above", metavar="P", type=float, help="leave rows more suspect out of --write-back")
    add("--cache-dir", metavar="DIR", type=Path, help="for what is embedded (default: your cache folder)")
    add = parser.add_argument_group("with shards: a .parquet or .tar, or a folder of them").add_argument
    add("--output-dir", metavar="DIR", type=Path, help="for each shard's results, and a summary")
    add("--ray", metavar="ADDRESS", help="spread the shards over a Ray cluster, or `local`")
    args = parser.parse_args()
    cli.check_options(args.steps, args.caution)
    cli.check_decoding(vars(args))

    if bool(args.image) == bool(args.input):
        parser.error("give either --image or --input")
    if args.input and (args.caption or args.control):
        parser.error("with --input, captions and control words come from its rows")
    for name in "image_column", "caption_column", "skip_existing", "reviewed", "write_back":
        if getattr(args, name) and not args.input:
            raise InputError(f"--{name.replace('_', '-')} needs --input, which takes a folder of photos too")
    if args.reviewed and (args.json or args.trace or args.html):
        raise InputError("--reviewed runs no model, so it has nothing for --json, --trace or --html")
    if args.other_data_set and not args.reviewed:
        raise InputError("--other-data-set needs --reviewed, to name the export")
    if args.reviewed and not (args.write_back or args.output):
        raise InputError("--reviewed needs --write-back or --output, to say where the captions go")
    if args.samples > 1 and (args.input or args.output or args.html):
        raise InputError("--samples prints several captions of each --image; a file has room for one. Try --seed")
    if args.picture and args.image and not args.image[0].exists():
        raise InputError(f"{args.image[0]}: no such photo")
    if args.picture and (args.samples > 1 or not is_for_one_photo(args)):
        raise InputError("--picture draws one caption of one --image file, with no other output. For many, use --html")
    if not args.prefix.isprintable():
        raise InputError(f"--prefix {args.prefix!r}: must be plain text on one line")
    if args.drop_above is not None:
        _check_drop_above(args)
    return args


def _check_drop_above(args: Namespace) -> None:
    if not 0 <= args.drop_above <= 1:
        raise InputError("--drop-above must be from 0 to 1")
    if not args.write_back:
        raise InputError("--drop-above needs --write-back, to say where the other rows go")
    if args.steps or args.skip_existing or args.reviewed:
        raise InputError("--drop-above goes by a careful edit, so leave out --steps, --skip-existing and --reviewed")


def decoding(args: Namespace) -> dict[str, object]:
    """The flags that are named after a field of sample.Decoding, a fork's too."""
    return {name: getattr(args, name) for name in vars(sample.Decoding()) if hasattr(args, name)}


def is_for_shards(args: Namespace) -> bool:
    if args.output_dir or args.ray:
        return True
    return bool(args.input) and args.input.suffix.lower() in (".tar", ".parquet")


def is_for_one_photo(args: Namespace) -> bool:
    extras = args.json, args.output, args.html, args.prefix, args.cache_dir, args.compile
    return len(args.image or ()) == 1 and args.image[0].is_file() and not any(extras)
