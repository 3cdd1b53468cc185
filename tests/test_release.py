"""What users stored with each release opens whole. Each folder of release/ was written by that release's own code."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache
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


def recorded(name):
    """Values that release 0.4 computed in float32, on its own checkpoints and on all the earlier ones."""
    return json.loads((STORED / "0.4" / f"{name}.json").read_text())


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
    stored["settings"].pop("drafts", None)  # now only a flag
    if not stored["settings"].get("gist"):  # then the last rows of this matrix were never read
        stored["settings"].pop("gist", None)
        used = slice(-model.settings.width)
        stored["weights"]["visual_kv.weight"] = stored["weights"]["visual_kv.weight"][used]
        for moments in [stored["training"]["optimizer"]["state"][2]] if "optimizer" in training else []:
            moments.update(exp_avg=moments["exp_avg"][used], exp_avg_sq=moments["exp_avg_sq"][used])
    found = dict(settings=asdict(model.settings), vocabulary=model.vocabulary.counts, backbone=model.backbone)
    found |= dict(format=stored["format"], weights=model.state_dict(), judge=model.judge, training=training)
    for part in stored:
        assert is_within(stored[part], found[part]), part
    assert (model.judge is not None) == (file.stem == "judged")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The file of such a name as 0.3/judged.pt. A release's bundled model, 0.3/bundled, is read from the history."""

    @cache
    def file_of(name):
        release, model = name.split("/")
        if model != "bundled":
            return STORED / name
        if release == "0.1":
            return ASSETS / "flickr8k.pt"
        path = tmp_path_factory.mktemp("bundled") / "everyday.pt"
        with path.open("wb") as file:
            if subprocess.run(["git", "show", small.BUNDLED[release]], cwd=ROOT, stdout=file).returncode:
                pytest.skip("this copy has no history")
        return path

    return file_of


@pytest.mark.parametrize("name", recorded("logits"))
def test_a_checkpoints_network_gives_the_same_logits(name, checkpoint):
    model, _ = load_checkpoint(checkpoint(name))
    assert small.logits(model) == pytest.approx(recorded("logits")[name], abs=1e-3)


def data_of(file, folder, monkeypatch):
    """Draws a run's data set again, beside the cache that the run had. Gives train.py's flags for them."""
    release, recipe = file.parent.name, file.stem.removeprefix("last_")
    if release == "0.1":
        return small.squares(folder)
    if recipe == "alone":
        return small.named_set(folder)
    shutil.copytree(file.parent / "run_cache", folder / "cache")
    monkeypatch.setattr(vision.Backbone, "pixels", never)
    if release == "0.4" and recipe not in ("default", "detailed"):
        return small.named_set(folder)
    monkeypatch.setattr(vision.Backbone, "_text_tower", staticmethod(small.text_tower))
    return small.shop(folder, with_texts=recipe == "default")


def stopped_at(file, folder):
    """Makes `folder` the --out-dir that held this last.pt. Gives the model and the state."""
    folder.mkdir()
    for name in "best", "last":
        stored = file.with_name(file.name.replace("last", name))
        if stored.exists():
            shutil.copy(stored, folder / f"{name}.pt")
    return load_checkpoint(folder / "last.pt")


@each("*/last_*.pt")
def test_a_half_done_run_goes_on_from_its_weights_optimizer_and_step(file, fit, tmp_path, monkeypatch):
    old, before = stopped_at(file, tmp_path / "out")
    fit(*data_of(file, tmp_path, monkeypatch), "--resume", "--max-steps", before["step"] + 1)
    new, after = load_checkpoint(tmp_path / "out" / "last.pt")

    assert after["step"] == before["step"] + 1 and after["log"][:-1] == before["log"] and new.settings == old.settings
    moves = [float((weight - old.state_dict()[name]).float().abs().max()) for name, weight in new.state_dict().items()]
    assert 0 < max(moves) < 2 * old.settings.lr  # Adam moves a weight by about the learning rate at most
    for place, moments in before["optimizer"]["state"].items():
        now = after["optimizer"]["state"][place]
        assert now["step"] == moments["step"] + 1 and (now["exp_avg_sq"] >= 0.979 * moments["exp_avg_sq"]).all()
    if file.parent.name == "0.4":  # the same captions, noise and dropout as that release would have gone on with
        losses = [after["log"][-1][name] for name in ("edit_loss", "word_loss")]
        assert losses == pytest.approx(recorded("next_losses")[file.stem.removeprefix("last_")], abs=1e-3)


def assert_same_outcomes(captioner, release, model, photos, cache_dir):
    """Verdicts are as that release gave them, and suspicions as 0.4 did. Captions are those of sample.py's loop."""
    cases = [case for case in small.cases(release) if case["model"] == model]
    assert len(cases) >= 5
    settings = captioner.model.settings
    suspicions = []
    for case in cases:
        options = dict(case["options"], cache_dir=cache_dir, quick=True)
        changes = options.pop("settings", {})
        options["drafts"] = changes.pop("drafts", None)
        captioner.model.settings = replace(settings, **changes)
        with small.without_bf16():
            [result] = captioner.many([photos / case["photo"]], [case["given"]], **options)
        if "caption" in case:
            assert result.caption == case["caption"], case
        else:
            assert (result.suspicion > 0.5) == (case["suspicion"] > 0.5), case
            suspicions.append(result.suspicion)
    assert suspicions == pytest.approx(recorded("suspicions")[f"{release}/{model}"], abs=2e-3)


