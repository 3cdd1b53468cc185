"""Results for programs and spreadsheets: a line of --json, and the two kinds of --output file."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from decap import show
from decap.files.records import Record
from decap.files.sheets import guard
from decap.result import CHANGED, FAILED, Result

_COLUMNS = "image", "original", "caption", "status", "suspicion", "doubts", "unjudged", "proposal", "problem"


def as_json(path: Path, result: Result) -> str:
    line: dict[str, Any] = {"image": str(path)} | vars(result)
    line["edits"] = []
    for edits in result.edits:
        line["edits"].append([_without_none(edit._asdict()) for edit in edits])
    line["doubts"] = [asdict(doubt) for doubt in result.doubts]
    return json.dumps(line)


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def inert(cell: object) -> str:
    """A cell that no spreadsheet will run as a formula."""
    return guard("" if cell is None else str(cell))


@contextmanager
def results_file(path: Path | None) -> Iterator[Callable[..., None]]:
    """Yields add(row, result, problem=""). The file is valid after each call, so a stopped run keeps what it had."""
    if path is None:
        yield lambda row, result, problem="": None
    elif path.suffix.lower() == ".csv":
        with path.open("w", buffering=1, encoding="utf-8-sig", errors="replace", newline="") as text:
            sheet = csv.DictWriter(text, _COLUMNS)
            sheet.writeheader()
            yield partial(_add_to_sheet, sheet)
    else:
        with path.open("wb", buffering=0) as file:
            file.write(b"[\n]")
            yield partial(_add_to_array, file)


def _add_to_sheet(sheet: csv.DictWriter, row: Record, result: Result | None, problem: str = "") -> None:
    cells: dict[str, object] = dict(image=row.image_id, original=row.given)
    if result is None:
        cells.update(caption=row.given, status=FAILED, problem=problem)
    else:
        cells.update(
            caption=result.caption,
            status=result.status if result.caption == row.given else CHANGED,  # a caller's own Result may not say
            suspicion=result.suspicion,
            doubts="; ".join(map(show.describe, result.doubts)),
            unjudged=", ".join(result.unjudged),
            proposal=result.proposal,
        )
    sheet.writerow({column: inert(cell) for column, cell in cells.items()})


def _add_to_array(file: io.FileIO, row: Record, result: Result | None, problem: str = "") -> None:
    if result is None:
        return
    image_id = row.image_id if row.id is None else row.id
    entry = _without_none(dict(image_id=image_id, caption=result.caption, sample_id=row.sample_id))
    position = file.seek(-len("\n]"), io.SEEK_END)
    comma = "," if position > len("[") else ""
    file.write(f"{comma}\n{json.dumps(entry)}\n]".encode())
