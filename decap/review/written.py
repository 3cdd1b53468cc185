"""Which captions of a data set a write-back put there. A review takes back only those.

Their looks can't tell, since the user may have typed the very fix that was suggested. So each write-back leaves a note
in the user's cache folder. Without the note, every caption counts as the user's.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from decap.files import guards
from decap.files.records import Record
from decap.review.identity import data_set_of, fingerprint


def ours(source: Path, rows: list[Record]) -> set[int]:
    """The indexes of the rows that hold a caption of our writing."""
    for name in _note_names(source):
        with suppress(OSError, ValueError):
            marks = set((guards.NOTES / name).read_text().split())
            return {index for index, row in enumerate(rows) if _mark(row) in marks}
    return set()


@contextmanager
def noting(source: Path, target: Path, rows: list[Record], changes: dict[int, str]) -> Iterator[None]:
    """Around the writing of `source` as `target`, with new captions for the rows of these indexes."""
    captions = {index: rows[index].given for index in ours(source, rows)} | changes
    yield
    marks = [_mark(replace(rows[index], given=caption)) for index, caption in captions.items()]
    with suppress(OSError):
        guards.NOTES.parent.mkdir(0o700, parents=True, exist_ok=True)
        guards.NOTES.mkdir(0o700, exist_ok=True)
        for name in _note_names(target):
            (guards.NOTES / name).write_text("\n".join(marks))


def _note_names(path: Path) -> list[str]:
    """One goes with the file when it is moved, as a copy may be over its source. The other outlasts an edit."""
    found = path.stat()
    return [f"captions-{found.st_ino}-{found.st_mtime_ns}", f"captions-{data_set_of(path)}"]


def _mark(row: Record) -> str:
    return hashlib.sha256(json.dumps([row.image_id, row.column, fingerprint(row.given)]).encode()).hexdigest()[:16]
