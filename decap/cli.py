"""What the commands share: one-line errors, warnings, and the flags of a model."""

import argparse
import string
import unicodedata
from collections.abc import Mapping
from typing import Any

from data import InputError as InputError
from data import printable as printable
from data import run as run
from data import warn as warn
from decap import INSTALLED, ROOT

FLICKR8K = ROOT / "assets" / "flickr8k.pt"
BUNDLED = ROOT / "assets" / "everyday.pt"
CAUTION = 0.82  # an automatic edit is right over four times in five, where one caption in ten is wrong
MAX_STEPS = 1000
DECODING = dict(paced=(0, 1), repeat=(0, 1000), drafts=(1, 9), temperature=(0, 1000))  # each flag, and its range
launched = False  # by the command `decap`


def some(names: list, most: int = 5) -> str:
    listed = ", ".join(map(str, names[:most]))
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def chunks(items: list, size: int) -> list[list]:
    return [items[i : i + size] for i in range(0, len(items), size)]


def is_missing(caption: str) -> bool:
    """Whether a caption is blank, or punctuation alone as a whole. Emoji are not punctuation."""
    for character in caption:
        kind = unicodedata.category(character)
        is_blank = character.isspace() or kind == "Cf"  # such as a space of no width
        if not (is_blank or kind.startswith("P") or character in string.punctuation):
            return False
    return True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """What the package adds to the flags that sample.py and evaluate.py share."""
    add = parser.add_argument
    add("--caution", metavar="P", type=float, default=CAUTION, help=f"how sure a careful edit must be ({CAUTION})")
    add("--quick", action="store_true", help="a careful edit without the reader: faster, and finds less")
    add("--drafts", metavar="N", type=int, help="starting lengths to try; the surest wins")


def call_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of a Captioner's call that those flags give."""
    return {name: getattr(args, name) for name in ("steps", "caution", "quick", "seed", *DECODING)}


def check_decoding(options: Mapping[str, Any]) -> None:
    for name, (least, most) in (DECODING | dict(samples=(1, 1000))).items():
        if options.get(name) is not None and not least <= options[name] <= most:
            raise InputError(f"--{name} must be from {least} to {most}")


def check_options(steps: int | None, caution: float) -> None:
    if steps is not None and not 1 <= steps <= MAX_STEPS:
        raise InputError(f"--steps must be from 1 to {MAX_STEPS}")
    if not 0 <= caution <= 1:
        raise InputError("--caution must be from 0 to 1")


def command_for(script: str) -> str:
    """What this user types to run a script, such as "data"."""
    return f"decap {script}" if INSTALLED or launched else f"python {script}.py"
