"""A caption file's rows as plain dictionaries, as release 0.1 gave them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from decap.files.headers import Row, meaning
from decap.files.json_layouts import Document
from decap.files.records import CaptionFile, Record, _RowReader
from decap.files.sheets import Sheet


def json_rows(text: str) -> list[dict]:
    """A dictionary for each row of a JSON layout, or for each caption where the layout nests them."""
    rows = []
    for row in Document(text).rows():
        if row.problem:
            raise ValueError(row.problem)
        if row.texts or "sentences" in row.cells:
            records = to_records(row.cells | ({"caption": [text for _, text in row.texts]} if row.texts else {}))
            rows += [dict(file=r.image_id, split=row.cells.get("split"), caption=r.caption) for r in records]
        else:
            rows.append(row.cells)
    return rows


def table_rows(text: str) -> Iterator[dict]:
    """A dictionary for each row of a sheet."""
    for row in Sheet(text).rows():
        if row.problem:
            raise ValueError(f"line {row.line}: {row.problem}")
        yield row.cells


def to_records(row: dict[str, Any]) -> Iterator[Record]:
    file = CaptionFile(Path())
    _RowReader(file).add(Row(row, None, ()), meaning(tuple(row)))
    if file.records[0].problem:
        raise ValueError(f"a row names no photo: {str(row)[:100]}")
    yield from file.records
