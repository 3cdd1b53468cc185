"""The command line of `python sample.py`: read the rows, check everything, get the results, write them out."""

import math
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

import sample
from data import words
from decap import cli
from decap.cli import InputError, printable, some, warn
from decap.commands import flags, terminal
from decap.english import prefix
from decap.english.starts import controls
from decap.files import guards, records
from decap.files.headers import Reading
from decap.files.photo_ids import SIDECARS, has_other_suffix, photos_in
from decap.files.records import Record
from decap.images import cache
from decap.pipeline.summary import Summary
from decap.result import FAILED
from decap.review import fates, outputs, reviewing, show, write_back, written
from decap.review.fates import Fate
from decap.rows import BATCH, OPTIONS, Job, Outcome, Runner

Outcomes = Generator[Outcome, None, None]


def main(args: Namespace) -> None:
    rows = _rows(args)
    paths = {} if args.reviewed else _photos(args, rows)
    holds = [*(records.files_read(args.input) if args.input else []), *paths.values()]
    if args.reviewed:
        holds.append(args.reviewed)
    _check_outputs(args, holds)

    outcomes = reviewing.from_decisions(args, rows) if args.reviewed else _from_model(args, rows, paths)
    summary = Summary()
    try:
        with closing(outcomes):  # which ends the progress bar before any last line
            _deliver(args, rows, paths, outcomes, summary, holds)
    except KeyboardInterrupt:
        warn(f"stopped after {summary.statuses.total()} of {len(rows)} rows: {summary.tally()}")
        raise
    if not _one_photo(args):
        for line in summary.lines():
            warn(line)
    if summary.statuses[FAILED] and not args.reviewed:
        raise SystemExit(1)


def _one_photo(args: Namespace) -> bool:
    return bool(args.image) and len(args.image) == 1 and not args.image[0].is_dir()


def _rows(args: Namespace) -> list[Record]:
    if args.input:
        return records.read(args.input, args.image_column, args.caption_column, lenient=True)
    photos: list[Path] = []
    for path in args.image:
        photos += photos_in(path) if path.is_dir() else [path]
    return [Record(str(photo), given=args.caption, control=tuple(args.control)) for photo in photos]


def _photos(args: Namespace, rows: list[Record]) -> dict[Any, Path]:
    """The photo of each image_id. Some may be missing, but not all."""
    if args.image:
        paths: dict[Any, Path] = {row.image_id: Path(str(row.image_id)) for row in rows}
        if not any(path.exists() for path in paths.values()):
            raise InputError(f"{some(args.image)}: {'no such photo' if paths else 'no photos here'}")
        return paths
    folder = args.images or (args.input if args.input.is_dir() else args.input.parent)
    paths = records.find_photos(rows, folder)
    if not paths:
        raise InputError(f"{args.input}: none of its photos is in {folder}. Name their folder with --images")
    return paths


def _check_outputs(args: Namespace, holds: list[Path]) -> None:
    reports = [path for path in (args.output, args.html) if path]
    models = [cli.BUNDLED, cli.FLICKR8K, args.checkpoint, args.backbone_weights]
    inputs = holds + [Path(path) for path in models if path]
    guards.check_outputs(reports, inputs, streamed=[args.output])
    if args.write_back:
        if not guards.same(args.write_back, args.input):  # in place, each file is first kept as NAME.bak
            guards.check_apart([args.write_back], inputs)
        write_back.check(args.input, args.write_back, args.drop_above is not None)
        for path in reports:
            _check_not_a_caption_file(path, [args.input, args.write_back])
        guards.check_apart([*reports, args.write_back])

    if args.output and args.output.suffix.lower() in (".jsonl", ".tsv", ".txt"):
        warn(f"{args.output}: --output writes one JSON array. To get the input's own layout, use --write-back")


def _check_not_a_caption_file(path: Path, data_sets: list[Path]) -> None:
    """Writing a folder back also reads and writes caption files that may not exist yet."""
    real = Path(os.path.realpath(path))
    if real.suffix.lower() not in SIDECARS and real.stem.lower() != "metadata":
        return
    for data_set in data_sets:
        if any(guards.same(folder, data_set) for folder in real.parents):
            raise InputError(f"{path}: would be taken for captions of {data_set}. Put it outside that folder")


def _from_model(args: Namespace, rows: list[Record], paths: dict[Any, Path]) -> Outcomes:
    if args.image:  # every row has the same caption and control words
        _, rest = prefix.split(args.caption, args.prefix)
        controls(replace(rows[0], given=rest))
    cache_dir = args.cache_dir
    if args.input and not cache_dir:
        cache_dir = cache.default_dir()
    if cache_dir:
        cache.make_folder(cache_dir)

    captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
    if args.compile:
        captioner.compile()
    options = {name: getattr(args, name) for name in OPTIONS if name != "seed"}
    options |= flags.decoding(args) | dict(rules=bool(args.input))
    options["check_written"] = not args.image or bool(args.caption)
    seeds = range(args.seed, args.seed + args.samples)
    runners = [Runner(captioner, seed=seed, cache_dir=cache_dir, **options) for seed in seeds]
    given = [row.given for row in rows if not cli.is_missing(row.given)]
    runners[0].warn_if_slow(len(given), sum(len(caption.split()) for caption in given))
    _warn_of_unknown_words(args, rows, runners[0])
    return _outcomes(args, rows, paths, runners)


