"""Training runs: being killed and resumed, several processes, fine-tuning, and checkpoints."""

import errno
import functools
import json
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import make_dataclass, replace
from itertools import islice
from pathlib import Path

import pytest
import torch

import train
from decap.cli import ROOT, InputError
from decap.settings import RECIPES
from decap.training.batches import OurBatches
from decap.training.options import recipe_for, settings_for
from model import FORMAT, SIZES, DECap, Settings, load_checkpoint, save_checkpoint


def same_weights(a, b):
    a, b = (load_checkpoint(path)[0].state_dict() for path in (a, b))
    return all(torch.equal(a[name], b[name]) for name in a)


def test_a_killed_run_resumes_to_the_same_weights(fit, own, tmp_path):
    own += ["--epochs", 12]
    fit(*own, "--out-dir", tmp_path / "whole")
    script = "import train; train.SAVE_EVERY = 0; train.train(train.arguments())"  # so that kills land inside saves too
    last, steps = tmp_path / "broken" / "last.pt", [0]
    for wait in 0.0, 0.23:
        flags = [*map(str, own), "--device", "cpu", "--resume", "--out-dir", last.parent]
        with subprocess.Popen([sys.executable, "-c", script, *flags], cwd=ROOT, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (last.exists() and load_checkpoint(last)[1]["step"] > steps[-1]):
                time.sleep(0.05)
            time.sleep(wait)
            process.kill()
        steps.append(load_checkpoint(last)[1]["step"])
    assert 0 < steps[1] < 12 * 7
    fit(*own, "--out-dir", last.parent, "--resume")
    assert all(same_weights(tmp_path / "whole" / name, last.parent / name) for name in ("last.pt", "best.pt"))
    assert (tmp_path / "whole" / "log.csv").read_text() == (last.parent / "log.csv").read_text()


@pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes)")
def test_batches_resume_from_any_step_and_are_the_same_from_workers(unseen):
    model, rows, tokens = unseen
    make = functools.partial(
        OurBatches, [r.caption.split() for r in rows], [*tokens.values()], model.vocabulary, Settings(batch_size=6)
    )
    whole = [parts[0][1].tolist() for parts in islice(make(), 80)]
    for first in 5, 16, 21, 34, 51:
        assert [parts[0][1].tolist() for parts in islice(make(first), 80 - first)] == whole[first:]
    assert [parts[0][1].tolist() for parts in islice(train.loader(make(5), cuda=True), 75)] == whole[5:]


def test_an_earlier_run_is_never_overwritten_or_resumed_differently(fit, own, tmp_path):
    fit(*own, "--out-dir", tmp_path, "--max-steps", 1)
    for flags, cause in (
        ([], "--resume"),
        (["--resume", "--lr", 1], "lr"),
        (["--resume", "--recipe", "paper"], "changed"),
        (["--resume", "--grid", 1], "changed"),
    ):
        with pytest.raises(InputError, match=cause):
            fit(*own, "--out-dir", tmp_path, *flags)
    own[1].write_text(own[1].read_text().replace("red", "pink"))
    with pytest.raises(InputError, match="other captions"):
        fit(*own, "--out-dir", tmp_path, "--resume")


