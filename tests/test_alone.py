"""The seven files, copied to an empty folder, are the paper's method, whole. The package builds on them, one way."""

import json
import socket
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import data
import sample
import train
from decap.captioner import run_rows
from decap.cli import ROOT
from decap.files.records import Record
from decap.recipe.network import OurDECap
from decap.settings import RECIPES, Settings
from decap.training.batches import OurBatches
from model import SIZES, DECap, load_checkpoint

STORED = ROOT / "tests" / "release"
PICTURE = "cache/shapes/4399.png"
RIGHT = "a yellow circle above a blue circle"


def test_the_copy_learns_the_toy(alone):
    assert json.loads(alone("evaluate.py --dataset shapes --json").stdout)["CIDEr"] > 800


def test_it_writes_corrects_holds_control_words_and_shows_its_trace(alone):
    *trace, caption = alone(f"sample.py --image {PICTURE} --steps 10 --trace").stdout.splitlines()
    assert caption == RIGHT and len(trace) == 11 and "[" in trace[1]
    assert alone(f"sample.py --image {PICTURE} --caption '{RIGHT.replace('yellow', 'red')}'").stdout == RIGHT + "\n"
    samples = alone(f"sample.py --image {PICTURE} --control zebra --samples 4 --temperature 5").stdout.splitlines()
    assert len(samples) == 4 and len(set(samples)) > 1 and all("zebra" in each.split() for each in samples)


@pytest.mark.parametrize(
    "line",
    [
        "train.py --dataset shapes --recipe default",
        f"sample.py --image {PICTURE} --checkpoint {ROOT / 'assets' / 'flickr8k.pt'}",
    ],
)
def test_what_needs_the_package_gets_one_line_that_says_so(alone, line):
    done = alone(line, check=False)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "needs the package" in done.stderr


def test_a_checkpoint_of_the_papers_recipe_opens_on_both_sides(alone, monkeypatch):
    assert sample.load(alone.folder / "out" / "best.pt", "cpu")(alone.folder / PICTURE).caption == RIGHT
    file = STORED / "0.3" / "last_paper.pt"
    ours, _ = load_checkpoint(file)
    monkeypatch.setattr("model.package", lambda module: None)
    plain, _ = load_checkpoint(file)
    assert type(plain) is DECap and (plain.settings.frequent, plain.settings.paced, plain.settings.repeat) == (0, 0, 0)
    inputs = torch.randn(1, *ours.backbone["shape"]), torch.tensor([[1, 5, 6]]), torch.tensor([3]), torch.tensor([1])
    assert all(map(torch.equal, plain(*inputs), ours(*inputs)))


def test_alone_a_resumed_run_under_torchrun_ends_as_the_packages_run_of_the_papers_recipe(alone, fit, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--dataset shapes --recipe paper --device cpu --cache-dir {alone.folder / 'cache'}"
    alone(f"train.py {flags} --out-dir {tmp_path / 'alone'} --max-steps 1")
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    alone(f"{torchrun} train.py {flags} --out-dir {tmp_path / 'alone'} --max-steps 2 --resume")
    fit(*flags.split(), "--out-dir", tmp_path / "ours", "--max-steps", 2)
    one, two = (load_checkpoint(tmp_path / name / "last.pt")[1]["optimizer"]["state"] for name in ("ours", "alone"))
    assert all(two[i]["step"] == 2 and torch.allclose(one[i]["exp_avg"], two[i]["exp_avg"], atol=1e-4) for i in one)
    assert one[0]["exp_avg"].abs().max() > 1e-3


# A change to a script shows under every recipe


def changed(monkeypatch, script, function, old, new):
    """The function, as it would be after that change to the script's text."""
    source = (ROOT / f"{script.__name__}.py").read_text("utf-8")
    assert source.count(old) == 1
    monkeypatch.setitem(sys.modules, "fork", fork := type(sys)("fork"))
    exec(source.replace(old, new), vars(fork))
    monkeypatch.setattr(script, function, getattr(fork, function))


def untrained(recipe):
    captions = [["a", "red", "square"], ["a", "blue", "circle", "above", "it"]] * 4
    s = Settings(**RECIPES[recipe] | SIZES["tiny"] | dict(batch_size=8))
    torch.manual_seed(0)
    model = OurDECap(s, data.Vocabulary({}).grown(captions, 1), dict(shape=[2, 8])).eval()
    model.edit_fc.bias.data[-1] = 9  # REPLACE
    return model, OurBatches(captions, [np.ones((2, 8), np.float16)] * 8, model.vocabulary, s)


ARGMAX = "logits.argmax(-1)", "torch.full_like(owners, len(SPECIALS))"  # always the vocabulary's first word


@pytest.mark.parametrize("given", ["", "a red square above it"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_change_to_the_choice_of_word_shows(recipe, given, monkeypatch):
    model, batches = untrained(recipe)
    changed(monkeypatch, sample, "predict", *ARGMAX)
    [result] = run_rows(model, [Record(0, given=given)], {0: batches.photos[0]}, steps=3)
    assert {edit.word for edits in result.edits for edit in edits} - {"an"} == {"a"}


def test_it_shows_for_the_bundled_model_too(bundled, monkeypatch):
    changed(monkeypatch, sample, "predict", *ARGMAX)
    options = replace(sample.Decoding.of(bundled.model.settings), mend=False)
    [result] = run_rows(bundled.model, [Record(0)], {0: np.ones(bundled.model.backbone["shape"])}, options=options)
    assert len(set(result.caption.split())) == 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_change_to_the_noise_the_loss_or_the_encoder_shows(recipe, monkeypatch):
    def losses():
        model, batches = untrained(recipe)
        return train.Trainer(model, "cpu").step(next(iter(batches)), 0.0)

    before = losses()
    assert torch.equal(losses(), before)
    for owner, name, change in [
        (train, "losses", lambda old: lambda *args: 2 * old(*args)),
        (sys.modules["noise"], "schedule", lambda old: lambda *args: (1.0, 0.0, 0.0)),
        (DECap, "embed", lambda old: lambda *args: -old(*args)),
        (DECap, "see", lambda old: lambda *args: -old(*args)),
        (DECap, "word_logits", lambda old: lambda *args: -old(*args)),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, change(getattr(owner, name)))
            assert not torch.equal(losses(), before), name
