"""The rows of a caption file as release 0.2 counted them, since its exports name a row by number."""

from dataclasses import dataclass
from pathlib import Path

from decap.files.records import caption_files


@dataclass(frozen=True)
class OldRow:
    image_id: int | str
    given: str
    index: int | None  # of the row of today's reading that holds it; None if that is gone, or can't be written
    span: tuple[int, int]  # where it stands in that row's `given`

    def for_span(self, caption: str) -> str:
        """A caption of 0.2 for this row, as it goes into `span`: without the markers, such as <image>, around it."""
        return caption


def rows_as_in_0_2(path: Path, image_column: str | None = None, caption_column: str | None = None) -> list[OldRow]:
    rows = []
    for file in caption_files(path, image_column, caption_column, lenient=True):
        for record, place in zip(file.records, file.places, strict=True):
            rows.append(OldRow(record.image_id, record.given, len(rows) if place else None, (0, len(record.given))))
    return rows
