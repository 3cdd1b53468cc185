"""Speed, each figure beside its peer in the same run. Run it on an idle machine; docs/performance.md has our figures.

python -m experiments.bench --dataset flickr8k --yardstick out/yardstick/best.pt
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import cli
import data
import evaluate
import sample
import train
import vision
from batches import POOL, Batches
from experiments import yardstick
from experiments.plot import draw
from model import DECap, load_checkpoint
from records import Record, find_photos
from settings import DATASETS, SIZES, Settings
from text import PAD


def timed(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """The median seconds of each. They take turns, so that a slow moment falls on all alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken) for taken in times]


def python(*args: object) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, *map(str, args)], cwd=cli.ROOT, check=True, capture_output=True)


def useful_flops(model: DECap, part: tuple[torch.Tensor, ...]) -> float:
    """Of the forward and backward matrix products, without the padding."""
    s, (features, ids, *_, wanted) = model.settings, part
    lengths, (B, V, C), D = (ids != PAD).sum(1), features.shape, s.width
    words = lengths.sum() * s.layers * (4 * D * D + 2 * D * s.mlp) + len(wanted) * D * len(model.vocabulary.words)
    attention = (lengths * (lengths + V)).sum() * s.layers * 2 * D
    return float(6 * (words + attention + B * V * s.layers * 2 * D * D) + 4 * B * V * C * D)


