"""The seven files, copied to an empty folder, are the paper's method, whole. Beside the package, they are the same."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import data
import sample
import train
from decap.captioner import run_rows
from decap.cli import ROOT
from decap.files.records import Record
from decap.settings import RECIPES
from decap.training.batches import OurBatches
from model import SIZES, DECap, Settings, load_checkpoint

STORED = ROOT / "tests" / "release"
PICTURE = "cache/shapes/4399.png"
RIGHT = "a yellow circle above a blue circle"


@pytest.fixture(scope="module")
def clone(alone, tmp_path_factory):
    """The same in a folder that also has the package. A run says which modules it has imported."""
    folder = tmp_path_factory.mktemp("clone")
    for name in "decap", "assets":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.pt"))
    for file in alone.folder.glob("*.py"):
        shutil.copy(file, folder)
    for name in "out", "cache":
        (folder / name).symlink_to(alone.folder / name)

    def run(line):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [sys.executable, "-v", *shlex.split(line)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout, set(re.findall(r"(?m)^import '([\w.]+)'", done.stderr))

    run.folder = folder
    return run


WRONG = "A RED circle, above a blue circle!"
COMMANDS = {  # each, and a pattern of what it prints
    f"sample.py --image {PICTURE} --steps 10 --trace": rf"start .*\n(step .*\n){{10}}{RIGHT}\n",
    f"sample.py --image {PICTURE} --steps 6 --caption '{WRONG}'": WRONG.replace("RED", "yellow") + "\n",
    f"sample.py --image {PICTURE} --control Zebra --samples 4 --temperature 5": r"(.*\bZebra\b.*\n){4}",
    "evaluate.py --dataset shapes --json": r'.*"CIDEr": (8|9|10)\d\d\..*\n',
    "train.py --help": r"(?s).*--dataset.*",
}


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_prints_the_same_alone_and_in_a_clone_without_importing_the_package(alone, clone, line):
    printed, modules = clone(line)
    assert printed == alone(line).stdout and re.fullmatch(COMMANDS[line], printed)
    assert "noise" in modules and "decap" not in modules


def test_training_with_the_mask_gives_the_same_weights_in_both(alone, clone, tmp_path):
    line = "train.py --dataset shapes --device cpu --max-steps 2 --told 0.5 --local 1 --blind 0.2 --timed 0 --out-dir "
    assert alone(line + str(tmp_path / "alone")).stderr.startswith("the paper's recipe with --told 0.5 --blind 0.2")
    assert "decap" not in clone(line + str(tmp_path / "clone"))[1]
    one, two = (load_checkpoint(tmp_path / name / "best.pt")[0].state_dict() for name in ("alone", "clone"))
    assert all(torch.equal(one[name], two[name]) for name in one) and (tmp_path / "clone" / "curves.png").exists()


def test_a_flag_that_a_fork_adds_works_in_a_clone_and_behind_the_door(clone):
    script = clone.folder / "sample.py"
    source = script.read_text("utf-8")
    flag = '    add("--trace"'
    fork = source.replace(flag, '    add("--length", type=int)\n' + flag)  # it sets the field of that name
    script.write_text(fork, "utf-8")
    try:
        line = f"sample.py --image {PICTURE} --length 3"
        trace, (row, modules) = clone(line + " --trace")[0], clone(line + " --json")
    finally:
        script.write_text(source, "utf-8")
    assert trace.splitlines()[0].split()[1:] == json.loads(row)["start"] and len(json.loads(row)["start"]) == 3
    assert trace.splitlines()[-1] == json.loads(row)["caption"] and "decap" in modules


@pytest.mark.parametrize("flags", [[], ["--steps", 6, "--caption", WRONG], ["--control", "Zebra", "7:blue"]])
def test_json_and_a_second_photo_change_no_caption(alone, command, flags, monkeypatch):
    monkeypatch.chdir(alone.folder)
    caption, said, _ = command("sample.py", "--image", PICTURE, *flags)
    assert "model: out/best.pt" in said
    assert json.loads(command("sample.py", "--image", PICTURE, *flags, "--json")[0])["caption"] + "\n" == caption
    assert command("sample.py", "--image", PICTURE, "cache/shapes/0.png", *flags)[0].startswith(f"{PICTURE}\t{caption}")


@pytest.mark.parametrize(
    "script, flags, message",
    [
        ("train.py", "--dataset shapes --recipe ours", "--recipe ours needs the package"),
        ("train.py", "--dataset shapes --borrowed 0.5", "--borrowed 0.5 needs the package"),
        ("train.py", "--dataset shapes --epochz 2", "unrecognized arguments: --epochz 2"),
        ("sample.py", f"--image {PICTURE} --checkpoint {ROOT / 'assets' / 'flickr8k.pt'}", "needs the package"),
        ("sample.py", f"--image {PICTURE} --caption dog", "the careful edit, which needs the package"),
    ],
)
def test_alone_what_needs_the_package_gets_one_line(alone, command, script, flags, message, monkeypatch, tmp_path):
    monkeypatch.chdir(alone.folder)
    monkeypatch.setattr(data, "HAS_PACKAGE", False)
    out_dir = ["--out-dir", tmp_path / "out"] if script == "train.py" else []
    printed, said, status = command(script, *flags.split(), *out_dir)
    assert (printed, said) == ("", "") and message in status and "\n" not in status


def test_the_bundled_model_runs_alone_on_the_owners_packages(alone, bundled):
    photo = ROOT / "assets" / "cat.jpg"
    hidden = "import sys; sys.modules.update(transformers=None, sentencepiece=None, platformdirs=None)"
    flags = f"--image {photo} --checkpoint {sample.BUNDLED}"
    caption = alone(f"-c '{hidden}; import sample; sample.main()' {flags}").stdout
    assert caption == bundled(photo).caption + "\n" and "cat" in caption.split()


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
    model = DECap(s, data.Vocabulary({}).grown(captions, 1), dict(shape=[2, 8])).eval()
    model.edit_fc.bias.data[-1] = 9  # REPLACE
    return model, OurBatches(captions, [np.ones((2, 8), np.float16)] * 8, model.vocabulary, s)


ARGMAX = "logits.argmax(-1)", "torch.full((len(rows),), len(SPECIALS))"  # always the vocabulary's first word


@pytest.mark.parametrize("given", ["", "a red square above it"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_change_to_the_choice_of_word_shows(recipe, given, monkeypatch):
    model, batches = untrained(recipe)
    changed(monkeypatch, sample, "predict", *ARGMAX)
    [result] = run_rows(model, [Record(0, given=given)], {0: batches.photos[0]}, steps=3)
    assert {edit.word for edits in result.edits for edit in edits} - {"an"} == {"a"}


def test_it_shows_for_the_bundled_model_too(bundled, monkeypatch):
    changed(monkeypatch, sample, "predict", *ARGMAX)
    [result] = run_rows(bundled.model, [Record(0)], {0: np.ones(bundled.model.backbone["shape"])})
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
