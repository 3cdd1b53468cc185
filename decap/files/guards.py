"""What every command checks before it writes: no output may take the place of an input, a photo or another output."""

import os
from collections.abc import Collection
from itertools import combinations
from pathlib import Path

from decap.cli import InputError
from decap.files.photo_ids import is_photo_name


def same(a: Path, b: Path) -> bool:
    """One file or folder under two names, whether or not it exists yet."""
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


def check_outputs(outputs: list[Path], inputs: list[Path], streamed: Collection[Path] = ()) -> None:
    """Refuse files that can't be written, or whose writing would lose something.

    An output is taken to be written with `cli.atomic`. One that is also in `streamed` is opened as it is, so it may be
    a pipe or a device.
    """
    for path in outputs:
        _check_writable(path, replaced=path not in streamed)
        check_not_an_input(path, inputs)
    check_apart(outputs)


def check_not_an_input(output: Path, inputs: list[Path]) -> None:
    if not os.path.isfile(output):
        return
    for path in inputs:
        if same(path, output):
            alias = "" if path == output else f" ({path})"
            raise InputError(f"{output}: is an input{alias}, and would be overwritten")
    if is_photo_name(output.name):  # one that no row names
        raise InputError(f"{output}: is a photo, and would be overwritten")


def check_apart(outputs: list[Path]) -> None:
    for first, second in combinations(outputs, 2):
        if same(first, second):
            raise InputError(f"{second}: is named for two outputs, and one would overwrite the other")


def _check_writable(path: Path, replaced: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no such folder")
    if replaced and path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a plain file. Name a file")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path}: no permission to write it")
    if (replaced or not path.exists()) and not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: no permission to write in its folder")
