"""The run over a caption file's rows. A row that can't be done is named with its line, and the others go on."""

from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from decap.cli import warn
from decap.commands.terminal import about_unknown_words
from decap.files.records import Record
from decap.result import FAILED, Result
from decap.rows import BATCH, Row, Runner


@dataclass
class Outcome:
    number: int  # counts the rows from 1
    row: Record
    photo: Path | None
    result: Result | None = None  # None where the row failed
    problem: str = ""  # why it failed
    prefix: str = ""  # the fixed prefix that the result's caption starts with
    unknown: list[str] = field(default_factory=list)  # its words that the model doesn't know

    @property
    def status(self) -> str:
        return self.result.status if self.result else FAILED


Outcomes = Generator[Outcome, None, None]


@dataclass
class Run:
    runner: Runner
    paths: dict[Any, Path]  # the photo of each image_id
    source: Path | None = None  # the caption file, for messages about its rows

    def over(self, rows: list[Record], progress: bool = False) -> Outcomes:
        """An outcome for each row, in order."""
        finished = self.runner.over(map(self._row, rows))
        with tqdm(total=len(rows), unit="row", mininterval=2, disable=not progress or len(rows) <= BATCH) as bar:
            for number, (row, done) in enumerate(zip(rows, finished, strict=True), 1):
                photo = self.paths.get(row.image_id)
                if done.result.problem:
                    warn(self._where(number, row) + done.result.problem)
                    yield Outcome(number, row, photo, problem=done.result.problem)
                else:
                    yield Outcome(number, row, photo, done.result, "", done.prefix, done.unknown)
                bar.update()

    def warn_of_unknown_words(self, rows: list[Record]) -> None:
        runner = self.runner
        total, unknown = 0, []
        for row in rows:
            typed = runner.typed_words(row.given, row.control)
            total += len(typed)
            unknown += runner.unknown(typed)
        if unknown:
            careful = not runner.options.get("steps")
            warn(about_unknown_words(unknown, careful, len(unknown) / total if self.source else None))

    def _row(self, row: Record) -> Row:
        photo = self.paths.get(row.image_id)
        problem = row.problem or ("" if photo else f"{row.image_id}: no such photo")
        return Row(photo, row.given, row.control, row.image_id, problem, row.question)

    def _where(self, number: int, row: Record) -> str:
        if row.problem or not self.source:  # a reader's problem has its file and line already
            return ""
        return f"{self.source}: line {row.line}: " if row.line else f"{self.source}: row {number}: "
