"""Version 0.1 keeps working: its checkpoints, their captions, and its half-done runs.

What is expected was written by that version's own code.
"""

import pytest
from release import observe
from release.expected import frozen, near

import sample

OUTCOMES, RUNS = (frozen("0.1", name) for name in ("outcomes", "runs"))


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


def test_dinov2s_weights_without_a_checkpoint_still_load_the_flickr8k_model():
    from huggingface_hub import hf_hub_download

    revision = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    weights = hf_hub_download("facebook/dinov2-small", "model.safetensors", revision=revision)
    captioner = sample.load(device="cpu", backbone_weights=weights)
    captions = [captioner(observe.PHOTO, given).caption for given in ("", "A dog is holding a camera.")]
    assert captions == RUNS["example"]


@pytest.mark.parametrize("recipe", observe.RECIPES)
def test_a_run_that_it_began_goes_on(recipe, tmp_path):
    observe.assert_it_went_on(*observe.resumed(observe.stopped(recipe), observe.small_set(tmp_path), tmp_path))