@pytest.mark.parametrize(("release", "cached_by"), [("0.1", "0.2"), ("0.2", "0.2"), ("0.4", "0.4")])
def test_a_bundled_model_gives_the_same_captions_and_suspicions(release, cached_by, checkpoint, tmp_path):
    cache_dir = shutil.copytree(STORED / cached_by / "cache", tmp_path / "cache")
    assert_same_outcomes(sample.load(checkpoint(f"{release}/bundled"), "cpu"), release, "bundled", ASSETS, cache_dir)


@each("*/judged.pt")
def test_a_users_own_judge_gives_the_same_suspicions(file, tmp_path, monkeypatch):
    monkeypatch.setattr(vision.Backbone, "__call__", small.photo_tower)
    monkeypatch.setattr(vision.Backbone, "_text_tower", staticmethod(small.text_tower))
    small.shop(tmp_path)
    assert_same_outcomes(sample.load(file, "cpu"), file.parent.name, "judged", tmp_path, None)


def test_the_model_of_0_1_takes_a_local_file_of_dinov2s_weights():
    from huggingface_hub import hf_hub_download

    from decap.images.dino import DINO, REVISION

    weights = hf_hub_download(DINO, "model.safetensors", revision=REVISION)
    captioner = sample.load(ASSETS / "flickr8k.pt", "cpu", backbone_weights=weights)
    assert captioner(ASSETS / "example.jpg").caption == "a man in a black shirt holding a video camera"


# Caches


@each("*/cache")
def test_a_cache_is_read_and_nothing_is_computed_again(file, checkpoint, tmp_path, monkeypatch):
    backbone = sample.load(checkpoint(f"{file.parent.name}/bundled"), "cpu").backbone
    cache_dir = shutil.copytree(file, tmp_path / "cache")
    monkeypatch.setattr(vision.Backbone, "__call__", never)
    monkeypatch.setattr(vision.Backbone, "_text_tower", never)
    photos = vision.cached(backbone, [ASSETS / "example.jpg", ASSETS / "cat.jpg"], cache_dir)
    [text] = backbone.embed(["a man is holding a camera"], cache_dir).numpy()
    man, cat = (tokens[0] @ text / np.linalg.norm(tokens[0].astype("f4")) for tokens in photos.values())
    assert man > cat + 0.05


def test_the_scripts_own_cache_is_read_and_no_photo_is_opened_again(tmp_path):
    model, _ = stopped_at(STORED / "0.4" / "last_alone.pt", tmp_path / "out")
    flags = small.named_set(tmp_path)
    (tmp_path / "cache").mkdir()
    for split, photos in small.photos_by_split(tmp_path).items():
        for photo in photos:  # spoilt, but with the size and the time that the cache goes by
            photo.write_bytes(bytes(photo.stat().st_size))
        shutil.copy(
            STORED / "0.4" / "npy" / f"{split}.npy", tmp_path / "cache" / small.npy_name(model.backbone, photos)
        )
    for script in "model noise train sample evaluate data".split():
        shutil.copy(ROOT / f"{script}.py", tmp_path)
    command = [sys.executable, "train.py", *flags, "--resume", "--device", "cpu", "--max-steps", "9"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | dict(PYTHONPATH=""), check=True)
    last = load_checkpoint(tmp_path / "out" / "last.pt")[1]["log"][-1]
    assert [last["edit_loss"], last["word_loss"]] == pytest.approx(recorded("next_losses")["alone"], abs=1e-3)


# Decisions


@pytest.fixture
def sheet(tmp_path):
    """sample.py's flags for the caption file that the decisions are about."""
    (tmp_path / "captions.csv").write_bytes(small.SHEET.encode())
    return "--input", tmp_path / "captions.csv", "--images", ASSETS


@each("*/decisions.json")
def test_an_export_is_written_back_as_it_was(file, command, sheet, tmp_path):
    moved = ["--other-data-set"] * ("data_set" in file.read_text("utf-8"))  # it was made in another folder
    *_, status = command("sample.py", *sheet, *moved, "--reviewed", file, "--write-back", tmp_path / "fixed.csv")
    assert status == 0
    assert (tmp_path / "fixed.csv").read_bytes() == file.with_name("reviewed.csv").read_bytes() != small.SHEET.encode()


@each("*/storage.json")
def test_the_decisions_in_a_browser_are_all_there(file, tab, command, sheet, tmp_path):
    model = "--checkpoint", STORED / "0.1" / "last_default.pt", "--cache-dir", tmp_path / "cache"
    command("sample.py", *sheet, *model, "--html", tmp_path / "page.html")
    tab.goto((tmp_path / "page.html").as_uri())
    stored = json.loads(file.read_text())
    tab.evaluate("stored => Object.entries(stored).forEach((pair) => localStorage.setItem(...pair))", stored)
    tab.reload()
    for offer in tab.locator("#offers button").all()[:1]:
        offer.click()
    with tab.expect_download() as download:
        tab.click("#export")

    def decisions(file):
        entries = json.loads(file.read_bytes())
        return [(entry["row"], entry["original"], entry["caption"], entry.get("typed")) for entry in entries]

    assert decisions(download.value.path()) == decisions(file.with_name("decisions.json"))


# Shards


@each("*/results")
def test_shards_results_and_copies_are_taken_up_by_the_same_command(file, command, tmp_path):
    pq = pytest.importorskip("pyarrow.parquet", reason="shards need the extra `scale`")
    pytest.importorskip("webdataset", reason="shards need the extra `scale`")
    old = file.parent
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
