"""The command `decap`, or `python -m decap`: `decap sample ...` is `python sample.py ...`."""

import argparse
import runpy
import sys
from importlib import import_module

from decap import INSTALLED, ROOT

_COMMANDS = {
    "sample": "write or correct captions, of one photo or of a data set",
    "train": "train a model on photos and their captions",
    "evaluate": "score captions against references",
    "data": "download a named data set",
}


def launch() -> None:
    parser = argparse.ArgumentParser(
        prog="decap",
        description="Write and correct image captions by word edits.",
        epilog="`decap COMMAND --help` lists that command's flags.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, job in _COMMANDS.items():
        commands.add_parser(name, help=job)
    command = parser.parse_args(sys.argv[1:2]).command
    del sys.argv[1]
    if not INSTALLED:
        sys.path.insert(0, str(ROOT))  # as Python does for a script
    sys.argv[0] = f"decap {command}"
    if command != "data":  # the package adds nothing to it, and would import it before it runs
        from decap import cli

        cli.launched = True
        if {"-h", "--help"} & set(sys.argv):  # with the flags that the package adds
            module = import_module(f"decap.commands.{command}")
            module.arguments() if command == "train" else module.main()
    runpy.run_module(f"decap.{command}" if INSTALLED else command, run_name="__main__")


if __name__ == "__main__":
    launch()
