"""What users stored with each release opens whole. Each folder of release/ was written by that release's own code."""

import json
import shutil
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from browsing import browser, only_tab, tab  # noqa: F401 (fixtures)
from release import small

import sample
from decap.cli import ROOT
from decap.images import vision
from model import load_checkpoint

STORED = Path(__file__).resolve().parent / "release"
ASSETS = ROOT / "assets"


def each(pattern):
    files = sorted(STORED.glob(pattern))
    return pytest.mark.parametrize("file", files, ids=[file.relative_to(STORED).as_posix() for file in files])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def never(*given):
    pytest.fail("it was computed again")


# Checkpoints and runs


def is_within(stored, found):
    if isinstance(stored, dict):
        return all(key in found and is_within(value, found[key]) for key, value in stored.items())
    return torch.equal(stored, found) if isinstance(stored, torch.Tensor) else stored == found


@each("*/*.pt")
def test_a_checkpoint_keeps_all_that_it_holds(file):
    stored = torch.load(file, weights_only=True)
    model, training = load_checkpoint(file)
    found = dict(settings=asdict(model.settings), vocabulary=model.vocabulary.counts, backbone=model.backbone)
    found |= dict(format=stored["format"], weights=model.state_dict(), judge=model.judge, training=training)
    for part in stored:
        assert is_within(stored[part], found[part]), part
    assert (model.judge is not None) == (file.stem == "judged")


@each("*/last_*.pt")
def test_a_half_done_run_goes_on_from_its_weights_optimizer_and_step(file, fit, tmp_path, monkeypatch):
    if file.parent.name == "0.1":
        flags = small.squares(tmp_path)
    else:
        flags = small.shop(tmp_path, with_texts=file.stem == "last_default")
        shutil.copytree(file.parent / "run_cache", tmp_path / "cache")
        monkeypatch.setattr(vision.Backbone, "__call__", never)
        monkeypatch.setattr(vision.Backbone, "_text_tower", staticmethod(small.text_tower))
    (tmp_path / "out").mkdir()
    old, before = load_checkpoint(Path(shutil.copy(file, tmp_path / "out" / "last.pt")))
    fit(*flags, "--resume", "--max-steps", before["step"] + 1)
    new, after = load_checkpoint(tmp_path / "out" / "last.pt")

    assert after["step"] == before["step"] + 1 and after["log"][:-1] == before["log"] and new.settings == old.settings
    moves = [float((weight - old.state_dict()[name]).float().abs().max()) for name, weight in new.state_dict().items()]
    assert 0 < max(moves) < 2 * old.settings.lr  # Adam moves a weight by about the learning rate at most
    for place, moments in before["optimizer"]["state"].items():
        now = after["optimizer"]["state"][place]
        assert now["step"] == moments["step"] + 1 and (now["exp_avg_sq"] >= 0.979 * moments["exp_avg_sq"]).all()


@pytest.fixture
def bundled_with(tmp_path):
    """The model that a release came with. Those that are no longer in assets/ are read from the history."""

    def load(release):
        if release == "0.1":
            return sample.load(ASSETS / "flickr8k.pt", "cpu")
        commit = {"0.2": "c08631a", "0.3": "4a7f4a9"}[release]
        with (tmp_path / "everyday.pt").open("wb") as file:
            if subprocess.run(["git", "show", f"{commit}:assets/everyday.pt"], cwd=ROOT, stdout=file).returncode:
                pytest.skip("this copy has no history")
        return sample.load(tmp_path / "everyday.pt", "cpu")

    return load


def assert_same_outcomes(captioner, release, model, photos, cache_dir):
    """A first look is held to its verdict, and about to its suspicion. Its edits are for each release to say."""
    cases = map(json.loads, (STORED / release / "outcomes.jsonl").read_text().splitlines())
    cases = [case for case in cases if case["model"] == model]
    assert len(cases) >= 5
    settings = captioner.model.settings
    for case in cases:
        options = dict(case["options"], cache_dir=cache_dir, quick=True)
        captioner.model.settings = replace(settings, **options.pop("settings", {}))
        [result] = captioner.many([photos / case["photo"]], [case["given"]], **options)
        if "caption" in case:
            assert result.caption == case["caption"], case
        else:
            assert (result.suspicion > 0.5) == (case["suspicion"] > 0.5), case
            assert result.suspicion == pytest.approx(case["suspicion"], abs=0.2), case


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_bundled_model_gives_the_same_captions_and_verdicts(release, bundled_with, tmp_path):
    cache_dir = shutil.copytree(STORED / "0.2" / "cache", tmp_path / "cache")
    assert_same_outcomes(bundled_with(release), release, "bundled", ASSETS, cache_dir)


