"""The command line for shards: check everything, do each shard here or on Ray, then say what was found.

python sample.py --input shards/ --output-dir results/ --write-back fixed/ --drop-above 0.9 --ray local
"""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from decap import cli
from decap.cli import InputError, some, warn
from decap.commands import data_set
from decap.files import guards
from decap.pipeline import cluster, counts, shards
from decap.pipeline.shards import Found, Shard
from decap.pipeline.summary import Summary
from decap.result import FAILED
from decap.review import fates, page
from decap.review.fates import Fate

if TYPE_CHECKING:  # it needs pyarrow, whose absence gets a message first
    from decap.pipeline.worker import Report, Worker


@dataclass
class _Totals:
    summary: Summary = field(default_factory=Summary)
    done: dict[Shard, int] = field(default_factory=dict)  # each with the samples that were dropped from it
    broken: dict[str, str] = field(default_factory=dict)  # a shard's name: the cause
    skipped: int = 0
    not_downloaded: int = 0
    fates: Counter[Fate] = field(default_factory=Counter)

    def add(self, report: "Report", shown: Path) -> None:
        if report.broken:
            self.broken[report.shard.name.as_posix()] = report.broken
            warn(f"{shown}: {report.broken}")
            return
        footer = report.footer
        self.done[report.shard] = report.gone
        self.summary.merge(footer["counts"])
        self.skipped += report.skipped
        self.not_downloaded += footer.get("not_downloaded", 0)
        self.fates += report.fates
        if footer["first_problem"]:
            warn(f"{shown}: {footer['counts']['statuses'][FAILED]} of its rows failed, first {footer['first_problem']}")


def main(args: Namespace) -> None:
    _check_flags(args)
    found = shards.find(args.input, but=args.output_dir)
    if args.input.is_dir() and all(shard.is_unpacked for shard in found.shards):
        _as_sidecars(args)
        return
    _check_installed(args)

    from decap.pipeline import folders
    from decap.pipeline.worker import Worker

    targets = [args.output_dir / folders.SUMMARY, *(shard.results_in(args.output_dir) for shard in found.shards)]
    targets += folders.copied(found, args.write_back)
    _check_outputs(args, found, targets)
    worker = Worker(args)
    unclear = folders.check_ours(found, worker, args.output_dir, args.write_back)
    for folder in _folders(args):
        guards.make_folder(folder, found.files)
    guards.check_outputs([args.output_dir / folders.SUMMARY, *filter(None, [args.html])], [])

    with folders.held(list(filter(None, [args.output_dir, args.write_back])), targets):
        for file in unclear:
            warn(f"{file}: is made again. What it held is kept as {guards.back_up(file)}")
        _conclude(args, found, worker, _run(args, found, worker))


def _as_sidecars(args: Namespace) -> None:
    """img2dataset's `files` layout has a .txt beside each photo. Its Parquet files only list them."""
    args.output = args.output_dir / "results.csv"
    warn(f"{args.input}: holds photos with sidecars, and no shards. Its results go to {args.output}")
    guards.make_folder(args.output_dir, [args.input])
    data_set.main(args)


def _run(args: Namespace, found: Found, worker: "Worker") -> _Totals:
    for file in found.unread:
        warn(f"{file}: {shards.UNREAD}")
    totals, count = _Totals(), len(found.shards)
    try:
        with closing(_reports(args, worker, found.shards)) as reports:
            for report in tqdm(reports, total=count, unit="shard", mininterval=2, disable=count == 1):
                totals.add(report, found.folder / report.shard.name)
    except KeyboardInterrupt:
        warn(f"stopped after {len(totals.done)} of {count} shards. The same command goes on from there")
        raise
    if args.write_back:
        counts.write_sizes(totals.done, args.write_back)
    return totals


def _reports(args: Namespace, worker: "Worker", found: list[Shard]) -> Generator["Report", None, None]:
    from decap.pipeline.worker import Report

    if not args.ray:
        worker.ahead = len(found)
        for shard in found:
            yield worker(shard)
            worker.ahead = max(0, worker.ahead - 1)
        return
    with cluster.connected(args.ray):
        for shard, report in cluster.spread(worker, found, args.device):
            yield Report(shard, f"its worker died each time ({report})") if isinstance(report, cluster.Lost) else report


# What was found


