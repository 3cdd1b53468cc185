"""A shard's result file: a row for each of its rows, and a footer that says what they were made from."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from decap.cli import InputError, atomic
from decap.commands.show import placed_doubts
from decap.pipeline import parquet
from decap.pipeline.rows import Done
from decap.pipeline.shards import Verdict
from decap.pipeline.summary import Summary
from decap.result import CHANGED, FAILED, UNJUDGED

_FOOTER = b"decap"
_GROUP = 1024  # rows that are held before they are written


def write(path: Path, done: Iterable[Done], key_type: Any, made_from: dict[str, Any], like: Path) -> None:
    """Whole or not at all. The footer gets `made_from`, the summary's `counts`, and the `first_problem` of a row."""
    text = pa.string()
    schema = pa.schema(
        dict(row=pa.int64(), key=key_type, original=text, caption=text, status=text)
        | dict(suspicion=pa.float64(), doubts=text, problem=text)
    )
    summary, problems = Summary(), list[str]()

    def cells(number: int, each: Done) -> dict[str, Any]:
        result = each.result
        original = result.caption if result.status == FAILED else each.row.given
        summary.add(original, result, each.unknown)
        if result.problem and not problems:
            problems.append(f"row {number}: {result.problem}")
        doubts = json.dumps(placed_doubts(result, original))
        values = number, each.row.key, original, result.caption, result.status, result.suspicion, doubts, result.problem
        return dict(zip(schema.names, map(_storable, values), strict=True))

    rows = (cells(number, each) for number, each in enumerate(done, 1))
    with atomic(path, like) as part, pq.ParquetWriter(part, schema) as writer:
        while group := list(islice(rows, _GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))
        footer = made_from | dict(counts=summary.counts(), first_problem="".join(problems))
        writer.add_key_value_metadata({_FOOTER: json.dumps(footer)})


def _storable(value: Any) -> Any:
    """UTF-8 has no place for half a character."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def footer(path: Path) -> dict[str, Any]:
    """Empty where there is no result file, or only a damaged one."""
    try:
        metadata = pq.read_metadata(path).metadata or {}
    except (OSError, pa.ArrowException):
        return {}
    if _FOOTER not in metadata:
        raise InputError(f"{path}: is not a result file, and would be overwritten. Name another --output-dir")
    return json.loads(metadata[_FOOTER])


def read(path: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    for batch in parquet.batches(path, columns, _GROUP):
        yield from batch.to_pylist()


def is_judged(row: dict[str, Any]) -> bool:
    return row["status"] not in (FAILED, UNJUDGED)


def verdicts(path: Path, drop_above: float | None) -> Iterator[Verdict]:
    for row in read(path, ["key", "original", "caption", "status", "suspicion"]):
        caption = row["caption"] if row["status"] == CHANGED else None
        dropped = drop_above is not None and is_judged(row) and (row["suspicion"] or 0) > drop_above
        yield Verdict(row["key"], row["original"], caption, dropped)
