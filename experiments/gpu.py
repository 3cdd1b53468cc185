"""The GPU checks and benchmark. They need no download and no data set.

    python -m experiments.gpu

It ends with a non-zero status if a check fails. With --device cpu --size tiny, it tries its own steps without a GPU.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

import sample
import train
from data import PAD, Vocabulary, has_bf16
from decap import cli, dataset
from decap.captioner import Captioner, run_rows
from decap.files.records import Record
from decap.training.batches import OurBatches
from model import SIZES, DECap, Settings, best_device, load_checkpoint
from train import POOL, Trainer, best_precision

CLIP_TOKENS = [197, 768]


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


def useful_flops(model: DECap, part: tuple[torch.Tensor, ...]) -> float:
    """Of the forward and backward matrix products, without the padding."""
    s = model.settings
    features, ids, *_, wanted = part
    B, _, C = features.shape
    V, D, W = len(model.visual_position), s.width, len(model.vocabulary.words)
    lengths = (ids != PAD).sum(1)
    blocks = lengths.sum() * s.layers * (4 * D * D + 2 * D * s.mlp)
    attention = (lengths * (lengths + V)).sum() * s.layers * 2 * D
    photos = B * V * s.layers * 2 * D * D
    return float(6 * (blocks + attention + photos + len(wanted) * D * W) + 4 * B * V * C * D)


def made_up_captions(count: int = 20_000) -> list[list[str]]:
    """As long as COCO's, and with as many words."""
    rng = random.Random(0)
    vocabulary = [f"w{i}" for i in range(10_000)]
    return [rng.choices(vocabulary, k=rng.randint(8, 13)) for _ in range(count)]


def training_speed(captions: list[list[str]], s: Settings, shape: list[int], device: str, compiled: bool) -> list[str]:
    cuda = device.startswith("cuda")
    model = DECap(s, Vocabulary({}).grown(captions, 1), dict(shape=shape))
    photo = np.random.randn(*shape).astype(np.float16)
    batches = OurBatches(captions, [photo] * len(captions), model.vocabulary, s)
    loader, alone = train.loader(batches, cuda), iter(batches)
    precision = best_precision(device, s)
    trainer = Trainer(model, device, compiled, precision)
    n = 8192 if cuda else 2048
    square = torch.randn(n, n, device=device, dtype=train.PRECISIONS[precision])
    flops = []

    def steps() -> None:
        for _ in range(POOL):
            parts = next(loader)
            trainer.step(parts, 1e-4)
            flops.append(useful_flops(model, parts[0]))

    step, product, batching = timed(
        steps, lambda: square @ square, lambda: [next(alone) for _ in range(POOL)], rounds=3
    )
    ours = statistics.mean(flops) * POOL / step / 1e9
    peer = 2 * n**3 / product / 1e9
    return [
        f"training on {device} in {precision}: {ours:.0f} GFLOP/s, matrix product {peer:.0f}: {ours / peer:.0%}",
        f"noising, targets and batching in one process: {batching / step:.1%} of a {step / POOL * 1000:.0f} ms step",
    ]


def compiled_copy(model: DECap) -> DECap:
    captioner = Captioner(deepcopy(model), None)
    captioner.compile()
    return captioner.model


def sampling_speed(captions: list[list[str]], s: Settings, device: str, compiled: bool) -> str:
    """Ten steps for one photo, from its features. The model has a time embedding, so all ten run."""
    model = DECap(s, Vocabulary({}).grown(captions, 1), dict(shape=CLIP_TOKENS)).to(device).eval()
    model = compiled_copy(model) if compiled else model
    tokens = {0: np.random.randn(*CLIP_TOKENS).astype(np.float16)}
    [seconds] = timed(lambda: run_rows(model, [Record(0)], tokens, 10), rounds=15)
    return f"ten steps at {s.layers} layers and batch 1: {1000 * seconds:.1f} ms"


def checks(device: str, folder: Path, epochs: int, compiled: bool) -> Iterator[tuple[str, bool]]:
    """On `shapes`."""

    def fit(name: str, *flags: str) -> tuple[DECap, dict[str, Any]]:
        common = [
            "--dataset=shapes",
            "--recipe=ours",
            f"--epochs={epochs}",
            f"--device={device}",
            f"--cache-dir={folder}",
        ]
        train.train(train.arguments([*common, f"--out-dir={folder / name}", *flags]))
        return load_checkpoint(folder / name / "last.pt")

    precisions = ["fp16"] * device.startswith("cuda") + ["bf16"] * has_bf16(device) or ["fp32"]
    for precision in precisions:
        model, state = fit(precision, f"--precision={precision}")
        first, last = state["log"][0]["word_loss"], state["log"][-1]["word_loss"]
        yield f"training in {precision}: the word loss falls from {first:.2f} to {last:.2f}", last < 0.6 * first

    fit("resumed", f"--precision={precision}", "--max-steps=70")
    again = fit("resumed", f"--precision={precision}", "--resume")[1]["log"][-1]["word_loss"]
    yield f"a resumed run ends at {again:.2f}", abs(again - last) < 0.1 * last  # a GPU's sums differ from run to run

    captioner = sample.load(folder / precision / "last.pt", "cpu")
    rows = [row for row in dataset.toy("shapes", folder / "shapes") if row.split == "test"]
    tokens = dataset.features_of(rows, folder / "shapes", captioner.backbone, folder)
    rows = [Record(row.image_id) for row in rows]
    expected = run_rows(model, rows, tokens)
    found = run_rows(compiled_copy(model.to(device)) if compiled else model.to(device), rows, tokens)
    same = np.mean([a.caption == b.caption for a, b in zip(expected, found, strict=True)])
    yield f"{same:.1%} of captions are the CPU's", bool(same >= 0.97)  # it rounds otherwise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", choices=SIZES, default="base", help="of the model that is timed")
    parser.add_argument("--epochs", type=int, default=10, help="of each check's run")
    parser.add_argument("--compile", action="store_true", help="use torch.compile, which takes minutes to start")
    args = parser.parse_args()
    device = best_device(args.device)

    captions = made_up_captions()
    s = Settings(**SIZES[args.size])
    print(sampling_speed(captions, s, device, args.compile), flush=True)
    for line in training_speed(captions, s, CLIP_TOKENS, device, args.compile):
        print(line, flush=True)
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for line, passed in checks(device, Path(folder), args.epochs, args.compile):
            print("ok    " if passed else "FAILED", line, flush=True)
            failed += not passed
    if failed:
        raise SystemExit(f"error: {failed} checks failed")


if __name__ == "__main__":
    cli.run(main)
