"""Running the model over many rows, a batch at a time. A row that can't be done fails by itself."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice, repeat
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from decap.cli import DECODING, InputError, is_missing, warn
from decap.english import prefix
from decap.english.starts import MAX_CHARACTERS, controls
from decap.english.text import words
from decap.files.records import Record
from decap.images.cache import Lookup, has_bytes
from decap.images.photos import InMemory, name_of, open_photo, source_of
from decap.result import FAILED, UNJUDGED, Result

BATCH = 32  # rows: the most that a stopped run loses, and the step of its progress bar
_GPU_BATCH = 256
# The options that decide a row's result. Each is a keyword of `many` and `Checker`, and a flag of the same name.
OPTIONS = "steps", "caution", "quick", "seed", "prefix", "skip_existing", *DECODING
SEVERAL = "holds a list, not text. A row takes one caption, so make a row for each caption"

_Photo = Path | InMemory


@dataclass
class Job:
    """A row as it comes in, with its photo."""

    photo: Any  # in any form that photos.source_of takes
    given: Any = ""  # the caption to check. A blank one gets written
    control: tuple[str, ...] = ()
    key: Any = None  # the user's own name for the row
    problem: str = ""  # what is already known to be wrong with it
    question: str = ""  # what a chat's user asked, where `given` is the answer


@dataclass
class Outcome:
    row: Any  # the Job, or the Record of a caption file that it came from
    result: Result  # where the row failed, it has that status and a `problem`
    prefix: str = ""  # the fixed prefix that the result's caption starts with
    unknown: list[str] = field(default_factory=list)  # its words that the model doesn't know
    number: int = 0  # in a caption file: its rows count from 1
    photo: Path | None = None  # and its photo, if that was found


class Runner:
    """The `options` are those of `Captioner.run`. With `skip_existing`, only missing captions are written."""

    def __init__(self, captioner: Any, prefix: str = "", skip_existing: bool = False, **options: Any) -> None:
        self.captioner = captioner
        self.prefix = prefix
        self.skip_existing = skip_existing
        self.options = dict(check_written=True) | options
        self._tokens = cache(partial(Lookup, cache_dir=options.get("cache_dir")))  # for each backbone
        self._size = _GPU_BATCH if str(getattr(captioner.backbone, "device", "")).startswith("cuda") else BATCH

    def over(self, rows: Iterable[Job]) -> Iterator[Outcome]:
        """Each row with its result, in order. Only one batch of them is held at a time."""
        checked = map(self._checked, rows)
        while batch := list(islice(checked, self._size)):
            captioned = self._caption([row for row in batch if isinstance(row, Job)])
            for row in batch:
                yield next(captioned) if isinstance(row, Job) else row

    def unknown(self, given: str, control: Sequence[str] = ()) -> list[str]:
        """The words of a row that can't be weighed."""
        if self._skips(given) or len(given) > MAX_CHARACTERS:
            return []
        _, caption = prefix.split(given, self.prefix)
        return self.captioner.unknown(caption, control, **self.options)

    def warn_if_slow(self, rows: int, words: int) -> None:
        """Before a run that checks so many captions, of so many words in all."""
        hours = self.captioner.hours(rows, words)
        if hours > 1 and self.captioner.reads(**self.options) and not self.skip_existing:
            wait = f"checking {rows:,} captions may take {hours:.1f} hours here"
            warn(f"{wait}. --quick leaves out the reader: it takes a quarter of the time, and finds less")

    def _skips(self, given: str) -> bool:
        return self.skip_existing and not is_missing(given)

    def _for_model(self, row: Job, image_id: int | str) -> Record:
        _, given = prefix.split(row.given, self.prefix)
        return Record(image_id, given=given, control=row.control, question=row.question)

    def _checked(self, row: Job) -> Job | Outcome:
        """Settles a row that fails or is skipped. Any other comes back with its photo as `source_of` gives it."""
        name = name_of(row.photo) if row.key is None else str(row.key)
        if row.problem:
            return failed(row, row.problem)
        if isinstance(row.given, list | tuple | np.ndarray):
            return failed(row, f"{name}: {SEVERAL}")
        if not isinstance(row.given, str):
            return failed(row, f"{name}: its caption is {row.given!r:.40}, not text")
        if self._skips(row.given):
            head, _ = prefix.split(row.given, self.prefix)
            return Outcome(row, Result(words(row.given), [], row.given, status=UNJUDGED), head)
        try:
            controls(self._for_model(row, name))
            return replace(row, photo=_as_it_is_now(source_of(row.photo, name)), given=str(row.given))
        except InputError as error:
            return failed(row, str(error))

    def _backbone_for(self, row: Job) -> Any:
        """A careful edit may take a faster one, unless the cache has this photo's exact tokens."""
        exact = self.captioner.backbone
        fast = getattr(exact, "for_checking", exact)
        is_checked = not self.options.get("steps") and not is_missing(self._for_model(row, 0).given)
        return fast if fast is not exact and is_checked and not self._tokens(exact).holds(row.photo) else exact

    def _caption(self, rows: list[Job]) -> Iterator[Outcome]:
        firsts: dict[object, _Photo] = {}  # so that a photo with five captions is embedded once
        photos = [firsts.setdefault(_identity(row.photo), row.photo) for row in rows]
        backbones = list(map(self._backbone_for, rows))
        tokens: dict[int, Any] = {}
        problems: dict[Any, str] = {}
        for backbone in dict.fromkeys(backbones):
            own = {i: photo for i, photo in enumerate(photos) if backbones[i] is backbone}
            found, failures = self._tokens(backbone).of(list(dict.fromkeys(own.values())))
            tokens |= {i: found[photo] for i, photo in own.items() if photo in found}
            problems |= failures
        asked = [self._for_model(rows[i], i) for i in sorted(tokens)]
        options = self.options | dict(photos=dict(enumerate(photos)))
        results = iter(self.captioner.run(asked, tokens, **options) if asked else [])

        for i, (row, photo) in enumerate(zip(rows, photos, strict=True)):
            if i in tokens:
                result, head = prefix.restore(next(results), row.given, self.prefix)
                yield Outcome(row, result, head, self.unknown(row.given))
            else:
                yield failed(row, problems[photo].replace(str(photo), str(row.photo), 1))


