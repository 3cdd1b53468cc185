"""The speed and memory of shards, each beside its peer in the same run. Run it on an idle machine.

python -m experiments.bench_pipeline --dataset coco

Each row is a function of the flags that gives lines. All need the extra `scale`, and the GPU's needs transformers too.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from data import SIGLIP, autocast
from decap import cli, dataset
from decap.commands import flags
from decap.pipeline import cluster
from decap.pipeline.shards import Shard, find
from decap.pipeline.worker import Worker
from decap.rows import many
from experiments import make_shards
from experiments.gpu import timed
from experiments.make_shards import Sample

SIZE = 640, 480


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _samples(args: argparse.Namespace, count: int) -> Iterator[Sample]:
    """JPEGs of SIZE. Up to 200 photos go round, each time with other bytes, or a repeat would cost less."""
    few = []
    for sample in make_shards.samples(args, min(count, 200)):
        [photo] = [content for content in sample.values() if isinstance(content, bytes)]
        jpeg = io.BytesIO()
        Image.open(io.BytesIO(photo)).convert("RGB").resize(SIZE).save(jpeg, "JPEG", quality=95)  # img2dataset's
        few.append((jpeg.getvalue(), sample["txt"]))
    for number, (photo, caption) in enumerate(islice(cycle(few), count)):
        key = f"{number:09}"
        yield dict(__key__=key, jpg=photo + key.encode(), txt=caption, json=dict(caption=caption, key=key))


def _worker(args: argparse.Namespace, folder: Path, device: str) -> Worker:
    """For the shards in folder/shards."""
    line = ["--input", folder / "shards", "--output-dir", folder / "results", "--checkpoint", args.checkpoint]
    with patch.object(sys, "argv", ["sample.py", *map(str, line), "--device", device]):
        return Worker(flags.sample_arguments())


def _afresh(worker: Worker, shard: Shard) -> None:
    shard.results_in(worker.output_dir).unlink(missing_ok=True)
    report = worker(shard)
    assert not (report.broken or report.footer["first_problem"]), report


def shards(args: argparse.Namespace) -> Iterator[str]:
    """From a tar to its result file, against `many` on the same photos, decoded and resized. Both are loaded."""
    made = list(_samples(args, getattr(args, "shard_rows", 64)))
    with _scratch() as folder:
        make_shards.write_tars(folder / "shards", made, 1)
        [shard] = find(folder / "shards", folder).shards
        worker = _worker(args, folder, "cpu")
        captioner = worker.runner.captioner
        photos = [Image.fromarray(captioner.backbone.pixels(sample["jpg"])) for sample in made]
        captions = [sample["txt"] for sample in made]
        many(captioner, photos[:2], captions[:2])
        ours, peer = timed(lambda: _afresh(worker, shard), lambda: many(captioner, photos, captions), rounds=2)
    rows = len(made)
    yield f"a tar of {rows} JPEGs: {rows / ours:.2f} rows a second, `many` {rows / peer:.2f}: {peer / ours:.0%}"


def _peak(*line: object) -> float:
    """A Python command's megabytes. Linux counts a process's peak from its parent's, so a small one starts it."""
    starter = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    command = [sys.executable, "-c", starter, *map(str, line)]
    return int(subprocess.run(command, cwd=cli.ROOT, check=True, capture_output=True).stdout) * 1024 / 1e6


def _write_parquet(path: Path, made: list[Sample], group: int | None = None) -> None:
    table = pa.Table.from_pylist([dict(jpg=sample["jpg"], text=sample["txt"]) for sample in made])
    pq.write_table(table, path, row_group_size=group)


_LAYOUTS: dict[str, Callable[[Path, list[Sample]], None]] = {
    "tar": make_shards.write_tar,
    "Parquet in groups of 100": partial(_write_parquet, group=100),
    "Parquet in one group": _write_parquet,  # pyarrow's default. Its pages hold 1,024 photos, and are read whole
}


def memory(args: argparse.Namespace) -> Iterator[str]:
    """The command's peak on one shard, written back too, at ten times the rows.

    It takes the toy model, with captions that it can judge. A real one would take hours, and hide growth by its size.
    """
    few = getattr(args, "memory_rows", 1000)
    with _scratch() as folder:
        toy = getattr(args, "toy", None) or folder / "toy" / "last.pt"
        if not toy.exists():
            _peak("train.py", "--dataset", "shapes", "--epochs", 2, "--out-dir", toy.parent, "--cache-dir", folder)
        made = [sample | dict(txt="a red square at the top left") for sample in _samples(args, 10 * few)]

        def peak(name: str, count: int) -> float:
            shard = folder / f"{name} {count}" / ("x.tar" if name == "tar" else "x.parquet")
            shard.parent.mkdir()
            _LAYOUTS[name](shard, made[:count])
            line = ["--input", shard, "--output-dir", shard.parent / "results", "--write-back", shard.parent / "fixed"]
            return _peak("sample.py", *line, "--checkpoint", toy.resolve(), "--device", "cpu")

        with ThreadPoolExecutor(2 * len(_LAYOUTS)) as pool:  # nothing is timed, so they can run together
            runs = {name: pool.map(partial(peak, name), [few, 10 * few]) for name in _LAYOUTS}
            for name, (small, large) in runs.items():
                figures = f"{small:.0f} MB at {few} rows, {large:.0f} MB at {10 * few}"
                yield f"memory, {name}: {figures}: {large / small - 1:+.1%}"


