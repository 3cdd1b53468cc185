"""The command line for shards: check everything, do each shard here or on Ray, then say what was found.

python sample.py --input shards/ --output-dir results/ --write-back fixed/ --drop-above 0.9 --ray local
"""

import json
import os
from argparse import Namespace
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from decap import cli
from decap.cli import InputError, warn
from decap.commands import flags
from decap.files import guards
from decap.pipeline import cluster, shards
from decap.pipeline.shards import Shard
from decap.pipeline.summary import Summary
from decap.result import FAILED

if TYPE_CHECKING:  # it needs pyarrow, whose absence gets a message first
    from decap.pipeline.worker import Report, Worker

_SUMMARY = "summary.json"


@dataclass
class _Totals:
    summary: Summary = field(default_factory=Summary)
    done: list[Shard] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)  # a shard's name: the cause
    skipped: int = 0
    dropped: int = 0

    def add(self, report: "Report", shown: Path) -> None:
        if report.broken:
            self.broken[report.shard.name.as_posix()] = report.broken
            warn(f"{shown}: {report.broken}")
            return
        self.done.append(report.shard)
        self.summary.merge(report.counts)
        self.skipped += report.skipped
        self.dropped += report.dropped
        if report.first_problem:
            warn(f"{shown}: {report.counts['statuses'][FAILED]} of its rows failed, first {report.first_problem}")


def main(args: Namespace | None = None) -> None:
    args = args or flags.sample_arguments()
    _check_flags(args)
    found = shards.find(args.input, but=args.output_dir)
    _check_installed(args, found)
    _check_outputs(args, found)

    from decap.pipeline import results
    from decap.pipeline.worker import Worker

    for shard in found:
        results.footer(shard.results_in(args.output_dir))  # refuses a file of the user's own
    worker = Worker(args)
    _make_folders(args)
    totals = _Totals()
    folder = args.input if args.input.is_dir() else args.input.parent
    try:
        with closing(_reports(args, worker, found)) as reports:
            for report in tqdm(reports, total=len(found), unit="shard", mininterval=2, disable=len(found) == 1):
                totals.add(report, folder / report.shard.name)
    except KeyboardInterrupt:
        warn(f"stopped after {len(totals.done)} of {len(found)} shards. The same command goes on from there")
        raise
    finally:
        _remove_leftovers(args, found)
    _conclude(args, worker, totals)
    if totals.broken or totals.summary.statuses[FAILED]:
        raise SystemExit(1)


def _reports(args: Namespace, worker: "Worker", found: list[Shard]) -> Generator["Report", None, None]:
    from decap.pipeline.worker import Report

    if not args.ray:
        yield from map(worker, found)
        return
    with cluster.connected(args.ray):
        for shard, report in cluster.spread(worker, found, args.device):
            yield Report(shard, f"its worker died each time ({report})") if isinstance(report, cluster.Lost) else report


def _conclude(args: Namespace, worker: "Worker", totals: _Totals) -> None:
    from decap.pipeline import suspects

    count = len(totals.done) + len(totals.broken)
    facts = dict(shards=count, broken=dict(sorted(totals.broken.items())), dropped=totals.dropped)
    with cli.atomic(args.output_dir / _SUMMARY) as part:
        part.write_text(json.dumps(totals.summary.as_json() | facts, indent=1) + "\n")

    first = f"{count} {'shard' if count == 1 else 'shards'}: {len(totals.done) - totals.skipped} checked, "
    first += f"{totals.skipped} done before, {len(totals.broken)} broken"
    if args.drop_above is not None:
        first += f". {totals.dropped} rows above {args.drop_above} were dropped from {args.write_back}"
    lines = [first, *totals.summary.lines()]
    if args.html:
        suspects.write(args.html, sorted(totals.done, key=lambda shard: shard.name), worker, lines)
    for line in lines:
        warn(line)


# Before any work


