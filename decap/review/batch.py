"""The run over many rows, a batch at a time. A row that can't be done is named, and the others go on."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from decap.cli import CAUTION, InputError, chunks, some, warn
from decap.files.records import Record
from decap.images.cache import Features
from decap.result import FAILED, UNJUDGED, Result
from decap.review import prefix
from decap.text import words

if TYPE_CHECKING:
    from sample import Captioner

_BATCH = 32  # rows: the most that a stopped run loses, and the step of its progress bar


@dataclass
class Outcome:
    number: int  # counts the rows from 1
    row: Record
    photo: Path | None
    result: Result | None = None  # None where the row failed
    problem: str = ""  # why it failed
    prefix: str = ""  # the fixed prefix that the result's caption starts with

    @property
    def status(self) -> str:
        return self.result.status if self.result else FAILED


Outcomes = Generator[Outcome, None, None]


@dataclass
class Run:
    captioner: "Captioner"
    paths: dict[Any, Path]  # the photo of each image_id
    steps: int | None = None
    caution: float = CAUTION
    seed: int = 0
    prefix: str = ""
    skip_existing: bool = False
    cache_dir: Path | None = None
    source: Path | None = None  # the caption file, for messages about its rows

    def __post_init__(self) -> None:
        self._cache = Features(self.captioner.backbone, self.cache_dir) if self.cache_dir else None

    def over(self, rows: list[Record], progress: bool = False) -> Outcomes:
        """An outcome for each row, in order."""
        hidden = not progress or len(rows) <= _BATCH
        with tqdm(total=len(rows), unit="row", mininterval=2, disable=hidden) as bar:
            for batch in chunks(list(enumerate(rows, 1)), _BATCH):
                outcomes = [self._checked(number, row) for number, row in batch]
                self._caption([outcome for outcome in outcomes if not outcome.problem and not outcome.result])
                yield from outcomes
                bar.update(len(batch))

    def warn_of_unknown_words(self, rows: list[Record]) -> None:
        known = self.captioner.model.vocabulary.ids
        total, unknown = 0, []
        for row in rows:
            if self._skips(row):
                continue
            typed = words(self._without_prefix(row).given)
            for control in row.control:
                typed += words(control.rpartition(":")[2])
            total += len(typed)
            unknown += [word for word in typed if word not in known]
        if not unknown:
            return
        message = f"the model doesn't know: {some(list(dict.fromkeys(unknown)), 20)}"
        if self.source:
            message += f" ({len(unknown) / total:.1%} of the words)"
        if not self.steps:
            message += ". A careful edit may doubt such a word, but never changes it"
        warn(message)

    def _skips(self, row: Record) -> bool:
        return self.skip_existing and bool(words(row.given))

    def _without_prefix(self, row: Record) -> Record:
        _, rest = prefix.split(row.given, self.prefix)
        return replace(row, given=rest)

    def _checked(self, number: int, row: Record) -> Outcome:
        """Settles a row that fails or is skipped. Any other comes back with neither a result nor a problem."""
        import sample  # brings torch, which --reviewed does without

        outcome = Outcome(number, row, self.paths.get(row.image_id))
        if row.problem:
            outcome.problem = row.problem
            warn(row.problem)  # which has its file and line already
        elif outcome.photo is None:
            self._fail(outcome, f"{row.image_id}: no such photo")
        elif self._skips(row):
            outcome.result = Result(words(row.given), [], row.given, status=UNJUDGED)
            outcome.prefix, _ = prefix.split(row.given, self.prefix)
        else:
            try:
                sample.controls(self._without_prefix(row))
            except InputError as error:
                self._fail(outcome, str(error))
        return outcome

    def _caption(self, outcomes: list[Outcome]) -> None:
        """Gives each a result, or a problem if its photo doesn't open."""
        found, problems = self._features([self.paths[outcome.row.image_id] for outcome in outcomes])
        ready, tokens = [], {}
        for outcome in outcomes:
            photo = self.paths[outcome.row.image_id]
            if photo in found:
                ready.append(outcome)
                tokens[outcome.row.image_id] = found[photo]
            else:
                self._fail(outcome, problems[photo])
        if not ready:
            return

        rows = [self._without_prefix(outcome.row) for outcome in ready]
        options: dict[str, Any] = dict(steps=self.steps, caution=self.caution, seed=self.seed, cache_dir=self.cache_dir)
        for outcome, result in zip(ready, self.captioner.run(rows, tokens, **options), strict=True):
            outcome.result, outcome.prefix = prefix.restore(result, outcome.row.given, self.prefix)

    def _features(self, photos: list[Path]) -> tuple[dict[Path, Any], dict[Path, str]]:
        """The tokens of each photo that opens, and the cause for each that doesn't."""
        photos = list(dict.fromkeys(photos))
        if self._cache:
            return self._cache.of(photos), self._cache.problems
        problems: dict[Path, str] = {}
        embedded = self.captioner.backbone.features(photos, problems)
        return {photo: tokens.numpy() for photo, tokens in embedded}, problems

    def _fail(self, outcome: Outcome, problem: str) -> None:
        outcome.problem = problem
        if self.source:
            where = f"line {outcome.row.line}" if outcome.row.line else f"row {outcome.number}"
            problem = f"{self.source}: {where}: {problem}"
        warn(problem)


def stream(
    captioner: "Captioner", rows: list[Record], paths: dict[Any, Path], *options: Any
) -> Iterator[Result | None]:
    """Each row's result, or None where it failed. The options are steps, caution and seed."""
    for outcome in Run(captioner, paths, *options).over(rows):
        yield outcome.result