def reference_scores(predictions: list[str], references: list[list[str]]) -> list[float]:
    """pycocoevalcap's values for evaluate.score. It stands alone, so that it can be timed as a script."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    said = PTBTokenizer().tokenize({i: [{"caption": text}] for i, text in enumerate(predictions)})
    truths = PTBTokenizer().tokenize({i: [{"caption": text} for text in many] for i, many in enumerate(references)})
    bleu, rouge, cider = (scorer.compute_score(truths, said)[0] for scorer in (Bleu(), Rouge(), Cider()))
    return [100 * value for value in (*bleu, rouge, cider)]


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.captioner = args, scratch, sample.load(args.checkpoint, "cpu")
        (self.records, val), folder = data.load(args, "train", "val")
        self.rows, self.truths = evaluate.items(val, "generate")
        self.paths = [path.resolve() for path in find_photos(self.rows, folder).values()]
        self.tokens = sample.features_of(self.rows, folder, self.captioner.backbone, args.cache_dir)
        self.captions = train.training_set(self.records)[0]

    def training(self, device: str = "cpu") -> Iterator[str]:
        cuda = device == "cuda"
        small = {name: value for name, value in DATASETS["flickr8k"].items() if name != "size"}
        s = Settings(**SIZES["base"] if cuda else small)
        shape = [197, 768] if cuda else self.captioner.model.backbone["shape"]
        model, photo = train.new_model(s, self.captions, dict(shape=shape), None), np.random.randn(*shape).astype("f2")
        batches = Batches(self.captions, [photo] * len(self.captions), model.vocabulary, s)
        loader = batches.loader(cuda)
        trainer, flops, n = train.Trainer(model, device, self.args.compile), [], 8192 if cuda else 3072
        a, alone = torch.randn(n, n, device=device, dtype=torch.bfloat16 if cuda else None), iter(batches)

        def steps() -> None:
            for _ in range(POOL):
                trainer.step(parts := next(loader), 1e-4)
                flops.append(useful_flops(model, parts[0]))

        step, square, batching = timed(steps, lambda: a @ a, lambda: [next(alone) for _ in range(POOL)])
        ours, peer = statistics.mean(flops) * POOL / step / 1e9, 2 * n**3 / square / 1e9
        yield f"training on {device}: {ours:.0f} GFLOP/s, matrix product {peer:.0f}: {ours / peer:.0%}"
        yield f"noising, targets and batching: {batching / step:.1%} of a {step / POOL * 1000:.0f} ms step"
        if cuda:
            yield f"an epoch of 97,567 captions: {step / POOL * 97_567 / s.batch_size:.1f} s"

    def latency(self) -> Iterator[str]:
        model, peer, few = self.captioner.model, load_checkpoint(self.args.yardstick)[0], self.rows[:20]
        photos = [self.tokens[row.image_id] for row in self.rows]
        lines: dict[str, Any] = {}

        def add(label: str, name: str, captions: list[str], one: Callable) -> str:
            beam = lambda: [yardstick.captions_by(peer, [self.tokens[r.image_id]], 3) for r in few]  # noqa: E731
            ours, theirs = (1000 * t / len(few) for t in timed(lambda: [one(row) for row in few], beam, rounds=5))
            cider = evaluate.score(captions, self.truths)["CIDEr"]
            for axis, value in zip(lines.setdefault(label, ([], [])), (ours, cider), strict=True):
                axis.append(value)
            return f"{label}, {name}: CIDEr {cider:.1f}, {ours:.1f} ms, beam 3 {theirs:.1f} ms: {ours / theirs:.2f}x"

        for k in 1, 3:
            one = lambda row, k=k: yardstick.captions_by(peer, [self.tokens[row.image_id]], k)  # noqa: E731
            yield add("left to right", f"beam {k}", yardstick.captions_by(peer, photos, k), one)
        for drafts, steps in [
            *product([model.settings.drafts], (1, 2, 3, 4, 5, 6, 8, 10, 15)),
            (1, 4),
            (1, 6),
            (1, 10),
        ]:
            model.settings.drafts = drafts
            captions = [result.caption for result in sample.run(model, self.rows, self.tokens, steps)]
            two = lambda row, n=steps: sample.run(model, [row], self.tokens, n)  # noqa: E731
            yield add(f"DECap, drafts {drafts}", f"{steps} steps", captions, two)
        draw(self.args.plot, {("ms for one photo", "validation CIDEr, 1 to 15 steps"): lines})

    def base(self, device: str = "cpu") -> Iterator[str]:
        """Untrained weights never settle, so all ten passes run."""
        s = Settings(**SIZES["base"], drafts=1)
        model = train.new_model(s, self.captions, dict(shape=[197, 768]), None).to(device).eval()
        photo, encode = np.random.randn(197, 768).astype("f2"), model.encode

        def once() -> None:
            assert len(sample.run(model, [Record(0)], {0: photo}, 10)[0].edits) == 10

        def again(_: object, *args: torch.Tensor) -> torch.Tensor:
            return encode(model.see(torch.from_numpy(photo)[None].to(device)).repeat_interleave(len(args[0]), 0), *args)

        def each_step() -> None:
            with patch.object(model, "encode", again):
                once()

        ours, peer = timed(once, each_step)
        yield f"base on {device}: ten steps {ours:.3f} s, recomputing the photo {peer:.3f}: {peer / ours:.1f}x faster"

    def gpu(self) -> Iterator[str]:
        yield from [*self.base("cuda"), *self.training("cuda")] if torch.cuda.is_available() else ["GPU: not measured"]

    def folder(self) -> Iterator[str]:
        backbone, paths = self.captioner.backbone, self.paths[:128]
        pixels = [np.asarray(vision.open_photo(path).resize((backbone.size,) * 2)) for path in paths]
        rows, where = [Record(str(path)) for path in paths], {str(path): path for path in paths}
        ours, peer = timed(
            lambda: list(sample.stream(self.captioner, rows, where)),
            lambda: [backbone(pixels[i : i + 8]) for i in range(0, len(pixels), 8)],
            rounds=3,
        )
        yield f"{len(paths)} photos, files to captions: {ours:.1f} s, the backbone alone {peer:.1f}: {ours / peer:.2f}x"

    def cold(self) -> Iterator[str]:
        ours, peer = timed(python("sample.py", "--image", self.paths[0]), python("-c", "import torch, timm"))
        yield f"cold start: {ours:.1f} s, importing torch and timm {peer:.1f}: {ours / peer:.2f}x"

    def scoring(self) -> Iterator[str]:
        import inspect

        said, truths, rng = self.scratch / "said.json", self.scratch / "truths.json", random.Random(0)
        command = python("evaluate.py", "--predictions", said, "--references", truths)
        script = f"""{inspect.getsource(reference_scores)}
