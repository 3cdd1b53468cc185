"""What users made with version 0.2 gives what it gave: checkpoints, a cache, an export of decisions, half-done runs.

What is expected was written by that version's own code.
"""

import shutil
import subprocess
from functools import partial

import pytest
from release import observe
from release import observe_0_2 as uses
from release.expected import frozen, near

import sample
from decap.cli import ROOT

OUTCOMES, RUNS = (frozen("0.2", name) for name in ("outcomes", "runs"))


@pytest.fixture
def cache_dir(tmp_path):
    return shutil.copytree(uses.HERE / "cache", tmp_path / "cache")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The model that version 0.2 came with. It is too large to keep twice, so it is read from the history."""
    path = tmp_path_factory.mktemp("0.2") / "everyday.pt"
    with path.open("wb") as file:
        if subprocess.run("git show c08631a:assets/everyday.pt", shell=True, cwd=ROOT, stdout=file).returncode:
            pytest.skip("this copy has no history")
    assert uses.sha256(path) == RUNS["bundled"]
    return path


@pytest.fixture(scope="module")
def everyday(checkpoint):
    return sample.load(checkpoint, "cpu")


def test_its_cache_is_read_and_nothing_is_computed_again(everyday, cache_dir):
    def sizes():
        return {
            file.name: file.stat().st_size for file in cache_dir.iterdir() if file.suffix in (".features", ".texts")
        }

    before = sizes()
    assert uses.cached_values(everyday, cache_dir) == near(RUNS["cached"], 1e-6)
    assert sizes() == before


def test_the_bundled_checkpoint_keeps_its_settings(checkpoint):
    assert RUNS["bundled settings"].items() <= observe.settings_of(checkpoint).items()


@pytest.mark.parametrize("work", OUTCOMES)
def test_the_bundled_model_gives_the_same_captions_and_verdicts(everyday, cache_dir, work):
    run = partial(everyday.run, tokens=uses.features(everyday, cache_dir), cache_dir=cache_dir)
    assert len(OUTCOMES[work]) >= 3
    for case, expected in OUTCOMES[work]:
        assert uses.outcome(run, **case) == near(expected), case


def test_a_users_own_checkpoint_with_a_judge_gives_the_same_verdicts():
    model, tokens = uses.small_judge()
    run = partial(sample.run, model, tokens=tokens, embed=uses.made_up_embed)
    assert {"kept", "changed"} <= {expected["status"] for _, expected in RUNS["verdicts"]}
    for case, expected in RUNS["verdicts"]:
        assert uses.outcome(run, **case) == near(expected), case


def test_its_export_of_decisions_is_written_back_as_it_was(command, tmp_path):
    flags = ["--reviewed", uses.HERE / "decisions.json", "--write-back", tmp_path / "fixed.csv"]
    *_, status = command("sample.py", *uses.sheet(tmp_path), *flags)
    assert status == 0
    assert (tmp_path / "fixed.csv").read_bytes().decode() == RUNS["written back"] != uses.SHEET


@pytest.mark.parametrize(("case", "expected"), RUNS["settings"])
def test_the_same_flags_give_the_same_settings(case, expected):
    found = uses.settings_for(**case)
    if not expected["paced"]:  # then nothing reads `sure`
        expected = {name: value for name, value in expected.items() if name != "sure"}
    assert {name: found[name] for name in expected} == near(expected, 1e-6), case


@pytest.mark.parametrize("recipe", observe.RECIPES)
def test_a_run_that_it_began_goes_on(recipe, tmp_path):
    """The default one has word evidence, borrowed captions, and stand-ins for captions without photos."""
    observe.assert_it_went_on(*uses.resumed(recipe, tmp_path))
