"""The Parquet file that img2dataset writes beside a tar.

Its rows are in another order than the samples, and include the downloads that failed. So they go by key.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from decap.pipeline import parquet, parquet_copies
from decap.pipeline.copies import Copy, Verdicts
from decap.pipeline.shards import Broken


def texts(path: Path, keys: list[str]) -> dict[int, dict[str, Any]]:
    """The cells that hold text, for each sample's number."""
    with _naming(path):
        names = [field.name for field in parquet.schema_of(path) if parquet.has_text(field.type)]
        return dict(zip(_samples(path, keys), parquet.cells(path, names), strict=False))


def copy(path: Path, keys: list[str], verdicts: Verdicts, note_among: Callable[[Collection[str]], str | None]) -> Copy:
    """In which each row follows its sample."""
    with _naming(path):
        numbers = enumerate(_samples(path, keys), 1)
        own = {row: verdicts[sample] for row, sample in numbers if sample in verdicts}
        column = note_among([field.name for field in parquet.schema_of(path) if parquet.is_text(field.type)])
        return parquet_copies.copy(path, column, own)


def _samples(path: Path, keys: list[str]) -> list[int]:
    """The number of each row's sample, or 0. The sample ./00000/0007 has the key "00000/0007", "0007" or 7."""
    if "key" not in parquet.schema_of(path).names:
        raise Broken("has no column key, by which its rows could follow the samples")
    whole = {posixpath.normpath(key): number for number, key in enumerate(keys, 1)}
    short: dict[object, list[int]] = defaultdict(list)
    for key, number in whole.items():
        name = posixpath.basename(key)
        short[name].append(number)
        if name.isdecimal():
            short[int(name)].append(number)

    found = []
    for cells in parquet.cells(path, ["key"]):
        cell = cells["key"]
        key = posixpath.normpath(cell) if isinstance(cell, str) else cell
        if not isinstance(cell, str | int | float):
            found.append(0)
            continue
        numbers = [whole[key]] if key in whole else short.get(key, [0])
        if len(numbers) > 1:
            raise Broken(f"has the key {key}, which could be {keys[numbers[0] - 1]} or {keys[numbers[1] - 1]}")
        found.append(numbers[0])
    if keys and found and not any(found):
        raise Broken(f"has none of the tar's keys, such as {keys[0]}")
    return found


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Broken as error:
        raise Broken(f"its metadata {path.name} {error}") from error