@dataclass
class _Started:
    """A worker that says when it began and ended a shard. It begins none until all the workers have their models."""

    worker: Worker
    count: int
    folder: Path

    def __call__(self, shard: Shard) -> tuple[float, float]:
        mark = self.folder / str(os.getpid())
        if not mark.exists():
            torch.set_num_threads(1)
            list(self.worker.runner.over(islice(self.worker.reader(shard).rows(), 2)))
            mark.touch()
        while len(os.listdir(self.folder)) < self.count:
            time.sleep(0.02)
        began = time.time()
        _afresh(self.worker, shard)
        return began, time.time()


def ray_workers(args: argparse.Namespace) -> Iterator[str]:
    """Two workers of one core each against one, on four shards, once they have started."""
    from experiments.bench_pipeline import _Started  # by a name that a worker can import, which __main__ is not

    made = list(_samples(args, getattr(args, "ray_rows", 48)))
    seconds = []
    with _scratch() as folder, cluster.connected("local", num_cpus=2, num_gpus=0):
        make_shards.write_tars(folder / "shards", made, 4)
        for count in 1, 2:
            (folder / "ready").mkdir()
            work = _Started(_worker(args, folder, "cpu"), count, folder / "ready")
            spans = dict(cluster.spread(work, find(folder / "shards", folder).shards, "cpu", count)).values()
            seconds.append(max(ended for _, ended in spans) - min(began for began, _ in spans))
            shutil.rmtree(folder / "ready")
    one, two = (len(made) / each for each in seconds)
    yield f"Ray, {len(made)} rows: one one-core worker {one:.2f} rows a second, two {two:.2f}: {two / one:.2f}x"


def _siglip_filter(device: str) -> Callable[[list[Sample]], list[float]]:
    """The cosine of each photo and its caption, with transformers. It gets as many threads to decode as we do."""
    import transformers

    model: Any = transformers.AutoModel.from_pretrained(SIGLIP).eval().to(device)
    processor = transformers.AutoProcessor.from_pretrained(SIGLIP)

    def opened(sample: Sample) -> Image.Image:
        return Image.open(io.BytesIO(sample["jpg"])).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)

    @torch.no_grad()
    def scores(made: list[Sample]) -> list[float]:
        found = []
        with ThreadPoolExecutor(8) as pool, autocast(device):
            for batch in cli.chunks(made, 256):
                photos, texts = list(pool.map(opened, batch)), [sample["txt"] for sample in batch]
                x = processor(text=texts, images=photos, padding="max_length", truncation=True, return_tensors="pt")
                out = model(input_ids=x["input_ids"].to(device), pixel_values=x["pixel_values"].to(device))
                found += (out.image_embeds * out.text_embeds).sum(-1).tolist()
        return found

    return scores


def gpu_shards(args: argparse.Namespace) -> Iterator[str]:
    """One process, from a tar to its result file, beside the SigLIP filter on the same JPEGs. Both are loaded."""
    device = getattr(args, "gpu", "cuda")
    if device.startswith("cuda") and not torch.cuda.is_available():
        yield "shards on a GPU: not measured"
        return
    made = list(_samples(args, getattr(args, "gpu_rows", 4096)))
    with _scratch() as folder:
        make_shards.write_tars(folder / "shards", made, 1)
        [shard] = find(folder / "shards", folder).shards
        worker, scores = _worker(args, folder, device), _siglip_filter(device)
        ours, peer = timed(lambda: _afresh(worker, shard), lambda: scores(made), rounds=3)  # the median skips loading
    rows = len(made)
    yield f"shards on {device}: {rows / ours:.0f} rows a second, the filter {rows / peer:.0f}: {peer / ours:.2f}x"


ROWS = {row.__name__: row for row in (shards, memory, ray_workers, gpu_shards)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    dataset.add_arguments(parser)
    add = parser.add_argument
    add("--checkpoint", type=Path, default=cli.BUNDLED)
    add("--toy", metavar="FILE", type=Path, help="a model of `shapes`, for the memory row; default: one is trained")
    add("--gpu", metavar="DEVICE", default="cuda", help="cpu tries that row's steps without a GPU")
    for name in "shard", "memory", "ray", "gpu":
        add(f"--{name}-rows", metavar="N", type=int, default=argparse.SUPPRESS)
    add("--only", nargs="+", choices=ROWS, default=ROWS)
    args = parser.parse_args()
    for name in args.only:
        for line in ROWS[name](args):
            print(line, flush=True)


if __name__ == "__main__":
    cli.run(main)