def _conclude(args: Namespace, found: Found, worker: "Worker", totals: _Totals) -> None:
    from decap.pipeline import folders, suspects

    done = sorted(totals.done, key=lambda shard: shard.name)
    holds = found.files + [shard.results_in(args.output_dir) for shard in done]
    broken = dict(sorted(totals.broken.items()))
    facts = totals.summary.as_json() | dict(shards=len(found.shards), broken=broken)
    facts |= dict(dropped=totals.fates[Fate.DROPPED], held_back=totals.fates[Fate.HELD_BACK])
    facts |= dict(not_downloaded=totals.not_downloaded)
    with guards.private_file(args.output_dir / folders.SUMMARY, holds) as part:
        part.write_text(json.dumps(facts, indent=1) + "\n")

    lines = _about_shards(args, totals)
    gone = "of a shard that is now gone or broken"
    old_results = folders.left_over(found, done, args.output_dir, args.output_dir)
    if old_results:
        lines.append(f"{some(old_results)}: old results {gone}, left out of the summary")
    old_copies = folders.left_over(found, done, args.write_back, args.output_dir) if args.write_back else []
    lines += [f"{copy}: is an old copy {gone}. Remove it, or its rows will be read too" for copy in old_copies]
    lines += totals.summary.lines()
    for line in lines:
        warn(line)

    if args.html:
        entries = suspects.entries(done, worker)
        top = [*lines, *(f"{name}: {cause}" for name, cause in broken.items())]
        top.append(f"The {len(entries)} most suspect rows:")
        with guards.make_way(args.html, found.folder):
            page.write(args.html, entries, "", top, read_only=True, holds=holds)
    if broken or old_copies or totals.summary.statuses[FAILED]:
        raise SystemExit(1)


def _about_shards(args: Namespace, totals: _Totals) -> list[str]:
    count = len(totals.done) + len(totals.broken)
    line = f"{count} {'shard' if count == 1 else 'shards'}: {len(totals.done) - totals.skipped} checked, "
    line += f"{totals.skipped} done before, {len(totals.broken)} broken"
    if args.write_back:
        written = f"{len(totals.done)} written to {args.write_back}"
        line = ". ".join([line, written, *fates.about(totals.fates, args.drop_above)])
    if totals.not_downloaded:
        return [line, f"failed downloads, which have no photo and count as unjudged: {totals.not_downloaded}"]
    return [line]


# Before any work


def _check_flags(args: Namespace) -> None:
    if not args.input:
        raise InputError("--output-dir and --ray are for .parquet or .tar shards, given with --input")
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


def _check_installed(args: Namespace) -> None:
    missing = [name for name in ["pyarrow", *(["ray"] if args.ray else [])] if not find_spec(name)]
    if missing:
        how = f"pip install {' '.join(missing)}" if cli.INSTALLED else 'pip install -e ".[scale]"'
        raise InputError(f"{args.input}: this needs {' and '.join(missing)}, of the extra `scale`. Run: {how}")


def _check_outputs(args: Namespace, found: Found, targets: list[Path]) -> None:
    for flag, folder in ("--output-dir", args.output_dir), ("--write-back", args.write_back):
        if folder and folder.exists() and not folder.is_dir():
            raise InputError(f"{folder}: is a file. For shards, {flag} takes a folder")
        if folder and guards.same(folder, found.folder):
            raise InputError(f"{folder}: holds the shards, which are never changed in place. Name another for {flag}")
    if args.write_back and guards.same(args.write_back, args.output_dir):
        raise InputError(f"{args.write_back}: is named for the results too. Name another for --write-back")
    if args.write_back and args.input.is_dir() and args.input.resolve() in args.write_back.resolve().parents:
        raise InputError(f"{args.write_back}: the copies would be taken for shards of {args.input}. Put it outside")

    models = [cli.BUNDLED, cli.FLICKR8K, *filter(None, [args.checkpoint, args.backbone_weights])]
    guards.check_apart([*targets, *filter(None, [args.html])], [*found.files, *map(Path, models)])
    if args.html and not any(guards.same(args.html.parent, folder) for folder in _folders(args)):
        guards.check_outputs([args.html], [])


def _folders(args: Namespace) -> list[Path]:
    return [folder for folder in (args.output_dir, args.write_back, args.cache_dir) if folder]
