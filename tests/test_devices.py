"""What a CPU can show of the GPU path. `python -m experiments.gpu` runs the rest, on a GPU."""

import pickle
import shutil
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import train
from data import Vocabulary
from decap.captioner import Captioner, run_rows
from decap.cli import InputError
from decap.files.records import Record
from decap.settings import RECIPES
from decap.training.batches import OurBatches
from model import SIZES, DECap, Settings, best_device, load_checkpoint
from train import Trainer

CAPTIONS = [["a", "red", "square"], ["a", "blue", "circle", "above"]] * 8
VOCABULARY = Vocabulary({}).grown(CAPTIONS, 1)


def small(**changes):
    s = Settings(**SIZES["tiny"], batch_size=8, **changes)
    photos = [np.ones((2, 8), np.float16)] * len(CAPTIONS)
    return DECap(s, VOCABULARY, dict(shape=[2, 8])), OurBatches(CAPTIONS, photos, VOCABULARY, s)


def test_compiled_sampling_gives_the_same_captions(unseen, monkeypatch):
    model, rows, tokens = unseen
    graphs, rows = [], [Record(row.image_id) for row in rows[:4]]
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    captioner = Captioner(deepcopy(model), None)
    captioner.compile()
    found, expected = (run_rows(each, rows, tokens) for each in (captioner.model, model))
    assert [result.caption for result in found] == [result.caption for result in expected] and graphs


def test_a_process_noises_only_its_own_share(monkeypatch):
    batches = replace(small()[1], rank=1, world=4)
    example, calls = batches.example, []
    monkeypatch.setattr(batches, "example", lambda *args: calls.append(args) or example(*args))
    assert len([*islice(batches, 3)]) == 3 and len(calls) == 3 * 2


def test_too_little_shared_memory_is_said_instead_of_hanging(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    monkeypatch.setattr("os.path.isdir", lambda path: True)
    monkeypatch.setattr(train, "DataLoader", lambda *args, num_workers, **_: [num_workers])
    assert list(train.loader(small()[1], cuda=True)) == [0] and "--shm-size" in capsys.readouterr().err


def test_choosing_a_gpu_opens_none(monkeypatch):
    """On this CPU, opening one would raise."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert (best_device(), best_device("cuda:1")) == ("cuda", "cuda:1")
    with pytest.raises(InputError, match="none here"):
        best_device("cuda:2")


def test_an_fp16_overflow_is_skipped_but_endless_ones_stop_the_run():
    model, batches = small()
    trainer = Trainer(model, "cpu", precision="fp16")
    [[features, *rest]] = next(iter(batches))
    before = model.edit_fc.weight.clone()
    assert trainer.is_sound(trainer.step([(features * torch.inf, *rest)], 1e-3))
    assert torch.equal(model.edit_fc.weight, before)
    for _ in range(17):
        losses = trainer.step([(features * torch.inf, *rest)], 1e-3)
    assert not trainer.is_sound(losses)


def test_a_bf16_run_resumes_to_the_same_weights(fit, own, tmp_path):
    own += ["--precision", "bf16", "--width", 64, "--layers", 1]
    fit(*own, "--out-dir", tmp_path / "whole", "--max-steps", 4)
    fit(*own, "--out-dir", tmp_path / "broken", "--max-steps", 2)
    own.remove("--precision")
    own.remove("bf16")
    fit(*own, "--out-dir", tmp_path / "broken", "--max-steps", 4, "--resume")
    whole, broken = (load_checkpoint(tmp_path / name / "last.pt")[0].state_dict() for name in ("whole", "broken"))
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


@pytest.mark.parametrize("recipe", RECIPES)
def test_where_there_is_no_fork_workers_are_sent_their_batches(monkeypatch, recipe):
    monkeypatch.delattr("os.fork")
    batches = small(**RECIPES[recipe])[1]
    monkeypatch.setattr(train, "DataLoader", lambda *args, multiprocessing_context, **_: [multiprocessing_context])
    assert list(train.loader(batches, cuda=False, workers=1)) == [None]
    [here], [there] = next(iter(batches)), next(iter(pickle.loads(pickle.dumps(batches))))
    assert all(map(torch.equal, here, there))


def test_no_mps_device_is_asked_for_foreach_clipping(monkeypatch):
    model, batches = small()
    trainer, asked = Trainer(model, "cpu"), []
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *args, foreach: asked.append(foreach))
    zeros = torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda *args, device=None, **options: zeros(*args, **options))
    for trainer.device in "cpu", "mps", "mps:0":
        trainer.step([], 1e-3)
    assert asked == [True, False, False]


@pytest.mark.parametrize(
    "device, distributed, cause",
    [("cpu", False, "without torchrun"), ("mps", True, "without torchrun"), ("cuda", True, "--nproc-per-node 1")],
)
def test_processes_that_cannot_work_together_get_one_line(device, distributed, cause, monkeypatch):
    monkeypatch.setattr(train, "best_device", str)
    monkeypatch.setattr(torch.distributed, "is_available", lambda: distributed)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match=cause):
        train.own_place(device)


def test_one_process_trains_without_torch_distributed_and_takes_a_launchers_flag(fit, own, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "dist", SimpleNamespace(is_available=lambda: False))
    fit(*own, "--out-dir", tmp_path / "out", "--max-steps", 1, "--local-rank=0")
    assert load_checkpoint(tmp_path / "out" / "last.pt")[1]["step"] == 1
