"""All that is done for one shard: its results, unless they are there already, and its copy. Ray runs several."""

import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from tqdm import tqdm

from decap import cli
from decap.images import cache
from decap.pipeline import results
from decap.pipeline.rows import OPTIONS, Row, Runner
from decap.pipeline.shards import Broken, Columns, Shard, reading

_FORMAT = 1  # of a result file. Those of another number are made again


@dataclass
class Report:
    shard: Shard
    broken: str = ""  # the cause
    skipped: bool = False  # its results were there already
    dropped: int = 0
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # for a Summary
    first_problem: str = ""


class Worker:
    """It loads the model at the first shard that needs it, so it is cheap to copy to another process until then."""

    def __init__(self, args: Namespace) -> None:
        self.load = _absolute(args.checkpoint), args.device, _absolute(args.backbone_weights)
        self.compile = args.compile
        self.cache_dir = _absolute(args.cache_dir)
        self.output_dir = args.output_dir.absolute()
        self.write_back = _absolute(args.write_back)
        self.drop_above = args.drop_above
        self.columns = Columns(args.image_column, args.caption_column, _absolute(args.images))
        self.options = {name: getattr(args, name) for name in OPTIONS}
        # All that a shard's results depend on, other than the shard.
        self.settings = self.options | dict(format=_FORMAT, model=cache.fingerprint(_checkpoint(args))["sha256"])
        self.settings |= {name: value and str(value) for name, value in vars(self.columns).items()}

    def __call__(self, shard: Shard) -> Report:
        """A broken shard is reported. What would stop every shard, such as a full disk, is raised."""
        file = shard.results_in(self.output_dir)
        try:
            skipped = self._check(shard, file)
            dropped = self._write_back(shard, file, self.write_back) if self.write_back else 0
        except Broken as error:
            return Report(shard, broken=str(error))
        footer = results.footer(file)
        return Report(shard, "", skipped, dropped, footer["counts"], footer["first_problem"])

    def rows(self, shard: Shard) -> Iterator[Row]:
        return _format_of(shard).rows(shard, self.columns)

    def _check(self, shard: Shard, file: Path) -> bool:
        """Makes the shard's results, and says whether they were there already."""
        footer = results.footer(file)
        earlier = footer.get("shard", {})
        with reading("a shard"):
            stamp = cache.photo_stamp(shard.path)
            now = cache.fingerprint(shard.path, earlier)
        if footer.get("settings") == self.settings and earlier["sha256"] == now["sha256"]:
            return True

        def rows() -> Iterator[Row]:
            yield from tqdm(self.rows(shard), shard.path.name, unit="row", leave=False, disable=None, delay=2)
            if not shard.path.exists() or cache.photo_stamp(shard.path) != stamp:
                raise Broken("changed while it was being read")

        key_type = _format_of(shard).key_type(shard)
        file.parent.mkdir(parents=True, exist_ok=True)
        results.write(file, self.runner.over(rows()), key_type, dict(settings=self.settings, shard=now), shard.path)
        return False

    def _write_back(self, shard: Shard, file: Path, folder: Path) -> int:
        """Gives the number of rows that it left out."""
        target = folder / shard.name
        target.parent.mkdir(parents=True, exist_ok=True)
        _format_of(shard).write_back(shard, self.columns, results.verdicts(file, self.drop_above), target)
        return sum(verdict.dropped for verdict in results.verdicts(file, self.drop_above))

    @cached_property
    def runner(self) -> Runner:
        import sample  # brings torch

        captioner = sample.load(*self.load)
        if self.compile:
            captioner.compile()
        return Runner(captioner, cache_dir=self.cache_dir, **self.options)


def _format_of(shard: Shard) -> ModuleType:
    """Imported when needed, as webdataset brings torch."""
    return import_module("decap.pipeline.tars" if shard.is_tar else "decap.pipeline.parquet")


def _absolute(path: str | Path | None) -> Any:
    return Path(os.path.abspath(path)) if path else None


def _checkpoint(args: Namespace) -> Path:
    """The file that `sample.load` will open. It names its backbone's weights by their digest, so it is the model."""
    if args.checkpoint or not args.backbone_weights:
        return args.checkpoint or cli.BUNDLED
    from decap.images.vision import is_dinov2

    return cli.FLICKR8K if is_dinov2(args.backbone_weights) else cli.BUNDLED
