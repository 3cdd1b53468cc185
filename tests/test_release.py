"""Version 0.1 keeps working: its checkpoints, their captions, and its half-done runs.

What is expected was written by that version's own code: see release/freeze.py.
"""

from importlib import import_module

import pytest
import torch
from release import observe
from release.expected import frozen, near

import sample

OUTCOMES, CALLS, RUNS = (frozen("0.1", name) for name in ("outcomes", "calls", "runs"))


@pytest.fixture(scope="module")
def old_model():
    return observe.flickr8k()


def test_the_flickr8k_checkpoint_keeps_its_settings():
    assert RUNS["flickr8k settings"].items() <= observe.settings_of(observe.FLICKR8K).items()


@pytest.mark.parametrize("work", OUTCOMES)
def test_the_flickr8k_model_makes_the_same_edits(old_model, work):
    assert len(OUTCOMES[work]) >= 3
    for case, expected in OUTCOMES[work]:
        assert observe.outcome(*old_model, **case) == near(expected), case


@pytest.mark.parametrize("name", CALLS)
def test_the_samplers_parts_give_the_same_values(old_model, name):
    with torch.inference_mode():
        assert observe.plain(observe.low_level_calls(*old_model)[name]()) == near(CALLS[name])


def test_dinov2s_weights_without_a_checkpoint_still_load_the_flickr8k_model():
    from huggingface_hub import hf_hub_download

    revision = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    weights = hf_hub_download("facebook/dinov2-small", "model.safetensors", revision=revision)
    captioner = sample.load(device="cpu", backbone_weights=weights)
    captions = [captioner(observe.PHOTO, given).caption for given in ("", "A dog is holding a camera.")]
    assert captions == RUNS["example"]


def test_features_and_results_come_from_files_as_they_did(tmp_path):
    assert observe.file_calls(tmp_path) == near(RUNS["files"])


@pytest.mark.parametrize("recipe", observe.RECIPES)
def test_batches_and_the_trainers_steps_are_the_same_in_a_run_that_it_began(recipe, monkeypatch):
    monkeypatch.setattr(observe.batches, "Batches", import_module("compat")._FirstBatches)  # new runs draw other noise
    assert observe.training_calls(recipe) == near(RUNS[f"{recipe} calls"], 2e-4)


@pytest.mark.parametrize("recipe", observe.RECIPES)
def test_a_run_that_it_began_resumes_to_the_same_weights(recipe, tmp_path):
    if recipe == "default" and observe.dropout_mask() != RUNS["dropout"]:
        pytest.skip("this build of PyTorch draws other dropout masks")
    assert observe.resumed(recipe, tmp_path) == near(RUNS[f"{recipe} resumed"], 2e-4)
