"""Training on several data sets, and on captions without photos; and the judge that such a run fits.

The backbone is a made-up SigLIP, whose photo tower knows the drawn colour and whose text tower sums word vectors.
"""

import random
import socket
import subprocess
import sys
import zlib
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import sample
import train
from decap.cli import ROOT, InputError
from decap.images import vision
from decap.recipe import corpus
from decap.recipe.evidence import centred_texts
from decap.recipe.standin import ridge_regression
from model import load_checkpoint

REAL_TOWER = vision.Backbone.__call__
THINGS = "mug lamp chair kettle vase clock sofa rug".split()
COLOURS = "red green blue yellow".split()
PHOTOGRAPHED = THINGS[:6]  # the others stand only in captions without photos


def vector(text):
    words = [torch.randn(768, generator=torch.Generator().manual_seed(zlib.crc32(w.encode()))) for w in text.split()]
    weights = [1.0 if word in THINGS + COLOURS else 0.2 for word in text.split()]
    return F.normalize(sum(weight * word for weight, word in zip(weights, words)), dim=0)


def photo_tower(self, pixels):
    tokens = []
    for colour, thing, serial in (x[0, 0].tolist() for x in pixels):
        embedding = vector(f"{COLOURS[colour]} {THINGS[thing]}") + 0.5 * vector(f"photo{serial}")
        tokens.append(embedding.expand(self.spec["shape"]))
    return torch.stack(tokens).half()


def draw(path, colour, thing, serial=0):
    Image.new("RGB", (4, 4), (COLOURS.index(colour), THINGS.index(thing), serial)).save(path)
    return path


@pytest.fixture(scope="module", autouse=True)
def made_up_siglip():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vision.Backbone, "__call__", photo_tower)
        patch.setattr(vision.Backbone, "_text_tower", staticmethod(lambda texts: torch.stack([*map(vector, texts)])))
        yield


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its folder, and train.py's flags: two sheets with the same photo names, and a file of descriptions."""
    folder, rng = tmp_path_factory.mktemp("shop"), random.Random(0)
    for name, things, count in ("first", PHOTOGRAPHED[:5], 200), ("second", PHOTOGRAPHED[5:], 30):
        (folder / name).mkdir()
        lines = ["image,caption,split"]
        for i in range(count):
            colour, thing = rng.choice(COLOURS), rng.choice(things)
            draw(folder / name / f"{i}.png", colour, thing, i)
            lines.append(f"{i}.png,a {colour} {thing} for sale,{'val' if i % 3 == 0 else 'train'}")
        (folder / name / "captions.csv").write_text("\n".join(lines))
    texts = [f"A {colour} {thing} for sale." for colour, thing in product(COLOURS, THINGS)] * 12
    (folder / "descriptions.txt").write_text("\n".join(texts))
    flags = ["--dataset", folder / "first/captions.csv", "--add-dataset", folder / "second/captions.csv"]
    flags += ["--add-captions", folder / "descriptions.txt", "--cache-dir", folder / "cache"]
    return folder, [*flags, "--backbone", vision.SIGLIP, *"--size tiny --batch-size 32 --length 5".split()]


@pytest.fixture(scope="module")
def trained(shop, fit):
    folder, flags = shop
    fit(*flags, "--epochs", 14, "--out-dir", folder / "out")
    return folder / "out"


def test_each_source_adds_its_training_captions_and_only_those(shop):
    folder, flags = shop
    args = train.arguments([*map(str, flags)])
    texts = corpus.Sources.read(args).corpus(vision.Backbone(vision.SIGLIP, 3), args.cache_dir)
    assert (len(texts.photos), len(texts.captions), len(texts.val)) == (133 + 20, 133 + 20 + 384, 67)
    assert len(set(texts.owners)) == len(texts.captions)  # 1.png of one sheet is not 1.png of the other


@pytest.mark.parametrize("thing", ["mug", "clock", "sofa"])
def test_it_names_things_from_each_source_even_one_never_photographed(trained, tmp_path, thing):
    captioner = sample.load(trained / "last.pt", "cpu")
    captions = [captioner(draw(tmp_path / "x.png", colour, thing, 250)).caption for colour in COLOURS]
    assert sum(f"{colour} {thing}" in caption for colour, caption in zip(COLOURS, captions)) >= 3