def _warn_of_unknown_words(args: Namespace, rows: list[Record], runner: Runner) -> None:
    unknown = [word for row in rows for word in runner.unknown(row.given, row.control)]
    if unknown:
        typed = sum(len(words(row.given)) + len(row.control) for row in rows)
        warn(terminal.about_unknown_words(unknown, not args.steps, len(unknown) / typed if args.input else None))


def _outcomes(args: Namespace, rows: list[Record], paths: dict[Any, Path], runners: list[Runner]) -> Outcomes:
    """Each row's, from each runner. A row that can't be done is named with its line, and the others go on."""
    guessed = {name for name, photo in paths.items() if args.write_back and has_other_suffix(name, photo)}
    if len(guessed) == len(paths) > 1:  # the whole set was converted
        guessed.clear()

    def job(row: Record) -> Job:
        photo = paths.get(row.image_id)
        problem = "" if photo else f"{row.image_id}: no such photo"
        if row.image_id in guessed:
            problem = f"{row.image_id}: no such photo. If {photo} is it, name that, and the row can be written back"
        return Job(photo, row.given, row.control, row.image_id, row.problem or problem, row.question)

    finished = [runner.over(map(job, rows)) for runner in runners]
    # The bar moves by whole batches, or its first estimate would take a batch's time for one row's.
    with tqdm(
        rows, unit="row", mininterval=2, miniters=BATCH, maxinterval=math.inf, disable=len(rows) <= BATCH
    ) as counted:
        for number, (row, *samples) in enumerate(zip(counted, *finished, strict=True), 1):
            if samples[0].result.problem:
                where = f"{args.input}: line {row.line}: " if row.line else f"{args.input}: row {number}: "
                is_named = row.problem or not args.input  # a reader's problem has its file and line already
                warn(("" if is_named else where) + samples[0].result.problem)
            for outcome in samples:
                yield replace(outcome, row=row, number=number, photo=paths.get(row.image_id))


def _deliver(
    args: Namespace, rows: list[Record], paths: dict[Any, Path], outcomes: Outcomes, summary: Summary, holds: list[Path]
) -> None:
    """Prints and writes all that was asked for, and adds each row to the summary."""
    entries, doubtful = [], []
    decided: list[tuple[Fate, str]] = []  # each row's fate, and its caption
    first = next(outcomes)  # what can still refuse the whole run does so here, before --output is emptied
    with outputs.results_file(args.output, args.input, holds) as add:
        for outcome in chain([first], outcomes):
            row, result = outcome.row, outcome.result
            summary.add(row.given, result, outcome.unknown)
            add(row, result)
            if result.status != FAILED and outcome.photo:
                _print(args, outcome, outcome.photo)
            fate = fates.fate_of(row.given, result, args.drop_above, args.prefix)
            decided.append((fate, result.caption))
            if fate == Fate.HELD_BACK:
                doubtful.append(row.image_id)
            if args.html:
                entries.append(outcome)

    if args.html:
        with guards.make_way(args.html, args.input):
            reviewing.write_page(args, entries, holds)
    if args.write_back:
        _write_back(args, rows, paths, decided)
    elif doubtful and not _one_photo(args):
        warn(f"written captions with a suspicion above {fates.TRUSTED}, and so probably wrong: {some(doubtful)}")


def _write_back(args: Namespace, rows: list[Record], paths: dict[Any, Path], decided: list[tuple[Fate, str]]) -> None:
    files = records.caption_files(args.input, Reading(args.image_column, args.caption_column, lenient=True))
    if [row for file in files for row in file.records] != rows:  # captions go back by position
        raise InputError(f"{args.input}: changed during the run, so nothing was written back. Run again")
    changes = {number: caption for number, (fate, caption) in enumerate(decided) if fate == Fate.CHANGES}
    dropped = {number for number, (fate, _) in enumerate(decided) if fate == Fate.DROPPED}
    needed = {paths.get(row.image_id) for number, row in enumerate(rows) if number not in dropped}
    without = set(paths.values()) - needed
    with written.noting(args.input, args.write_back, rows, changes):
        write_back.write_back(
            args.input, args.write_back, changes, args.image_column, args.caption_column, dropped, without
        )

    warn(f"wrote {args.write_back}, with {len(changes)} new {'caption' if len(changes) == 1 else 'captions'}")
    for line in fates.about(Counter(fate for fate, _ in decided), args.drop_above):
        warn(line)


def _print(args: Namespace, outcome: Outcome, photo: Path) -> None:
    alone, result = _one_photo(args), outcome.result
    if alone:
        terminal.warn_of_status(result, outcome.row.given, args.prefix)

    if args.json:
        text = outputs.as_json(photo, result, outcome.number, outcome.row)
    elif (args.output or args.write_back) and not args.trace:
        return
    else:
        text = printable(result.caption, "\n") if alone else f"{printable(photo)}\t{printable(result.caption)}"
        if args.trace:
            text = f"{show.trace(result)}\n{text}"

    if sys.stdout.isatty():
        tqdm.write(text)  # above the progress bar
    else:
        print(text, flush=True)
