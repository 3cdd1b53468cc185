"""A shard's result file: a row for each of its rows, and a footer that says what they were made from."""

import json
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from decap.english.text import words
from decap.pipeline import parquet
from decap.pipeline.shards import NOT_DOWNLOADED, Broken
from decap.result import CHANGED, FAILED, UNJUDGED, Doubt, Result
from decap.review.show import placed_doubts
from decap.rows import Job
from noise import Edit

FORMAT = 2  # Release 0.3 wrote 1, whose columns end at `problem`
_FOOTER = b"decap"
_GROUP = 1024  # rows that are held before they are written
_TEXT, _NUMBER = pa.string(), pa.float64()
_COLUMNS = dict(row=pa.int64(), key=_TEXT, original=_TEXT, caption=_TEXT, status=_TEXT, suspicion=_NUMBER)
_COLUMNS |= dict(doubts=_TEXT, problem=_TEXT, proposal=_TEXT, remaining=_NUMBER, trace=_TEXT, photo_sha256=_TEXT)
_COLUMNS |= dict(confidence=_NUMBER, writer=_TEXT)
_FIELDS = "caption", "status", "suspicion", "problem", "proposal", "remaining", "confidence", "writer"  # of a Result

Cells = dict[str, Any]  # a row of a result file


def cells_of(number: int, row: Job, result: Result, photo_sha256: str | None) -> Cells:
    original = _original(row)
    trace = dict(start=result.start, edits=result.edits, offered=result.offered, unjudged=result.unjudged)
    cells = dict(row=number, key=row.key, original=original, photo_sha256=photo_sha256)
    cells |= {name: getattr(result, name) for name in _FIELDS}
    cells |= dict(doubts=json.dumps(placed_doubts(result, original)), trace=json.dumps(trace))
    if row.problem:
        cells["status"] = _status_with(row.problem)
    return {name: _storable(cell) for name, cell in cells.items()}


def is_about(cells: Cells, row: Job) -> bool:
    """Whether a result is that of this row: by its key and caption, and not by its place alone."""
    if row.problem and cells["status"] != _status_with(row.problem):
        return False
    return repr(cells["key"]) == repr(_storable(row.key)) and cells["original"] == _storable(_original(row))


def _status_with(problem: str) -> str:
    return UNJUDGED if problem.startswith(NOT_DOWNLOADED) else FAILED


def _original(row: Job) -> str:
    return row.given if isinstance(row.given, str) else ""


def _storable(value: Any) -> Any:
    """UTF-8 has no place for half a character."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def result_of(cells: Cells) -> Result:
    doubts = []
    for doubt in json.loads(cells["doubts"]):
        doubts.append(Doubt(doubt["at"], doubt["word"], doubt["suspicion"], doubt["alternatives"]))
    result = Result([], [], doubts=doubts, **{name: cells[name] for name in _FIELDS})
    if cells["trace"]:
        trace = json.loads(cells["trace"])
        result.start, result.unjudged = trace["start"], trace["unjudged"]
        result.edits = [[Edit(*edit) for edit in edits] for edits in trace["edits"]]
        result.offered = [[Edit(*edit) for edit in edits] for edits in trace["offered"]]
    elif result.status != FAILED:
        result.start = words(cells["original"])
    return result


# The file


def write(path: Path, rows: Iterable[Cells], key_type: Any, footer: dict[str, Any]) -> None:
    """`footer` is read after the last row."""
    schema = pa.schema(_COLUMNS | dict(key=key_type))
    waiting = iter(rows)
    with pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
        while group := list(islice(waiting, _GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))
        writer.add_key_value_metadata({_FOOTER: json.dumps(footer)})


def read(path: Path) -> Iterator[Cells]:
    for cells in parquet.cells(path):
        whole = dict.fromkeys(_COLUMNS) | cells  # an earlier release wrote fewer
        yield whole if "trace" in cells else _from_format_1(whole)


def _from_format_1(cells: Cells) -> Cells:
    """It has no suspicion for a mended caption. That is put together from the doubts on the words that stayed."""
    if cells["status"] == CHANGED and cells["suspicion"] is not None:
        matcher = SequenceMatcher(None, words(cells["original"]), words(cells["caption"]), autojunk=False)
        stayed = {start + i for start, _, size in matcher.get_matching_blocks() for i in range(1, size + 1)}
        all_right = prod(1 - doubt["suspicion"] for doubt in json.loads(cells["doubts"]) if doubt["at"] in stayed)
        cells["remaining"] = min(cells["suspicion"], 1 - all_right)
    return cells


def footer(path: Path) -> dict[str, Any] | None:
    """Empty for a Parquet file that is no result file. None where there is no file, or no footer can be read."""
    try:
        return json.loads((pq.read_metadata(path).metadata or {}).get(_FOOTER, "{}"))
    except (OSError, ValueError, pa.ArrowException):
        return None


def may_be_misread(path: Path) -> bool:
    """Up to release 0.4, a tar's .txt was one row even with several captions, and more samples counted as blank."""
    is_old = "writer" not in parquet.schema_of(path).names
    return is_old and any(len(cells["original"].splitlines()) != 1 for cells in parquet.cells(path, ["original"]))


def is_intact(path: Path) -> bool:
    """Whether every page can be read, and has its checksum."""
    try:
        return sum(map(len, parquet.batches(path, size=_GROUP))) == pq.read_metadata(path).num_rows
    except Broken:
        return False
