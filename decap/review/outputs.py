"""Results for programs and spreadsheets: a line of --json, and the two kinds of --output file."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from decap.cli import InputError
from decap.files import guards
from decap.files.records import Record
from decap.files.sheets import guard
from decap.result import FAILED, Result
from decap.review import show

_COLUMNS = "image original caption status suspicion doubts unjudged proposal problem writer confidence id".split()
_END = b"\n]"  # of the JSON array


def as_json(path: Path, result: Result, number: int, row: Record) -> str:
    """The result, with what joins it to the input."""
    line: dict[str, Any] = {"image": str(path)} | vars(result)
    del line["problem"]  # a row that failed has no line
    for name in "edits", "offered":
        line[name] = [[_without_none(edit._asdict()) for edit in edits] for edits in line[name]]
    line |= dict(row=number, id=_id_of(row), original=row.given, doubts=show.placed_doubts(result, row.given))
    return json.dumps(line)


def _id_of(row: Record) -> object:
    return next(name for name in (row.key, row.sample_id, row.id, row.image_id) if name is not None)


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def results_file(
    path: Path | None, source: Path | None = None, holds: Iterable[Path] = ()
) -> Iterator[Callable[..., None]]:
    """Yields add(row, result). The file is valid after each call, so a stopped run keeps what it had."""
    if path is None:
        yield lambda row, result: None
        return
    real = path.resolve() if path.is_symlink() else path  # it is written through the link
    with guards.make_way(real, source), path.open("wb", buffering=0) as file:
        guards.make_private(holds, path)
        if path.suffix.lower() == ".csv":
            _append(file, codecs.BOM_UTF8 + _sheet_line(_COLUMNS))
            yield partial(_add_to_sheet, file)
        else:
            _append(file, b"[" + _END)
            yield partial(_add_to_array, file)


def _append(file: io.FileIO, content: bytes, over: bytes = b"") -> None:
    """Write all of `content`, in place of the file's last bytes `over`; or else leave the file as it was."""
    position = None
    try:
        if over or file.seekable():
            position = file.seek(-len(over), io.SEEK_END)
        while content:  # a disk that is nearly full takes a part, without an error
            content = content[file.write(content) :]
    except OSError as error:
        if position is not None:
            with suppress(OSError):
                file.truncate(position + len(over))
                file.seek(position)
                file.write(over)
        raise InputError(f"{file.name}: not all rows were written ({error.strerror or error})") from error


def _sheet_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode(errors="replace")


def _add_to_sheet(file: io.FileIO, row: Record, result: Result) -> None:
    cells: dict[str, object] = dict(image=row.image_id, original=row.given, id=_id_of(row))
    if result.status == FAILED:
        cells.update(caption=row.given, status=FAILED, problem=result.problem)
    else:
        cells.update(
            caption=result.caption,
            status=result.status,
            suspicion=result.suspicion,
            doubts="; ".join(map(show.describe, result.main_doubts())),
            unjudged=", ".join(result.unjudged),
            proposal=result.proposal,
            writer=result.writer,
            confidence=result.confidence,
        )
    _append(file, _sheet_line(guard(cells.get(column)) for column in _COLUMNS))


def _add_to_array(file: io.FileIO, row: Record, result: Result) -> None:
    if result.status == FAILED:
        return
    image_id = row.image_id if row.id is None else row.id
    entry = _without_none(dict(image_id=image_id, caption=result.caption, sample_id=row.sample_id))
    comma = "," if file.tell() > len(b"[" + _END) else ""
    _append(file, f"{comma}\n{json.dumps(entry)}".encode() + _END, over=_END)
