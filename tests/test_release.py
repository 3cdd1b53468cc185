"""Version 0.1 keeps working: its names, its flags, its checkpoints and their captions.

What is expected was written by that version's own code: see release/freeze.py.
"""

import json
from importlib import import_module

import pytest
import torch
from release import observe

import sample


def frozen(name):
    return json.loads((observe.HERE / f"{name}.json").read_text())


NAMES, FLAGS, OUTCOMES, CALLS, RUNS = map(frozen, ["names", "flags", "outcomes", "calls", "runs"])


def near(expected, tolerance=1e-3):
    """Equal to this, but for the last digits of its floats, which differ between CPUs."""
    if isinstance(expected, float):
        return pytest.approx(expected, abs=tolerance)
    if isinstance(expected, list):
        return [near(each, tolerance) for each in expected]
    if isinstance(expected, dict):
        return {key: near(each, tolerance) for key, each in expected.items()}
    return expected


@pytest.fixture(scope="module")
def old_model():
    return observe.flickr8k()


def takes_the_old_arguments(new, old):
    """Whether each call that fitted the `old` parameters, by position or by name, fits the `new` ones."""
    for i, (name, kind, optional) in enumerate(old):
        if kind.startswith("VAR_"):
            continue  # what it passed on is tested by calling it
        if i >= len(new) or new[i][:2] != [name, kind] or (optional and not new[i][2]):
            return False
    old_names = [name for name, _, _ in old]
    return all(optional or name in old_names for name, _, optional in new)


def test_a_renamed_moved_or_newly_required_parameter_is_noticed():
    old = observe.parameters(lambda a, b=1: None)
    assert takes_the_old_arguments(observe.parameters(lambda a=0, b=2, c=3, *, d=4: None), old)
    for new in lambda a: 0, lambda x, b=1: 0, lambda a, c=0, b=1: 0, lambda a, b: 0, lambda a, b=1, *, c: 0:
        assert not takes_the_old_arguments(observe.parameters(new), old)


@pytest.mark.parametrize("module", NAMES)
def test_every_name_is_there_and_takes_its_old_arguments(module):
    if module.startswith("experiments"):
        pytest.importorskip("matplotlib")
    broken = []
    for name, old in NAMES[module].items():
        owner, _, member = name.rpartition(".")
        home = getattr(import_module(module), owner, None) if owner else import_module(module)
        if not hasattr(home, member) and member not in getattr(home, "__dataclass_fields__", ()):
            broken.append(f"{name} is gone")
        elif old is not None and not takes_the_old_arguments(observe.parameters(getattr(home, member)), old):
            broken.append(f"{name} took {[parameter[0] for parameter in old]}")
    assert broken == []


def test_objects_keep_their_attributes_and_an_edit_unpacks_into_four():
    for name, instance in observe.instances().items():
        assert [each for each in RUNS["attributes"][name] if not hasattr(instance, each)] == [], name
    assert tuple(sample.Edit("DELETE", 1)) == ("DELETE", 1, None, 1.0)


@pytest.mark.parametrize("script", FLAGS)
def test_every_flag_is_there_and_takes_its_old_values(script):
    if script.startswith("experiments"):
        pytest.importorskip("matplotlib")
    old, new = FLAGS[script], observe.flags(script)
    assert [flag for flag in old if flag not in new] == []
    for flag, (count, choices, required) in new.items():
        if flag not in old:
            assert not required, flag
            continue
        old_count, old_choices, was_required = old[flag]
        assert count == old_count or (old_count is None and count in ("?", "+", "*")), flag
        assert not choices or (old_choices and set(old_choices) <= set(choices)), flag
        assert was_required or not required, flag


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
    monkeypatch.setattr("decap.batches.Batches", import_module("compat")._FirstBatches)  # new runs draw other noise
    assert observe.training_calls(recipe) == near(RUNS[f"{recipe} calls"], 2e-4)


def test_batches_of_a_new_run_take_the_old_arguments_and_hold_as_many_captions():
    def sizes(calls):
        return calls["per_epoch"], [[(len(part), len(part[1])) for part in parts] for parts in calls["batches"]]

    assert sizes(observe.training_calls("default")) == sizes(RUNS["default calls"])


@pytest.mark.parametrize("recipe", observe.RECIPES)
def test_a_run_that_it_began_resumes_to_the_same_weights(recipe, tmp_path):
    if recipe == "default" and observe.dropout_mask() != RUNS["dropout"]:
        pytest.skip("this build of PyTorch draws other dropout masks")
    assert observe.resumed(recipe, tmp_path) == near(RUNS[f"{recipe} resumed"], 2e-4)