import json, sys
said, truths = ([row["caption"] for row in json.load(open(name))] for name in sys.argv[1:])
reference_scores(said, [truths[i : i + 5] for i in range(0, len(truths), 5)])"""
        for n in 5000, 50_000:
            for file, each in (said, 1), (truths, 5):
                rows = [dict(image_id=i // each, caption=rng.choice(self.records).caption) for i in range(n * each)]
                file.write_text(json.dumps(rows))
            if n == 5000:
                ours, peer = timed(command, python("-c", script, said, truths), rounds=3)
                yield f"scoring 5,000: {ours:.2f} s, pycocoevalcap {peer:.1f}: {peer / ours:.1f}x faster"
        yield f"scoring 50,000: {timed(command, rounds=1)[0] / ours:.1f}x the time of 5,000"

    def scale(self) -> Iterator[str]:
        """COCO's size, with stand-in photos and `pixels` features that are cached beforehand."""
        (photos := self.scratch / "photos").mkdir()
        Image.new("RGB", (8, 8)).save(photos / "0.png")
        content, rng = (photos / "0.png").read_bytes(), random.Random(0)
        paths = [photos / f"{i}.png" for i in range(123_287)]
        images = []
        for i, path in enumerate(paths):
            path.write_bytes(content)
            sentences = [dict(raw=" ".join(x), tokens=x) for x in rng.choices(self.captions, k=5)]
            images.append(dict(filename=path.name, split="val" if i < 5000 else "train", sentences=sentences))
        (self.scratch / "dataset_coco.json").write_text(json.dumps(dict(images=images)))
        backbone, row = vision.Backbone("pixels", 0), torch.randn(5, 768).half()
        with patch.object(backbone, "features", lambda paths: ((path, row) for path in paths)):
            vision.cached(backbone, paths, self.scratch)
        flags = f"train.py --dataset coco --size small --backbone pixels --grid 0 --data-dir {self.scratch}".split()
        flags += ["--cache-dir", str(self.scratch), "--out-dir", str(self.scratch / "out")]
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, *flags], cwd=cli.ROOT, stderr=subprocess.PIPE, text=True) as process:
            try:
                next(line for line in process.stderr or () if re.search(r" [1-9]\d*/\d+ ", line))
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
                yield f"COCO's size: training in {time.perf_counter() - began:.0f} s, peak {int(peak) / 1e6:.1f} GB"
            finally:
                process.kill()

    def rows_in_proportion(self) -> Iterator[str]:
        """sample.py --input with the bundled model; a hundred rows share a photo, so that the backbone isn't all."""
        commands = []
        for n in 1, 201, 2001:
            rows = [dict(image_id=str(self.paths[i // 100]), caption=self.records[i].caption) for i in range(n)]
            (file := self.scratch / f"{n}.json").write_text(json.dumps(rows))
            commands.append(python("sample.py", "--input", file, "--output", self.scratch / "out.json"))
        seconds = timed(*commands, rounds=3)
        small, large = seconds[1] - seconds[0], seconds[2] - seconds[0]
        yield f"--input, after start-up: 200 rows {small:.1f} s, 2,000 rows {large:.1f} s: {large / small:.1f}x"


def main() -> None:
    parts = ["training", "latency", "base", "folder", "cold", "scoring", "scale", "rows_in_proportion", "gpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--checkpoint", type=Path, default=cli.BUNDLED)
    parser.add_argument("--yardstick", type=Path, default=Path("out/yardstick/best.pt"))
    parser.add_argument("--plot", type=Path, default=Path("speed.png"))
    parser.add_argument("--compile", action="store_true", help="in the training rows")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.only:
            for line in getattr(bench, part)():
                print(line, flush=True)


if __name__ == "__main__":
    cli.run(main)
