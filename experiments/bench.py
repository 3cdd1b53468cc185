"""Speed, each figure beside its peer in the same run. Run it on an idle machine; docs/performance.md has our figures.

python -m experiments.bench --dataset coco --baseline out/everyday/baseline/trained.pt

No row changes the model's settings, so none changes the next. Outside peers need transformers and protobuf.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import data
import evaluate
import sample
from data import Vocabulary
from decap import cli, dataset
from decap.captioner import run_rows
from decap.files.records import Record, find_photos
from decap.images import cache, vision
from decap.recipe import corpus
from experiments import baseline, gpu, wrong_captions
from experiments.gpu import timed
from experiments.judging import auc
from model import SIZES, DECap, Settings, load_checkpoint
from sample import Decoding


def python(*args: object) -> Callable[[], subprocess.CompletedProcess[bytes]]:
    return lambda: subprocess.run([sys.executable, *map(str, args)], cwd=cli.ROOT, check=True, capture_output=True)


def _time_and_memory(*args: object) -> tuple[float, float]:
    """The seconds, and the peak gigabytes, of a Python command.

    Linux counts a process's peak from its parent's. So a small process starts the command, rather than this large one.
    """
    starter = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    began = time.perf_counter()
    kilobytes = int(python("-c", starter, *args)().stdout)
    return time.perf_counter() - began, kilobytes * 1024 / 1e9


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
        self.args = args
        self.scratch = scratch
        self.captioner = sample.load(args.checkpoint, "cpu")
        (self.records, self.val), self.photos = dataset.load(args, "train", "val")
        self.rows, self.truths = data.items(self.val, editing=False)
        self.paths = [path.resolve() for path in find_photos(self.rows, self.photos).values()]
        self.tokens = dataset.features_of(self.rows, self.photos, self.captioner.backbone, args.cache_dir)
        self.captions = corpus.training_set(self.records)[0]
        self.sample = ["sample.py", "--checkpoint", Path(args.checkpoint).resolve()]

    def _cider(self, captions: list[str]) -> float:
        return evaluate.score(captions, self.truths[: len(captions)])["CIDEr"]

    def _to_check(self, count: int) -> tuple[list[Path], list[wrong_captions.Pair]]:
        """So many validation photos, each with a right caption and a twin that has a swapped object."""
        pairs = wrong_captions.make(self.val, count, count, seed=0)["swap"]
        paths = find_photos(self.val, self.photos)
        return [paths[pair.image_id].resolve() for pair in pairs], pairs

    def checking(self) -> Iterator[str]:
        """From files to suspicions, with every model loaded and nothing cached. A tenth of the captions are wrong."""
        from experiments import peers

        paths, pairs = self._to_check(self.args.photos)
        is_wrong = np.arange(len(pairs)) % 10 == 5
        given = [pair.wrong if wrong else pair.right for pair, wrong in zip(pairs, is_wrong, strict=True)]
        twins = [pair.right if wrong else pair.wrong for pair, wrong in zip(pairs, is_wrong, strict=True)]

        def ours(paths: list[Path], captions: list[str], quick: bool) -> list[Any]:
            return [result.suspicion for result in self.captioner.many(paths, captions, quick=quick)]

        ways: dict[str, Callable] = {"the filter": peers.score_filter(), "--quick": partial(ours, quick=True)}
        ways |= {"the default": partial(ours, quick=False), "yes or no": peers.yes_or_no()}
        suspicions: dict[str, list[float]] = {name: [] for name in ways}
        seconds = dict.fromkeys(ways, 0.0)
        for way in ways.values():
            way(paths[:1], given[:1])
        for few in cli.chunks(list(range(len(paths))), peers.BATCH):  # they take turns
            for name, way in ways.items():
                began = time.process_time()  # on one thread, so that other work on the machine doesn't count
                suspicions[name] += way([paths[i] for i in few], [given[i] for i in few])
                seconds[name] += time.process_time() - began
        for name, way in ways.items():
            both = np.array([suspicions[name], way(paths, twins)])
            quality = auc(list(np.where(is_wrong, *both)), list(np.where(is_wrong, *both[::-1])))
            yield f"checking {len(paths)} captions by {name}: {seconds[name]:.1f} s, AUC {quality:.3f}"
        for name, peer in ("--quick", "the filter"), ("the default", "--quick"), ("the default", "yes or no"):
            yield f"  {name} takes {seconds[name] / seconds[peer]:.2f}x the time of {peer}"

    def _folder_captions(self, paths: list[Path]) -> list[str]:
        return [result.caption for result in self.captioner.many(paths)]

    def folder(self) -> Iterator[str]:
        backbone = self.captioner.backbone
        paths = self.paths[:32]
        pixels = [backbone.pixels(path) for path in paths]
        alone = lambda: [backbone(few) for few in cli.chunks(pixels, 4)]  # noqa: E731
        ours, peer = timed(partial(self._folder_captions, paths), alone, rounds=3)
        yield f"{len(paths)} photos, files to captions: {ours:.1f} s, the backbone alone {peer:.1f}: {ours / peer:.2f}x"

    def smolvlm(self) -> Iterator[str]:
        """Both are loaded beforehand, and run at the same precision."""
        from experiments import peers

        paths = self.paths[:32]
        theirs = peers.smolvlm(torch.bfloat16 if data.has_bf16("cpu") else torch.float32)
        self._folder_captions(paths[:1])
        said: list[list[str]] = []
        works = [lambda: said.append(self._folder_captions(paths)), lambda: said.append(theirs(paths))]
        ours, peer = timed(*works, rounds=1)
        yield f"{len(paths)} photos: {ours:.1f} s at CIDEr {self._cider(said[0]):.0f}"
        yield f"  SmolVLM: {peer:.1f} s at CIDEr {self._cider(said[1]):.0f}: we are {peer / ours:.1f}x faster"

    def latency(self) -> Iterator[str]:
        """Writing from features, for one photo at a time and for 64. The peer is the baseline at beam 3."""
        model = self.captioner.model
        peer = baseline.LeftToRight.of(load_checkpoint(self.args.baseline)[0])
        options = Decoding.of(model.settings)

        def by_baseline(rows: list[Any]) -> list[str]:
            return baseline.captions_by(peer, [self.tokens[row.image_id] for row in rows])

        def in_batches(captions: Callable[[list], list[str]], size: int) -> list[list[str]]:
            return [captions(few) for few in cli.chunks(self.rows[:64], size)]

        yield f"beam 3: CIDEr {self._cider(by_baseline(self.rows)):.1f}"
        for steps in 10, 5:
            by_decap = partial(sample.captions_for, model, tokens=self.tokens, options=options, steps=steps)
            yield f"{steps} steps: CIDEr {self._cider(by_decap(self.rows)):.1f}"
            for size in 1, 64:
                ours, theirs = timed(*(partial(in_batches, way, size) for way in (by_decap, by_baseline)), rounds=3)
                times = f"{1000 * ours / 64:.1f} ms a photo, beam 3 {1000 * theirs / 64:.1f}"
                yield f"  in batches of {size}: {times}: {theirs / ours:.2f}x its speed"

    def cold(self) -> Iterator[str]:
        library = "timm" if self.captioner.backbone.name == vision.DINO else "open_clip"
        works = python(*self.sample, "--image", self.paths[0]), python("-c", f"import torch, {library}")
        ours, peer = timed(*works, rounds=3)
        yield f"cold start: {ours:.1f} s, importing torch and {library} {peer:.1f}: {ours / peer:.2f}x"

    def training(self, device: str = "cpu") -> Iterator[str]:
        """On a CPU, a model of the checkpoint's size."""
        if device == "cpu":
            s, shape = self.captioner.model.settings, self.captioner.model.backbone["shape"]
        else:
            s, shape = Settings(**SIZES["base"]), gpu.CLIP_TOKENS
        yield from gpu.training_speed(self.captions, replace(s, min_count=1), shape, device, self.args.compile)

    def precision(self) -> Iterator[str]:
        """A short run in bf16 and in fp32, start-up included, with the validation CIDEr of each."""
        if not data.has_bf16("cpu"):
            yield "training in bf16: not measured, as this CPU lacks it"
            return
        flags = ["train.py", "--dataset", self.args.dataset, "--cache-dir", self.args.cache_dir.resolve()]
        flags += ["--data-dir", self.photos.resolve(), "--backbone", self.captioner.backbone.name]
        flags += "--size small --epochs 8 --batch-size 128 --judged 0 --device cpu".split()
        runs = [python(*flags, "--precision", name, "--out-dir", self.scratch / name) for name in ("bf16", "fp32")]
        for name, seconds in zip(("bf16", "fp32"), timed(*runs, rounds=1), strict=True):
            log = load_checkpoint(self.scratch / name / "last.pt")[1]["log"]
            yield f"training in {name}: {seconds:.0f} s, to a validation CIDEr of {log[-1]['val_cider']:.1f}"

    def base(self, device: str = "cpu") -> Iterator[str]:
        """What computing the photo's side once saves. Untrained weights never settle, so all ten passes run."""
        s = Settings(**SIZES["base"])
        model = DECap(s, Vocabulary({}).grown(self.captions, 1), dict(shape=gpu.CLIP_TOKENS)).to(device).eval()
        photo = np.random.randn(*gpu.CLIP_TOKENS).astype(np.float16)
        encode = model.encode

        def once() -> None:
            assert len(run_rows(model, [Record(0)], {0: photo}, 10)[0].edits) == 10

        def again(_: object, *args: torch.Tensor) -> torch.Tensor:
            return encode(model.see(torch.from_numpy(photo)[None].to(device)), *args)

        def each_step() -> None:
            with patch.object(model, "encode", again):
                once()

        ours, peer = timed(once, each_step, rounds=3)
        yield f"base on {device}: ten steps {ours:.3f} s, recomputing the photo {peer:.3f}: {peer / ours:.1f}x faster"

    def gpu(self) -> Iterator[str]:
        """experiments/gpu.py has more, and needs no data."""
        yield from [*self.base("cuda"), *self.training("cuda")] if torch.cuda.is_available() else ["GPU: not measured"]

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
        photos = self.scratch / "photos"
        photos.mkdir()
        Image.new("RGB", (8, 8)).save(photos / "0.png")
        content, rng = (photos / "0.png").read_bytes(), random.Random(0)
        paths = [photos / f"{i}.png" for i in range(123_287)]
        images = []
        for i, path in enumerate(paths):
            path.write_bytes(content + str(i).encode())  # or all would share one row of the cache
            sentences = [dict(raw=" ".join(x), tokens=x) for x in rng.choices(self.captions, k=5)]
            images.append(dict(filename=path.name, split="val" if i < 5000 else "train", sentences=sentences))
        (self.scratch / "dataset_coco.json").write_text(json.dumps(dict(images=images)))
        backbone, row = vision.Backbone("pixels", 0), torch.randn(5, 768).half()
        with patch.object(backbone, "features", lambda paths, problems=None: ((path, row) for path in paths)):
            cache.Features(backbone, self.scratch).of(paths)
        flags = f"train.py --dataset coco --size small --backbone pixels --grid 0 --data-dir {self.scratch}".split()
        flags += ["--cache-dir", str(self.scratch), "--out-dir", str(self.scratch / "out")]
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, *flags], cwd=cli.ROOT, stderr=subprocess.PIPE, text=True) as process:
            try:
                next(line for line in process.stderr or () if re.search(r" [1-9]\d*/\d+ ", line))
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
                gigabytes = int(peak) * 1024 / 1e9
                yield f"COCO's size: training in {time.perf_counter() - began:.0f} s, peak {gigabytes:.1f} GB"
            finally:
                process.kill()

    def rows_in_proportion(self) -> Iterator[str]:
        """--input with CSV and page, each time from an empty cache. Ten rows are repeated, to spare the towers."""
        paths, pairs = self._to_check(10)
        captions = [pairs[0].wrong, *(pair.right for pair in pairs[1:])]
        ten = [dict(image_id=str(path), caption=caption) for path, caption in zip(paths, captions, strict=True)]
        file = self.scratch / "many.json"
        outputs = ["--output", self.scratch / "many.csv", "--html", self.scratch / "many.html"]
        for count in self.args.rows // 10, self.args.rows:
            file.write_text(json.dumps([ten[i % 10] for i in range(count)]))
            cache_dir = self.scratch / f"cache{count}"
            seconds, gigabytes = _time_and_memory(*self.sample, "--input", file, *outputs, "--cache-dir", cache_dir)
            yield f"--input of {count} rows: {seconds:.0f} s, with a peak of {gigabytes:.2f} GB"


PIPELINE = "shards", "memory", "ray_workers", "gpu_shards"  # the rows of bench_pipeline.py


def _pipeline_row(name: str, args: argparse.Namespace) -> Iterator[str]:
    from experiments.bench_pipeline import ROWS  # needs the extra `scale`

    return ROWS[name](args)


def main() -> None:
    parts = "checking folder smolvlm latency cold training precision base scoring scale".split()
    parts += ["rows_in_proportion", "gpu", *PIPELINE]
    parser = argparse.ArgumentParser(description=__doc__)
    dataset.add_arguments(parser)
    parser.add_argument("--checkpoint", type=Path, default=cli.BUNDLED)
    parser.add_argument("--baseline", type=Path, default=Path("out/everyday/baseline/trained.pt"))
    parser.add_argument("--compile", action="store_true", help="in the training rows")
    parser.add_argument("--photos", type=int, default=100, help="in the checking row")
    parser.add_argument("--rows", type=int, default=3200, help="in rows_in_proportion")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.only:
            for line in _pipeline_row(part, args) if part in PIPELINE else getattr(bench, part)():
                print(line, flush=True)


if __name__ == "__main__":
    cli.run(main)