def _as_it_is_now(photo: _Photo) -> _Photo:
    """A generator may give one PIL image again with other pixels, as it does for the frames of a TIFF."""
    return photo if has_bytes(photo) else InMemory(open_photo(photo), str(photo))


def _identity(photo: _Photo) -> object:
    if isinstance(photo, Path):
        return photo
    if isinstance(photo.content, bytes):
        return photo.content
    return photo.content.size, hashlib.sha256(photo.content.tobytes()).digest()


def failed(row: Job | Record, problem: str) -> Outcome:
    caption = str(row.given) if isinstance(row.given, str) else ""
    return Outcome(row, Result([], [], caption, status=FAILED, problem=problem))


def as_given(cell: Any) -> Any:
    """An empty cell is a blank caption, as in a file. Arrow gives None for one, and pandas NaN or NA."""
    is_nan = isinstance(cell, float | np.floating) and math.isnan(cell)
    return "" if cell is None or is_nan or type(cell).__name__ == "NAType" else cell


def many(
    captioner: Any, photos: Iterable, captions: Iterable | None = None, control: Sequence[str] = (), **options: Any
) -> list[Result]:
    """A Result for each photo, in order. Without `captions`, each gets one written. The options are `Runner`'s."""
    for name, column in ("photos", photos), ("captions", [] if captions is None else captions):
        if isinstance(column, str | bytes | PathLike | Mapping) or not isinstance(column, Iterable):
            raise InputError(f"many takes a list of {name}, not one {type(column).__name__}")
    if isinstance(photos, Sized) and isinstance(captions, Sized) and len(photos) != len(captions):
        raise InputError(f"many was given {len(photos)} photos and {len(captions)} captions")
    held = tuple(control.split() if isinstance(control, str) else control)
    pairs = zip(photos, repeat("") if captions is None else captions, strict=captions is not None)
    rows = (Job(photo, as_given(caption), held) for photo, caption in pairs)
    options = dict(check_written=captions is not None) | options  # photos alone are no data set, as with --image
    return [outcome.result for outcome in Runner(captioner, **options).over(rows)]