def test_training_fits_a_judge_that_finds_the_wrong_word(trained, tmp_path):
    captioner = sample.load(trained / "best.pt", "cpu")
    photo = draw(tmp_path / "x.png", "red", "mug", 251)
    wrong, right = (captioner(photo, f"A red {thing} for sale.", quick=True) for thing in ("lamp", "mug"))
    most = max(wrong.doubts, key=lambda doubt: doubt.suspicion)
    assert captioner.model.judge is not None and (most.at, most.alternatives[0]) == (3, "mug")
    assert right.status == "kept" and right.suspicion < 0.2 < wrong.suspicion


def test_a_run_with_stand_ins_resumes_to_the_same_weights(shop, fit, tmp_path):
    flags = [*shop[1], "--epochs", 1, "--judged", 0]
    fit(*flags, "--out-dir", tmp_path / "whole")
    fit(*flags, "--out-dir", tmp_path / "broken", "--max-steps", 5)
    fit(*flags, "--out-dir", tmp_path / "broken", "--resume")
    whole, broken = (load_checkpoint(tmp_path / name / "last.pt")[0].state_dict() for name in ("whole", "broken"))
    assert all(torch.equal(whole[name], broken[name]) for name in whole)
    without_texts = [flag for flag in flags if "descriptions" not in str(flag) and flag != "--add-captions"]
    with pytest.raises(InputError, match="other captions"):
        fit(*without_texts, "--out-dir", tmp_path / "broken", "--resume")


def test_fine_tuning_embeds_only_the_new_words_and_fits_its_own_judge(shop, trained, fit, tmp_path):
    (tmp_path / "more.txt").write_text("a red teapot for sale\n" * 3)
    fit(
        *shop[1],
        "--add-captions",
        tmp_path / "more.txt",
        "--init",
        trained / "best.pt",
        "--epochs",
        1,
        "--out-dir",
        tmp_path,
    )
    old, new = (load_checkpoint(folder / "best.pt")[0] for folder in (trained, tmp_path))
    assert new.vocabulary.words == [*old.vocabulary.words, "teapot"]
    assert torch.equal(new.evidence.codes[:-1], old.evidence.codes)
    assert new.evidence.vectors[-1] @ centred_texts(new.evidence, vector("a photo of teapot")) > 0.99
    assert len(new.judge["typical"]) == len(new.vocabulary.words)
    assert not torch.equal(new.judge["words.linear"], old.judge["words.linear"])


def test_the_papers_recipe_takes_captions_without_photos_too(shop, fit, tmp_path):
    fit(*shop[1], "--recipe", "paper", "--max-steps", 2, "--out-dir", tmp_path)
    model = load_checkpoint(tmp_path / "best.pt")[0]
    assert "sofa" in model.vocabulary.ids and model.evidence is None and model.judge is None


def test_two_processes_give_one_process_gradient_with_stand_ins(shop, trained, fit, tmp_path):
    """The made-up features are all in the cache by now, so the other processes need no tower."""
    flags = [*shop[1], "--max-steps", 1, "--dropout", 0, "--judged", 0, "--device", "cpu"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    command = [*launch, "--master-port", port, "train.py", *flags, "--out-dir", tmp_path / "two"]
    subprocess.run([*map(str, command)], cwd=ROOT, check=True, timeout=200)
    fit(*flags, "--out-dir", tmp_path / "one")
    one, two = (load_checkpoint(tmp_path / name / "last.pt")[1]["optimizer"]["state"] for name in ("one", "two"))
    assert all(torch.allclose(one[i]["exp_avg"], two[i]["exp_avg"], atol=1e-5) for i in one)


def test_a_backbone_without_a_text_tower_is_refused_before_any_work(shop, fit, tmp_path, monkeypatch):
    monkeypatch.setattr(vision.Backbone, "__call__", REAL_TOWER)
    with pytest.raises(InputError, match="--add-captions needs a backbone with a text tower"):
        fit(*shop[1], "--backbone", "pixels", "--cache-dir", tmp_path / "cache", "--out-dir", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_missing_photos_of_an_added_set_are_still_an_error(shop, fit, tmp_path):
    with pytest.raises(InputError, match="photos are missing"):
        fit(*shop[1], "--add-dataset", shop[0] / "second/captions.csv", tmp_path, "--out-dir", tmp_path / "out")


def test_the_stand_ins_map_is_recovered_and_its_errors_are_the_noise():
    rng = np.random.default_rng(0)
    sums, matrix = rng.normal(size=(2000, 8)) / 8**0.5, rng.normal(size=(8, 8))
    found, errors = ridge_regression(torch.tensor(sums), torch.tensor(sums @ matrix + rng.normal(0, 0.1, (2000, 8))))
    assert found.numpy() == pytest.approx(matrix, abs=0.03) and float(errors.std()) == pytest.approx(0.1, abs=0.005)