def test_a_full_disk_or_a_loss_that_is_not_finite_leaves_the_good_checkpoint(fit, own, tmp_path, monkeypatch):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(*own, "--out-dir", tmp_path, "--max-steps", 2)
    before, step = (tmp_path / "last.pt").read_bytes(), train.Trainer.step
    for owner, name, fault, cause in [
        (Path, "write_bytes", full, "No space"),
        (train.Trainer, "step", lambda self, parts, lr: step(self, parts, 1e30), "not finite"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(InputError, match=cause):
            patch.setattr(owner, name, fault)
            fit(*own, "--out-dir", tmp_path, "--resume")
        assert (tmp_path / "last.pt").read_bytes() == before and not list(tmp_path.glob("*.part"))


def test_two_processes_and_accumulation_give_one_process_gradient(fit, own, tmp_path):
    """After one step, Adam's first moment is the gradient, scaled."""
    own += ["--max-steps", 1, "--dropout", 0, "--batch-size", 9, "--device", "cpu"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    flags = ["--master-port", port, "train.py", *own, "--accumulate", 2, "--out-dir", tmp_path / "two"]
    subprocess.run([*map(str, launch + flags)], cwd=ROOT, check=True, timeout=200)
    fit(*own, "--out-dir", tmp_path / "one")
    one, two = (load_checkpoint(tmp_path / name / "last.pt")[1]["optimizer"]["state"] for name in ("one", "two"))
    assert all(torch.allclose(one[i]["exp_avg"], two[i]["exp_avg"], atol=1e-6) for i in one)
    assert one[0]["exp_avg"].abs().max() > 1e-4


def test_fine_tuning_keeps_the_old_words_and_takes_new_ones(fit, own, shapes, tmp_path):
    own[1].write_text(own[1].read_text().replace("circle", "disc"))
    fit(*own, "--init", shapes / "best.pt", "--out-dir", tmp_path, "--lr", 0, "--max-steps", 1)
    old, new = (load_checkpoint(folder / "best.pt")[0] for folder in (shapes, tmp_path))
    assert new.vocabulary.words == [*old.vocabulary.words, "disc"]
    assert torch.equal(new.language_fc.weight[:-1], old.language_fc.weight)


def test_a_checkpoint_describes_itself_and_a_newer_format_is_refused(unseen, tmp_path):
    save_checkpoint(tmp_path / "x.pt", unseen[0])
    state = torch.load(tmp_path / "x.pt", weights_only=True)
    assert state["format"] == FORMAT and "red" in state["vocabulary"] and state["backbone"]["name"] == "pixels"
    torch.save(state | dict(format=99), tmp_path / "x.pt")
    with pytest.raises(InputError, match="newer"):
        load_checkpoint(tmp_path / "x.pt")


def test_a_training_pass_compiles_whole_and_reads_no_value_back(unseen):
    """Meta tensors have no values, so whatever would make a GPU's host wait fails on them."""
    _, rows, tokens = unseen
    captions, s = [row.caption.split() for row in rows], Settings(**SIZES["tiny"])
    model = DECap(s, unseen[0].vocabulary, unseen[0].backbone).to("meta")
    [part] = next(iter(OurBatches(captions, [*tokens.values()], model.vocabulary, s)))
    edit, word = torch.compile(model, backend="eager", fullgraph=True)(*(x.to("meta") for x in part[:4]))
    (edit.sum() + word.sum()).backward()
    assert len(word) == len(part[-1]) and all(p.grad is not None for p in model.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("flags", [[], ["--compile"]])
def test_training_on_cuda_learns(own, tmp_path, flags):
    train.train(train.arguments([*map(str, own), "--out-dir", str(tmp_path), "--device", "cuda", *flags]))
    log = load_checkpoint(tmp_path / "last.pt")[1]["log"]
    assert log[-1]["word_loss"] < log[0]["word_loss"]


def test_a_best_checkpoint_alone_is_never_overwritten_by_a_fresh_start(fit, own, tmp_path, capsys):
    fit(*own, "--out-dir", tmp_path / "out", "--max-steps", 1, "--resume")
    assert "no run to resume" in capsys.readouterr().err
    (tmp_path / "out" / "last.pt").unlink()
    before = (tmp_path / "out" / "best.pt").read_bytes()
    with pytest.raises(InputError, match="last.pt: missing"):
        fit(*own, "--out-dir", tmp_path / "out", "--resume")
    assert (tmp_path / "out" / "best.pt").read_bytes() == before


def test_a_run_killed_between_its_two_files_gets_its_best_checkpoint_back(fit, own, tmp_path):
    fit(*own, "--out-dir", tmp_path, "--max-steps", 1)
    (tmp_path / "best.pt").unlink()
    fit(*own, "--out-dir", tmp_path, "--max-steps", 1, "--resume")
    assert load_checkpoint(tmp_path / "best.pt")[1]["step"] == 1


@pytest.mark.parametrize(
    "flags", ["--min-count 1000", "--max-steps 0", "--max-steps -1", "--workers -1", "--evidence 1"]
)
def test_an_impossible_flag_is_named(fit, own, tmp_path, flags):
    with pytest.raises(InputError, match=flags.split()[0]):
        fit(*own, "--out-dir", tmp_path / "out", *flags.split())
    assert not (tmp_path / "out").exists()


def test_any_seed_works_and_seeds_differ_in_dropout(fit, own, tmp_path, monkeypatch):
    draws = []
    monkeypatch.setattr(train.Trainer, "step", lambda *args: draws.append(float(torch.rand(1))) or torch.zeros(2))
    for seed in 1, 2, 20_000_000:
        fit(*own, "--out-dir", tmp_path / str(seed), "--max-steps", 1, "--seed", seed)
    assert len(set(draws)) == 3


def test_a_setting_from_a_fork_is_named(unseen, tmp_path):
    save_checkpoint(tmp_path / "x.pt", unseen[0])
    state = torch.load(tmp_path / "x.pt", weights_only=True)
    state["settings"]["swaps"] = 0.1
    torch.save(state, tmp_path / "x.pt")
    with pytest.raises(InputError, match="swaps"):
        load_checkpoint(tmp_path / "x.pt")


def test_fine_tuning_keeps_the_noise_and_obeys_the_recipe():
    earlier = Settings(alpha=0.5, beta=0.3, gamma=0.2)
    kept, changed = (
        settings_for(train.arguments(["--dataset=x.csv", "--init=x.pt", *flags]), "ours", earlier)
        for flags in ([], ["--recipe", "ours"])
    )
    assert (kept.alpha, kept.beta, kept.gamma) == (changed.alpha, changed.beta, changed.gamma) == (0.5, 0.3, 0.2)
    assert (kept.told, changed.told) == (0, RECIPES["ours"]["told"])


def test_processes_that_would_go_on_from_different_steps_are_refused(fit, own, tmp_path, monkeypatch):
    def gather(steps, own_step):
        steps[:] = [own_step, 7]

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend: None)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    monkeypatch.setattr(torch.distributed, "all_gather_object", gather)
    with pytest.raises(InputError, match=r"different steps \(0 and 7\)"):
        fit(*own, "--out-dir", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_setting_local_has_a_name_that_torchrun_passes_on():
    from torch.distributed.run import get_args_parser

    flags = get_args_parser().parse_args(["train.py", "--dataset", "shapes", "--nearby", "0"]).training_script_args
    assert train.arguments(flags).local == 0


def test_the_papers_recipe_says_when_it_is_smaller_than_the_papers_model(fit, own, tmp_path, capsys):
    fit(*own, "--recipe", "paper", "--max-steps", 1, "--out-dir", tmp_path)
    assert "2 layers of width 128 (the paper has 12: --size base)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags, has_text, recipe",
    [
        ("--dataset coco_ee", True, "paper"),
        ("--dataset scenes", False, "paper"),
        ("--dataset coco_ee --recipe ours", True, "ours"),
        ("--dataset mine.csv", True, "ours"),
        ("--dataset mine.csv", False, "no-text"),
    ],
)
def test_the_named_sets_get_the_papers_recipe_and_ones_own_file_ours(flags, has_text, recipe):
    assert recipe_for(train.arguments(flags.split()), has_text) == recipe


def test_a_second_run_on_one_folder_is_refused_before_the_first_has_saved(fit, own, tmp_path, monkeypatch):
    step, refusals = train.Trainer.step, []

    def start_another(*args):
        for flags in own, [*own, "--resume"], ["--dataset", "shapes", "--cache-dir", own[3].parent]:
            with pytest.raises(InputError, match="another run is writing there") as refusal:
                fit(*flags, "--out-dir", tmp_path / "out")
            refusals.append(refusal)
        return step(*args)

    monkeypatch.setattr(train.Trainer, "step", start_another)
    fit(*own, "--out-dir", tmp_path / "out", "--max-steps", 1)
    assert len(refusals) == 3 and load_checkpoint(tmp_path / "out" / "best.pt")[1]["step"] == 1


def test_a_finished_run_says_so(fit, own, tmp_path, capsys):
    for _ in range(2):
        capsys.readouterr()
        fit(*own, "--out-dir", tmp_path / "out", "--epochs", 1, "--resume")
    said = capsys.readouterr().err
    assert "finished at step 7: to go on, raise --epochs" in said and "100%" not in said


def test_validation_shows_each_edit_beside_its_input_and_copying_beside_the_score(unseen, monkeypatch, capsys):
    model, rows, tokens = unseen
    rows = [replace(row, given=row.caption) for row in rows[:20]]
    monkeypatch.setattr("sample.captions_for", lambda model, rows, *_: ["a thing"] * len(rows))
    assert train.validation(model, rows, tokens, editing=True) < 10
    said = capsys.readouterr().err
    assert f"{rows[0].given} -> a thing" in said and "copying the given captions scores 1000.00" in said
    assert "only 1 of 20 captions differ" in said


def test_weights_that_do_not_fit_a_fork_are_named(unseen, tmp_path):
    save_checkpoint(tmp_path / "x.pt", unseen[0])
    state = torch.load(tmp_path / "x.pt", weights_only=True)
    del state["weights"]["blocks.0.up.weight"]
    torch.save(state, tmp_path / "x.pt")
    with pytest.raises(InputError, match=r"doesn't fit this model.py.*blocks\.0\.up\.weight"):
        load_checkpoint(tmp_path / "x.pt")


def test_a_forks_settings_of_any_type_are_flags(monkeypatch):
    fork = make_dataclass("Fork", [("schedule", str, "even"), ("remask", bool, True)], bases=(Settings,))
    monkeypatch.setattr(train, "Settings", fork)
    s = train.settings_for(train.arguments("--dataset shapes --schedule cosine --remask 0".split()), None)
    assert (s.schedule, s.remask) == ("cosine", False) and "--dataset" in train.parser().format_help()


def test_the_papers_size_on_a_cpu_says_how_long_it_takes_and_names_a_size_that_would_do(capsys):
    train.announce("paper", Settings(**SIZES["base"]), 97_567 * 1000, [197, 768], "cpu", 1, {})
    recipe, wait, advice = capsys.readouterr().err.splitlines()
    assert recipe == "the paper's recipe" and "days" in wait and advice.startswith("--size small would take")


def test_checkpoints_are_as_private_as_a_named_sets_folder(fit, shapes, tmp_path):
    folder = tmp_path / "private"
    folder.mkdir(0o700)
    rows = [{"image_id": f"{i}.png", "Ref-Cap": "a shape", "GT-Cap": "a red shape"} for i in range(4)]
    for split in "train", "val":
        (folder / f"COCO_EE_{split}.json").write_text(json.dumps(rows))
    flags = "--data-dir", folder, "--images", shapes / "shapes", "--cache-dir", tmp_path / "cache"
    fit(*"--dataset coco_ee --backbone pixels --size tiny --max-steps 1".split(), *flags, "--out-dir", tmp_path / "out")
    assert [file.stat().st_mode & 0o077 for file in train.outputs(tmp_path / "out")] == [0] * 4


def test_added_captions_of_held_out_photos_are_left_out_and_counted(fit, own, unseen, shapes, tmp_path, capsys):
    (tmp_path / "more").mkdir()
    lines = ["image,caption"]
    for number, row in enumerate(unseen[1][:60]):  # the same photos, under other names
        shutil.copy(shapes / "shapes" / row.image_id, tmp_path / "more" / f"copy{number}.png")
        lines.append(f"copy{number}.png,{row.caption} again")
    (tmp_path / "more" / "more.csv").write_text("\n".join(lines))
    fit(*own, "--add-dataset", tmp_path / "more" / "more.csv", "--max-steps", 1, "--out-dir", tmp_path / "out")
    said = capsys.readouterr().err
    assert "left out 6 added captions" in said and "108 captions" in said
