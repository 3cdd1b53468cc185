"""What a CPU can show of the GPU path. `python -m experiments.gpu` runs the rest, on a GPU."""

import pickle
import shutil
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import train
from data import Vocabulary
from decap.captioner import run_rows
from decap.cli import InputError
from decap.files.records import Record
from decap.recipe import shortlist
from decap.recipe.decoding import Decoding
from decap.recipe.network import OurDECap
from decap.settings import RECIPES, Settings
from decap.training.batches import OurBatches
from decap.training.devices import workers_for
from model import SIZES, best_device, load_checkpoint
from train import Trainer

CAPTIONS = [["a", "red", "square"], ["a", "blue", "circle", "above"]] * 8
VOCABULARY = Vocabulary({}).grown(CAPTIONS, 1)


def small(**changes):
    s = Settings(**SIZES["tiny"], batch_size=8, **changes)
    photos = [np.ones((2, 8), np.float16)] * len(CAPTIONS)
    return OurDECap(s, VOCABULARY, dict(shape=[2, 8])), OurBatches(CAPTIONS, photos, VOCABULARY, s)


def test_compiled_sampling_gives_the_same_captions_from_one_graph(unseen, monkeypatch):
    model, rows, tokens = unseen
    graphs = []
    compiled = torch.compile(OurDECap.encode, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    monkeypatch.setattr(shortlist, "_compiled", lambda: compiled)
    rows = [Record(row.image_id) for row in rows[:4]]
    found = run_rows(model, rows, tokens, options=replace(Decoding.of(model.settings), compiled=True))
    assert [result.caption for result in found] == [result.caption for result in run_rows(model, rows, tokens)]
    assert len(graphs) == 1


def test_drafts_share_one_copy_of_their_photo(unseen, monkeypatch):
    model, rows, tokens = unseen
    encode, sizes = model.encode, set()
    monkeypatch.setattr(model, "encode", lambda p, ids, t: sizes.add((len(p), len(ids))) or encode(p, ids, t))
    run_rows(model, rows[:2], tokens, options=replace(Decoding.of(model.settings), drafts=3))
    assert sizes == {(2, 6)}


def test_a_process_noises_only_its_own_share(monkeypatch):
    batches = replace(small()[1], rank=1, world=4)
    example, calls = batches.example, []
    monkeypatch.setattr(batches, "example", lambda *args: calls.append(args) or example(*args))
    assert len([*islice(batches, 3)]) == 3 and len(calls) == 3 * 2


def test_too_little_shared_memory_is_said_instead_of_hanging(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    monkeypatch.setattr("os.path.isdir", lambda path: True)
    assert workers_for(None, 1000, cuda=True) == 0 and "--shm-size" in capsys.readouterr().err
    with pytest.raises(InputError, match="--workers"):
        workers_for(2, 1000, cuda=True)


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
    assert list(batches.loader(cuda=False, workers=1)) == [None]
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