def _check_flags(args: Namespace) -> None:
    cli.check_options(args.steps, args.caution)
    if not args.input:
        raise InputError("--output-dir, --ray and --drop-above are for .parquet or .tar shards, given with --input")
    if not args.output_dir:
        raise InputError(f"{args.input}: .parquet and .tar shards need a folder for their results: give --output-dir")
    for name in "json", "trace", "output":
        if getattr(args, name):
            raise InputError(f"--{name} is not for shards: their results go to --output-dir")
    if args.reviewed:
        raise InputError("--reviewed is not for shards: their page is only to look at")
    if args.ray and args.device not in (None, "cpu", "cuda"):
        raise InputError(f"--device {args.device}: with --ray, each worker gets its own. Give cpu or cuda, or neither")
    if args.images and not args.images.is_dir():
        raise InputError(f"{args.images}: there is no such folder")
    if args.checkpoint and not args.checkpoint.is_file():
        raise InputError(f"{args.checkpoint}: there is no such file")
    if args.drop_above is None:
        return
    if not 0 <= args.drop_above <= 1:
        raise InputError("--drop-above must be from 0 to 1")
    if not args.write_back:
        raise InputError("--drop-above needs --write-back, to say where the other rows go")
    if args.steps or args.skip_existing:
        raise InputError("--drop-above goes by a careful edit's suspicion, so leave out --steps and --skip-existing")


def _check_installed(args: Namespace, found: list[Shard]) -> None:
    needed = {"pyarrow": True, "webdataset": any(shard.is_tar for shard in found), "ray": args.ray}
    missing = [name for name, is_needed in needed.items() if is_needed and not find_spec(name)]
    if missing:
        how = f"pip install {' '.join(missing)}" if cli.INSTALLED else 'pip install -e ".[scale]"'
        raise InputError(f"{args.input}: this needs {' and '.join(missing)}, of the extra `scale`. Run: {how}")


def _targets(args: Namespace, found: list[Shard]) -> list[Path]:
    """Every file that the run writes into its two folders."""
    targets = [args.output_dir / _SUMMARY]
    for shard in found:
        targets.append(shard.results_in(args.output_dir))
        if args.write_back:
            targets.append(args.write_back / shard.name)
        if args.write_back and shard.metadata:
            targets.append(args.write_back / shard.name.with_suffix(".parquet"))
    return targets


def _check_outputs(args: Namespace, found: list[Shard]) -> None:
    source = args.input if args.input.is_dir() else args.input.parent
    for flag, folder in ("--output-dir", args.output_dir), ("--write-back", args.write_back):
        if folder and folder.exists() and not folder.is_dir():
            raise InputError(f"{folder}: is a file. For shards, {flag} takes a folder")
        if folder and guards.same(folder, source):
            raise InputError(f"{folder}: holds the shards, which are never changed in place. Name another for {flag}")
    if args.write_back and guards.same(args.write_back, args.output_dir):
        raise InputError(f"{args.write_back}: is named for the results too. Name another for --write-back")
    if args.write_back and args.input.is_dir() and args.input.resolve() in args.write_back.resolve().parents:
        raise InputError(f"{args.write_back}: the copies would be taken for shards of {args.input}. Put it outside")

    inputs = [cli.BUNDLED, cli.FLICKR8K, *(shard.path for shard in found)]
    inputs += filter(None, [args.checkpoint, args.backbone_weights, *(shard.metadata for shard in found)])
    taken = dict.fromkeys(map(os.path.realpath, inputs), "an input")  # a table, as there may be 100,000 of each
    for target in filter(None, [*_targets(args, found), args.html]):
        real = os.path.realpath(target)
        if real in taken:
            raise InputError(f"{target}: is {taken[real]}, and would be overwritten")
        taken[real] = "another output"
    if args.html and not any(guards.same(args.html.parent, folder) for folder in _folders(args)):
        guards.check_outputs([args.html], [])


def _folders(args: Namespace) -> list[Path]:
    return [folder for folder in (args.output_dir, args.write_back, args.cache_dir) if folder]


def _make_folders(args: Namespace) -> None:
    for folder in _folders(args):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: can't be made ({error.strerror})") from error
    guards.check_outputs([args.output_dir / _SUMMARY, *filter(None, [args.html])], [])


def _remove_leftovers(args: Namespace, found: list[Shard]) -> None:
    """The half files of workers that were killed, as `cli.atomic` names them."""
    ours = {(target.parent, f".{target.name[:40]}") for target in _targets(args, found)}
    for folder in {folder for folder, _ in ours}:
        for part in folder.glob(".*.????????.part"):
            if (folder, part.name.rsplit(".", 2)[0]) in ours:
                part.unlink(missing_ok=True)
