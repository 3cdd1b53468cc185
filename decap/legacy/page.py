"""The first release's review page, as names that programs may still use. No reader needs this file."""

from dataclasses import replace
from pathlib import Path

from decap.files.records import Record
from decap.result import CHANGED, Result
from decap.review import page

STYLE = Path(page.__file__).with_suffix(".css").read_text("utf-8")


def write_page(path: Path, done: list[tuple[Record, Path, Result]]) -> None:
    """One self-contained page, the most suspect captions first."""
    entries = []
    for number, (row, photo, result) in enumerate(done, 1):
        if result.caption != row.given:  # a caller's own Result may not say
            result = replace(result, status=CHANGED)
        entries.append(page.Entry(number, str(row.image_id), row.given, photo, result))
    page.write(path, entries, "")