@each("*/judged.pt")
def test_a_users_own_judge_gives_the_same_verdicts(file, tmp_path, monkeypatch):
    monkeypatch.setattr(vision.Backbone, "__call__", small.photo_tower)
    monkeypatch.setattr(vision.Backbone, "_text_tower", staticmethod(small.text_tower))
    small.shop(tmp_path)
    assert_same_outcomes(sample.load(file, "cpu"), file.parent.name, "judged", tmp_path, None)


def test_dinov2s_weights_without_a_checkpoint_still_load_the_model_of_0_1():
    from decap.images.pinned import DINO, hub_file

    captioner = sample.load(device="cpu", backbone_weights=hub_file(DINO))
    assert captioner(ASSETS / "example.jpg").caption == "a man in a black shirt holding a video camera"


# Caches


@each("*/cache")
def test_a_cache_is_read_and_nothing_is_computed_again(file, bundled_with, tmp_path, monkeypatch):
    backbone = bundled_with(file.parent.name).backbone
    cache_dir = shutil.copytree(file, tmp_path / "cache")
    monkeypatch.setattr(vision.Backbone, "__call__", never)
    monkeypatch.setattr(vision.Backbone, "_text_tower", never)
    photos = vision.cached(backbone, [ASSETS / "example.jpg", ASSETS / "cat.jpg"], cache_dir)
    [text] = backbone.embed(["a man is holding a camera"], cache_dir).numpy()
    man, cat = (tokens[0] @ text / np.linalg.norm(tokens[0].astype("f4")) for tokens in photos.values())
    assert man > cat + 0.05


# Decisions


@pytest.fixture
def sheet(tmp_path):
    """sample.py's flags for the caption file that the decisions are about."""
    (tmp_path / "captions.csv").write_bytes(small.SHEET.encode())
    return "--input", tmp_path / "captions.csv", "--images", ASSETS


@each("*/decisions.json")
def test_an_export_is_written_back_as_it_was(file, command, sheet, tmp_path):
    *_, status = command("sample.py", *sheet, "--reviewed", file, "--write-back", tmp_path / "fixed.csv")
    assert status == 0
    assert (tmp_path / "fixed.csv").read_bytes() == file.with_name("reviewed.csv").read_bytes() != small.SHEET.encode()


def test_the_decisions_in_a_browser_are_all_there(tab, command, sheet, tmp_path):
    model = "--checkpoint", STORED / "0.1" / "last_default.pt", "--cache-dir", tmp_path / "cache"
    command("sample.py", *sheet, *model, "--html", tmp_path / "page.html")
    tab.goto((tmp_path / "page.html").as_uri())
    stored = json.loads((STORED / "0.3" / "storage.json").read_text())
    tab.evaluate("stored => Object.entries(stored).forEach((pair) => localStorage.setItem(...pair))", stored)
    tab.reload()
    for offer in tab.locator("#offers button").all()[:1]:
        offer.click()
    with tab.expect_download() as download:
        tab.click("#export")

    def decisions(file):
        entries = json.loads(file.read_bytes())
        return [(entry["row"], entry["original"], entry["caption"], entry.get("typed")) for entry in entries]

    assert decisions(download.value.path()) == decisions(STORED / "0.3" / "decisions.json")


# Shards


def test_shards_results_and_copies_are_taken_up_by_the_same_command(command, tmp_path, monkeypatch):
    pq = pytest.importorskip("pyarrow.parquet", reason="shards need the extra `scale`")
    pytest.importorskip("webdataset", reason="shards need the extra `scale`")
    old = STORED / "0.3"
    shards, results, fixed = (shutil.copytree(old / name, tmp_path / name) for name in ("shards", "results", "fixed"))
    flags = "--input", shards, "--output-dir", results, "--write-back", fixed
    _, messages, status = command("sample.py", "--checkpoint", STORED / "0.1" / "last_default.pt", *flags)
    assert status == 1 and "2 done before" in messages and "2 failed" in messages  # each has a row that is no photo
    for name in "a.parquet", "b.parquet":
        stored = pq.read_table(old / "results" / name)
        assert pq.read_table(results / name).select(stored.column_names).to_pylist() == stored.to_pylist()
    assert pq.read_table(fixed / "a.parquet").equals(pq.read_table(old / "fixed" / "a.parquet"))
    assert contents(fixed).keys() == contents(old / "fixed").keys()
    assert contents(fixed)["b.tar"] == contents(old / "fixed")["b.tar"]
