"""Fitting a judge, and training on planted mistakes. The model is a toy one, on made-up features."""

import random
from dataclasses import replace

import pytest
import torch
from release import small

from decap.captioner import run_rows
from decap.checking import fit_judge
from decap.english.text import words
from decap.files.records import Record
from decap.recipe.corpus import Corpus
from decap.recipe.planting import planter_for
from decap.training.batches import OurBatches
from model import load_checkpoint, save_checkpoint
from noise import KEEP, OPS


@pytest.fixture
def toy():
    model, tokens = small.judged("0.2")
    records = [Record(photo, text.format(photo)) for photo in tokens for text in ("a {} for sale", "this is a {}")]
    texts = Corpus(records, tokens)
    texts.add(records, tokens)
    return model, texts


def test_a_judge_of_version_0_2_grows_into_one_of_today(toy):
    model, texts = toy
    clues = len(model.judge["words.mean"])
    model.judge = fit_judge.fitted(model, texts, small.text_tower)
    assert len(model.judge["words.mean"]) > clues

    rows = [Record("red lamp", given=f"a {colour} lamp for sale") for colour in ("red", "blue")]
    right, wrong = run_rows(model, rows, texts.tokens, caution=0.3, embed=small.text_tower)
    assert right.caption == wrong.caption == "a red lamp for sale"
    assert right.suspicion < 0.5 < wrong.suspicion


def test_a_judge_is_fitted_on_the_runs_device_and_stored_from_the_cpu(toy, tmp_path, monkeypatch):
    model, texts = toy
    save_checkpoint(tmp_path / "best.pt", model)
    devices = []
    monkeypatch.setattr(fit_judge, "fitted", lambda own, *_: devices.append(own.segment.device.type) or model.judge)
    fit_judge.add_judge(tmp_path / "best.pt", texts, small.text_tower, "meta")
    stored, training = load_checkpoint(tmp_path / "best.pt")
    assert devices == ["meta"] and training["judge_fitted"] and torch.equal(stored.segment, model.segment)


def test_a_planted_example_is_right_or_wrong_in_one_place(toy):
    model, texts = toy
    s = replace(model.settings, told=0.0, planted=1.0)
    batches = OurBatches(texts.captions, texts.photos, model.vocabulary, s, planter=planter_for(model, texts))
    i = texts.captions.index(words("this is a red lamp"))
    examples = [batches.example(i, random.Random(seed)) for seed in range(40)]
    same_length = [example for example in examples if len(example.ids) == 6]
    assert {sum(op != OPS.index(KEEP) for op in example.ops) for example in same_length} == {0, 1}
