"""All that is done for one shard: its results, unless they are there already, and its copy. Ray runs several."""

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from decap import cli
from decap.cli import DECODING
from decap.files import guards
from decap.images import cache
from decap.pipeline import counts, parquet_copies, results, tar_copies
from decap.pipeline.checker import absolute
from decap.pipeline.copies import Copy, Verdict, Verdicts
from decap.pipeline.parquet import Parquet
from decap.pipeline.results import Cells
from decap.pipeline.shards import Broken, Columns, Shard, one_line, reading
from decap.pipeline.summary import Summary
from decap.pipeline.tars import Tar
from decap.result import FAILED
from decap.review.fates import Fate, fate_of
from decap.rows import BATCH, OPTIONS, Job, Runner

Reader = Tar | Parquet
_CHANGED = "changed while it was being read"


@dataclass
class Report:
    shard: Shard
    broken: str = ""  # the cause
    skipped: bool = False  # its results were there already
    footer: dict[str, Any] = field(default_factory=dict)  # of its result file
    fates: Counter[Fate] = field(default_factory=Counter)  # of its rows, in the copy
    gone: int = 0  # the samples that the copy lacks. One may have several rows


class Worker:
    """It loads the model at the first shard that needs it, so it is cheap to copy to another process until then."""

    def __init__(self, args: Namespace) -> None:
        self.load = absolute(args.checkpoint), args.device, absolute(args.backbone_weights)
        self.compile = args.compile
        self.cache_dir = absolute(args.cache_dir)
        self.output_dir = args.output_dir.absolute()
        self.write_back = absolute(args.write_back)
        self.drop_above = args.drop_above
        self.ahead = 0  # the shards that this process has still to do, until it has said how long they may take
        self.pause = 60 if args.ray else 2  # seconds between reports of progress. Ray shows every worker's
        self.columns = Columns(args.image_column, args.caption_column, absolute(args.images))
        self.options = {name: getattr(args, name) for name in OPTIONS}
        # All that a shard's results depend on, other than its rows.
        model = guards.file_sha256(Path(args.checkpoint or cli.BUNDLED))
        self.settings = self.options | dict(model=model)
        self.settings |= {name: value and str(value) for name, value in vars(self.columns).items()}

    def __call__(self, shard: Shard) -> Report:
        """A broken shard is reported. What would stop every shard, such as a full disk, is raised."""
        file = shard.results_in(self.output_dir)
        report = Report(shard)
        try:
            stamps = _stamps(shard)
            report.skipped = self._check(shard, file, stamps)
            guards.remember(file, shard.path.parent)
            if self.write_back:
                self._write_back(report, self.write_back, stamps)
        except Broken as error:
            return Report(shard, broken=str(error))
        except pa.ArrowException as error:  # a type that it can read, and not write
            return Report(shard, broken=f"holds something that pyarrow can't write ({one_line(error)})")
        report.footer = results.footer(file) or {}
        return report

    def reader(self, shard: Shard) -> Reader:
        return Tar(shard, self.columns) if shard.is_tar else Parquet(shard, self.columns)

    @cached_property
    def runner(self) -> Runner:
        import sample  # brings torch

        captioner = sample.load(*self.load)
        if self.compile:
            captioner.compile()
        return Runner(captioner, cache_dir=self.cache_dir, **self.options)

    # Results

    def _check(self, shard: Shard, file: Path, stamps: list[bytes]) -> bool:
        """Makes the shard's results, and says whether they were all there already."""
        old = results.footer(file) or {}
        with reading("a shard"):
            fingerprint = cache.fingerprint(shard.path, old.get("shard"))
            metadata = shard.metadata and guards.file_sha256(shard.metadata)

        outdated = None  # every row
        is_same = old and old["shard"]["sha256"] == fingerprint["sha256"] and self._agrees(old["settings"])
        if is_same and results.is_intact(file):
            guards.make_private(shard.files, file)
            is_settled = old.get("has_paths") is False and old["metadata"] == metadata  # no other file changed a row
            if is_settled and not (shard.is_tar and results.may_be_misread(file)):
                return True
            outdated = _outdated(self.reader(shard), file)
            if outdated == set():
                return True

        reader = self.reader(shard)
        footer: dict[str, Any] = dict(settings=self.settings | dict(format=results.FORMAT), shard=fingerprint)
        footer |= dict(metadata=metadata, folder=os.path.realpath(shard.path.parent))
        guards.make_folder(file.parent, shard.files)
        with guards.private_file(file, shard.files) as part:
            rows = self._with_progress(self._results(reader, file, outdated, part), reader)
            results.write(part, self._counted(rows, footer), reader.key_type, footer)
            if _stamps(shard) != stamps:
                raise Broken(_CHANGED)
        return False

    def _agrees(self, earlier: dict[str, Any]) -> bool:
        """An option that an earlier release lacked is one that the user hasn't changed."""
        earlier = dict.fromkeys(DECODING) | earlier  # 0.3 decoded as the checkpoint says
        if "quick" not in earlier and self.runner.captioner.reads(**self.options):  # and it had no reader
            return False
        is_known = earlier["format"] <= results.FORMAT
        return is_known and all(earlier.get(name, value) == value for name, value in self.settings.items())

    def _results(self, reader: Reader, file: Path, outdated: set[int] | None, part: Path) -> Iterator[Cells]:
        """For each row. Only the `outdated` are checked, if those are given. They go into `part`, and then `file`."""
        hashes: dict[int, str | None] = {}

        def wanted() -> Iterator[Job]:
            for number, row in enumerate(reader.rows(), 1):
                if isinstance(row.photo, Path) and os.path.isfile(row.photo):
                    guards.make_private([row.photo], part, file)
                if outdated is None or number in outdated:
                    hashes[number] = _photo_sha256(row)  # first, so that a change during the check is seen next time
                    yield row

        if self.ahead and outdated is None:  # the other shards are taken to be like this one, and captions to be short
            self.runner.warn_if_slow(self.ahead * len(reader), self.ahead * len(reader) * 12)
            self.ahead = 0
        checked = self.runner.over(wanted())
        earlier = results.read(file) if outdated else repeat({}, len(reader))
        for number, cells in enumerate(earlier, 1):
            if outdated is None or number in outdated:
                done = next(checked, None)
                if done is None:
                    raise Broken(_CHANGED)
                cells = results.cells_of(number, done.row, done.result, hashes.pop(number))
            yield cells

    def _counted(self, rows: Iterable[Cells], footer: dict[str, Any]) -> Iterator[Cells]:
        """Passes the rows on, and then puts into the footer what the summary needs of them."""
        summary = Summary()
        footer |= dict(first_problem="", not_downloaded=0, has_paths=False)
        for cells in rows:
            is_read = not cells["problem"]
            unknown = self.runner.unknown(cells["original"]) if is_read else []
            summary.add(cells["original"], results.result_of(cells), unknown)
            if cells["status"] == FAILED:
                footer["first_problem"] = footer["first_problem"] or f"row {cells['row']}: {cells['problem']:.500}"
            elif cells["problem"]:
                footer["not_downloaded"] += 1
            footer["has_paths"] |= cells["photo_sha256"] is not None
            yield cells
        footer["counts"] = summary.counts()

    def _with_progress(self, rows: Iterator[Cells], reader: Reader) -> Iterable[Cells]:
        """On a terminal it stands under the shards' bar. A log file has no such place."""
        place = None if sys.stderr.isatty() else 0
        name, total = cli.printable(reader.shard.name), len(reader)
        return tqdm(
            rows, name, total, False, unit="row", mininterval=self.pause, position=place, disable=total <= BATCH
        )

    # The copy

    def copies(self, shard: Shard, drop_above: float | None = None) -> tuple[list[Copy], Counter[Fate]]:
        """What the shard's stored results make of its files, and of its rows."""
        reader = self.reader(shard)
        verdicts: Verdicts = {}
        fates: Counter[Fate] = Counter()
        for cells, row in zip_longest(results.read(shard.results_in(self.output_dir)), reader.rows()):
            if not (cells and row and results.is_about(cells, row)):
                raise Broken(f"{_CHANGED}: its rows are not those of its results")
            fate = fate_of(cells["original"], results.result_of(cells), drop_above, self.options["prefix"])
            fates[fate] += 1
            if fate in (Fate.CHANGES, Fate.DROPPED):
                verdicts[cells["row"]] = Verdict(row.given, cells["caption"] if fate == Fate.CHANGES else None)
        if isinstance(reader, Tar):
            return tar_copies.copies(reader, verdicts), fates
        return parquet_copies.copies(reader, verdicts), fates

    def _write_back(self, report: Report, folder: Path, stamps: list[bytes]) -> None:
        """A tar and its metadata take their names only once both have passed their checks."""
        shard = report.shard
        copies, report.fates = self.copies(shard, self.drop_above)
        report.gone = sum(verdict.drops for verdict in copies[0].verdicts.values())
        folder /= shard.name.parent
        guards.make_folder(folder, shard.files)
        with ExitStack() as stack:
            for copy in copies:
                copy.make(stack.enter_context(guards.private_file(folder / copy.source.name, shard.files)))
            if _stamps(shard) != stamps:
                raise Broken(_CHANGED)
        for copy in copies:
            guards.remember(folder / copy.source.name, shard.path.parent)
        if shard.stats:
            counts.write_stats(shard.stats, folder, report.gone)


def _outdated(reader: Reader, file: Path) -> set[int] | None:
    """The rows whose photo or caption, in another file, is not the one that was checked. None for all of them."""
    numbers = set()
    for cells, row in zip_longest(results.read(file), reader.rows()):
        if not (cells and row):
            return None
        if not results.is_about(cells, row) or cells["photo_sha256"] != _photo_sha256(row):
            numbers.add(cells["row"])
    return numbers


def _photo_sha256(row: Job) -> str | None:
    """Of a photo that a row names by its path. It is empty for one that can't be read."""
    if not isinstance(row.photo, Path):
        return None
    try:
        return guards.file_sha256(row.photo) if row.photo.is_file() else ""
    except OSError:
        return ""


def _stamps(shard: Shard) -> list[bytes]:
    with reading("a shard"):
        return [cache.photo_stamp(file) for file in shard.files]
