"""The backbones, and the cache of what they compute."""

import hashlib
import json
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from filelock import FileLock
from huggingface_hub import hf_hub_download
from PIL import Image

import data
from data import PINNED
from decap.cli import ROOT, InputError
from decap.images import cache, dino, vision
from decap.images.cache import photo_stamp
from decap.images.siglip import REVISION
from decap.images.vision import CLIP, DINO, SIGLIP, Backbone
from experiments import extra_metrics

PHOTO = ROOT / "assets" / "example.jpg"
ROW = 5 * 768 * 2 + 64  # bytes, with the `pixels` backbone
OPENAI_MEAN = [0.48145466, 0.4578275, 0.40821073]


def hub_file(name, file="open_clip_model.safetensors"):
    if name == DINO:
        return hf_hub_download(DINO, "model.safetensors", revision=dino.REVISION)
    return hf_hub_download(PINNED[name][0], file, revision=PINNED[name][1])


def googles_file():
    return hf_hub_download(SIGLIP, "model.safetensors", revision=REVISION)


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "default_dir", lambda: tmp_path / "user")


@pytest.fixture
def settled(monkeypatch):
    """Files count as written long ago."""
    monkeypatch.setattr(cache, "_SETTLED", -1)


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{i}.bmp" for i in range(3)]
    for path, colour in zip(paths, ["red", "green", "blue"]):
        Image.new("RGB", (8, 8), colour).save(path)
    return paths


@pytest.fixture
def pixels():
    return Backbone("pixels", 0)


@pytest.fixture(scope="module")
def siglip():
    return Backbone(SIGLIP, 3)


@pytest.fixture(scope="module")
def siglip_tokens(siglip):
    return siglip([siglip.pixels(PHOTO)])


def squashed(backbone):
    """The example photo, as a network takes it."""
    size, mean, std = (backbone.spec[key] for key in ("size", "mean", "std"))
    resized = np.array(Image.open(PHOTO).convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
    return ((torch.from_numpy(resized)[None] / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


def calls_to(monkeypatch, owner, name):
    """A list that takes the first argument of each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda first, *rest: calls.append(first) or function(first, *rest))
    return calls


def are_live(tokens, backbone, paths):
    return list(tokens) == paths and all(
        (tokens[path] == live.numpy()).all() for path, live in backbone.features(paths)
    )


# The real networks


@pytest.fixture(scope="module")
def open_clips_own():
    import open_clip

    return open_clip.create_model(CLIP, hub_file(CLIP)).eval().requires_grad_(False)


def test_clips_pinned_facts_are_those_of_open_clips_own_network(open_clips_own):
    import open_clip

    tag = open_clip.get_pretrained_cfg(CLIP, "openai")
    assert tag["hf_hub"].rstrip("/") == PINNED[CLIP][0]
    photo_tower = data.digest(open_clips_own.visual.state_dict().items())
    both_towers = data.digest(sorted(open_clips_own.state_dict().items()))
    spec = dict(name=CLIP, sha256=photo_tower, grid=3, shape=[10, 768], resize="squash", size=224)
    spec |= dict(mean=list(tag["mean"]), std=list(tag["std"]))
    assert json.dumps(Backbone(CLIP, 3).spec) == json.dumps(spec)  # the order too, as it names the cache
    assert Backbone(CLIP, 3, joint=True).spec == spec | dict(sha256=both_towers, shape=[10, 512], joint=True)


def test_clip_agrees_with_open_clips_own_towers(open_clips_own):
    import open_clip

    plain, joint = Backbone(CLIP, 0), Backbone(CLIP, 3, joint=True)
    texts = ["A man, with a CAMERA.", "", "a dog " * 50]  # the last is too long, and is cut
    last_layer = []
    with open_clips_own.visual.ln_post.register_forward_hook(lambda module, given, made: last_layer.append(made)):
        embedding = open_clips_own.encode_image(squashed(joint))
    assert torch.allclose(plain([plain.pixels(PHOTO)]).float(), last_layer[0], rtol=2e-3, atol=1e-3)
    tokens = joint([joint.pixels(PHOTO)])
    assert list(tokens.shape[1:]) == joint.spec["shape"]
    assert torch.allclose(tokens[:, 0].float(), embedding, rtol=2e-3, atol=1e-3)
    theirs = open_clips_own.encode_text(open_clip.tokenize(texts))
    ours = torch.cat([joint.embed(texts[:2]), joint.embed(texts[2:])])  # the first two lose most of their padding
    assert F.cosine_similarity(ours, theirs).min() >= 0.999
    assert joint.has_text and not plain.has_text


@pytest.mark.parametrize("spelling", ["ViT-B/16", "ViT-B-16"])
def test_the_papers_spelling_of_clip_is_the_same_backbone(spelling):
    assert data.proper_name(spelling) == CLIP and vision.has_text_tower(spelling)


def test_siglip_agrees_with_transformers(siglip, siglip_tokens):
    transformers = pytest.importorskip("transformers")
    revision = REVISION
    theirs = transformers.SiglipModel.from_pretrained(SIGLIP, revision=revision)
    pieces = hf_hub_download(SIGLIP, "tokenizer.json", revision=revision)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=pieces, pad_token="</s>")
    text = "An astronaut, in an ORANGE suit."
    ids = tokenizer([text], padding="max_length", max_length=64, return_tensors="pt").input_ids
    resized = np.array(Image.open(PHOTO).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC))
    with torch.no_grad():
        out = theirs(input_ids=ids, pixel_values=torch.from_numpy(resized).permute(2, 0, 1)[None] / 127.5 - 1)
    assert list(siglip_tokens.shape[1:]) == siglip.spec["shape"] == [10, 768]
    assert F.cosine_similarity(siglip_tokens[:, 0].float(), out.image_embeds) >= 0.999
    assert F.cosine_similarity(siglip.embed([text]), out.text_embeds) >= 0.999


def test_each_region_is_what_the_towers_head_makes_of_its_patches():
    from timm.layers import AttentionPoolLatent

    torch.manual_seed(0)
    head, patches = AttentionPoolLatent(16, num_heads=2), torch.randn(2, 196, 16)
    _, regions = data.siglip_tokens(SimpleNamespace(forward_features=lambda x: x, attn_pool=head), patches, 3)
    square = patches.unflatten(1, (14, 14))
    assert torch.allclose(regions[..., 0, 2], head(square[:, :5, 9:].flatten(1, 2)), atol=1e-5)
    assert torch.allclose(regions[..., 1, 1], head(square[:, 4:10, 4:10].flatten(1, 2)), atol=1e-5)


def test_siglips_grid_of_one_is_the_photos_embedding_alone(siglip_tokens):
    alone = data.Backbone.of(Backbone(SIGLIP, 7).stored | dict(grid=1), None, "cpu")
    assert alone.spec == Backbone(SIGLIP, 1).spec
    tokens = alone([alone.pixels(PHOTO)])
    assert list(tokens.shape[1:]) == alone.spec["shape"] == [1, 768]
    assert torch.equal(tokens, siglip_tokens[:, :1])


@pytest.mark.parametrize("name", [SIGLIP, CLIP])
def test_a_photos_first_token_is_the_same_in_the_script_and_in_a_batch_of_the_package(name, tmp_path):
    Image.open(PHOTO).resize((1900, 1000)).save(tmp_path / "big.jpg")
    ours = Backbone(name, 7, joint=True)
    script = data.Backbone.of(ours.stored, None, "cpu", regions=False)
    in_batch = dict(ours.features([PHOTO, tmp_path / "big.jpg"]))[tmp_path / "big.jpg"]
    [alone] = script([script.pixels(tmp_path / "big.jpg")])
    assert torch.equal(alone, in_batch if name == SIGLIP else in_batch[:1])


@pytest.mark.parametrize("spelling", [SIGLIP, "ViT-B-16-SigLIP", "ViT-B-16-SigLIP:webli", "ViT-B/16", "pixels"])
def test_the_script_stores_what_the_package_does(spelling, monkeypatch):
    monkeypatch.setattr(data, "digest", lambda weights: pytest.fail("pinned weights were hashed"))
    assert json.dumps(data.Backbone(spelling, 3).stored) == json.dumps(Backbone(spelling, 3).stored)


def test_googles_file_holds_the_same_weights_and_only_the_package_reads_it(siglip):
    local = Backbone(SIGLIP, 3, googles_file())
    theirs, ours = local.towers.state_dict(), siglip.state_dict()
    assert local.spec == siglip.spec and all(torch.equal(theirs[key], ours[key]) for key in ours)
    with pytest.raises(data.NeedsPackage):
        data.Backbone.of(local.stored, None, "cpu")


def test_what_only_the_package_has_says_so_in_the_script():
    for name in DINO, "resnet18":
        with pytest.raises(data.NeedsPackage):
            data.Backbone(name, 3)
    with pytest.raises(data.NeedsPackage):
        data.Backbone.of(dict(name=CLIP, grid=3, joint=True), None, "cpu")


@pytest.mark.parametrize("name", [SIGLIP, DINO])
def test_a_local_copy_of_pinned_weights_is_the_same_backbone(name):
    file = hub_file(name)
    local = Backbone(name, 0, file)
    assert local.spec == Backbone(name, 0).spec
    assert list(local([local.pixels(PHOTO)]).shape[1:]) == local.spec["shape"]


def test_another_networks_file_is_refused_at_load(tmp_path):
    for file in hub_file(DINO), PHOTO, tmp_path / "gone":
        with pytest.raises(InputError, match="no weights for google/siglip.*--backbone-weights"):
            Backbone(SIGLIP, 3, str(file))


@pytest.mark.parametrize("name", [SIGLIP, CLIP])
def test_cached_work_loads_no_network(name, tmp_path, monkeypatch):
    first = Backbone(name, 3, joint=True)
    first.tokens = lambda x: (torch.ones(1, first.spec["shape"][1]), torch.ones(1, first.spec["shape"][1], 3, 3))
    first._text_tower = lambda texts: torch.ones(1, first.spec["shape"][1])
    vision.cached(first, [PHOTO], tmp_path)
    first.embed(["a dog"], tmp_path)

    monkeypatch.setattr(Backbone, "load", lambda self: pytest.fail("it was loaded"))
    for library in "open_clip", "timm":
        monkeypatch.setitem(sys.modules, library, None)  # importing it now fails
    backbone = Backbone.of(first.stored, None, "cpu")
    assert (vision.cached(backbone, [PHOTO], tmp_path)[PHOTO] == 1).all()
    assert (backbone.embed(["a dog"], tmp_path) == 1).all()


def test_weights_that_were_downloaded_load_without_a_server(monkeypatch):
    hub_file(SIGLIP)
    for owner, function in (socket.socket, "connect"), (socket, "getaddrinfo"):
        monkeypatch.setattr(owner, function, lambda *args: pytest.fail("went online"))
    assert "logit_bias" in data.Backbone.of(Backbone(SIGLIP, 3).stored, None, "cpu").state_dict()


@pytest.mark.parametrize(("name", "revision"), [(SIGLIP, "41f57576"), (CLIP, "977e3dd0")])
def test_a_failed_download_names_its_first_cause_and_the_flag(monkeypatch, name, revision):
    def offline(name, file, revision):
        cause = ConnectionError(f"no way to {revision}\nand more lines")
        raise FileNotFoundError("An error happened while trying to locate the file on the Hub") from cause

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=rf"no way to {revision}\w+\). Pass a file with --backbone-weights"):
        data.Backbone(name, 3)


def test_each_text_is_embedded_once_and_cached_rows_equal_live_ones(tmp_path):
    backbone, seen = Backbone(SIGLIP, 3), []

    def tower(texts):
        seen.extend(texts)
        return F.normalize(torch.stack([torch.arange(768.0).mul(len(text)).cos() for text in texts]))

    backbone._text_tower = tower
    texts = ["a long text", "short", "a long text", "half \ud83d"]
    live = backbone.embed(texts)
    assert seen == ["short", "half ?", "a long text"] and torch.equal(live[0], live[2])
    assert live.dtype == torch.float32 and torch.allclose(live.norm(dim=1), torch.ones(4), atol=1e-3)
    for _ in range(2):
        assert torch.equal(backbone.embed(texts, tmp_path), live)
    assert len(seen) == 6
    assert backbone.embed([], tmp_path).shape == (0, 768)


def test_a_backbone_without_a_text_tower_refuses_text(pixels):
    with pytest.raises(InputError, match="no text tower"):
        pixels.embed(["a dog"])
    with pytest.raises(InputError, match="no text tower"):
        Backbone("pixels", 0, joint=True)
    assert not pixels.has_text


def test_a_name_says_whether_its_backbone_has_a_text_tower():
    joint = [SIGLIP, CLIP, "ViT-B/16", "ViT-B-16:openai", "ViT-B/32", "ViT-L-14-336", "ViT-H-14:laion2b_s32b_b79k"]
    others = ["pixels", DINO, "RN50:openai", "ViT-B-16-SigLIP2:webli", "ViT-L-14-CLIPA:datacomp1b", "resnet18"]
    assert [name for name in joint + others if vision.has_text_tower(name)] == joint


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux's list of the CPU's flags")
def test_the_installed_torch_says_of_bf16_what_the_cpu_does():
    assert data.has_bf16("cpu") == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())


@pytest.mark.parametrize("found", [True, False])
def test_a_cpu_is_asked_whether_it_has_bf16(monkeypatch, found):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict(avx512_bf16=found), raising=False)
    assert data.has_bf16("cpu") == found and not data.has_bf16("mps")


def in_each_precision(monkeypatch, compute):
    for found in False, True:
        for module in data, vision:
            monkeypatch.setattr(module, "has_bf16", lambda device, found=found: found)
        yield compute().float()


def are_close_but_not_equal(plain, fast):
    return not torch.equal(plain, fast) and F.cosine_similarity(plain, fast, -1).min() > 0.99


@pytest.mark.parametrize("kind", [data.Backbone, Backbone])
def test_siglip_takes_bf16_where_the_cpu_has_it(kind, monkeypatch):
    import open_clip
    import timm

    def load(self):  # so small that any CPU can emulate bf16 for it
        torch.manual_seed(0)
        visual = torch.nn.ModuleDict(
            dict(trunk=timm.create_model("vit_base_patch16_siglip_224", depth=1, embed_dim=24))
        )
        text = open_clip.transformer.TextTransformer(64, 32000, 24, 2, 1, output_dim=768, pool_type="last")
        return SimpleNamespace(visual=visual, text=text)

    stored = Backbone(SIGLIP, 3).stored
    monkeypatch.setattr(kind, "load", load)
    photo = [Backbone(SIGLIP, 3).pixels(PHOTO)]
    assert are_close_but_not_equal(*in_each_precision(monkeypatch, lambda: kind.of(stored, None, "cpu")(photo)))
    if kind is Backbone:
        assert are_close_but_not_equal(*in_each_precision(monkeypatch, lambda: Backbone(SIGLIP, 3).embed(["a dog"])))


def test_of_clip_only_the_text_tower_takes_bf16(clip, monkeypatch):
    torch.manual_seed(0)
    made = partial(Backbone, "ViT-B-32", 2, clip("ViT-B-32", words=49408, **VIT), joint=True)
    photo = [made().pixels(PHOTO)]
    assert torch.equal(*in_each_precision(monkeypatch, lambda: made()(photo)))
    assert are_close_but_not_equal(*in_each_precision(monkeypatch, lambda: made().embed(["a dog"])))


# Other backbones


@pytest.fixture
def clip(tmp_path, monkeypatch):
    """Makes a tiny open_clip model, tagged `mine`, and gives its file."""
    import open_clip

    def make(name, mean=(0.5, 0.5, 0.5), words=8, **vision_cfg):
        text_cfg = dict(width=8, heads=1, layers=1, vocab_size=words)
        config = dict(embed_dim=8, vision_cfg=dict(image_size=32) | vision_cfg, text_cfg=text_cfg)
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, config)
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, f"{name}-quickgelu", config | dict(quick_gelu=True))
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, name, dict(mine=dict(mean=mean, std=mean)))
        torch.save(open_clip.create_model(name).state_dict(), tmp_path / f"{name}.pt")
        return str(tmp_path / f"{name}.pt")

    return make


VIT = dict(layers=1, width=64, patch_size=16)


@pytest.mark.parametrize(
    ("name", "tower", "shape"),
    [
        ("ViT-test", VIT, [5, 64]),
        ("RN-test", dict(layers=[1, 1, 1, 1], width=4, patch_size=None), [2, 128]),
        (
            "SigLIP-test",
            dict(timm_model_name="test_vit3", timm_pool="map", timm_proj="linear", image_size=160),
            [5, 96],
        ),
        ("timm-test", dict(timm_model_name="test_resnet"), [2, 96]),
    ],
)
def test_an_open_clip_backbone_has_its_tags_preprocessing(clip, name, tower, shape):
    file = clip(name, **tower)
    for spelling in f"{name}:mine", name:
        spec = Backbone(spelling, 2, file).spec
        assert (spec["shape"], spec["mean"]) == (shape, [0.5] * 3)
    assert data.Backbone(f"{name}:mine", 2, file).spec == spec | dict(name=f"{name}:mine")


def test_a_model_trained_on_vit_b_with_gelu_keeps_that_network_and_its_own_cache(clip, tmp_path):
    file = clip("ViT-B-32", mean=OPENAI_MEAN, **VIT)
    gelu, quick = Backbone("ViT-B-32", 0, file), Backbone("ViT-B/32", 0, file)
    old = Backbone.of(gelu.stored | dict(name="ViT-B/32"), None, "cpu")  # as version 0.2 stored that spelling
    photo = [old.pixels(PHOTO)]
    assert torch.equal(old(photo), gelu(photo)) and not torch.equal(old(photo), quick(photo))
    assert torch.equal(Backbone.of(quick.stored, None, "cpu")(photo), quick(photo))
    assert quick.name == "ViT-B-32-quickgelu" and old.name == "ViT-B/32"
    assert cache.Features(old, tmp_path).file != cache.Features(quick, tmp_path).file


@pytest.mark.parametrize(("grid", "tokens", "region"), [(3, 10, [2, 3, 6, 7]), (0, 17, [3])])
def test_a_clip_region_is_the_class_token_looking_only_at_its_patches(clip, grid, tokens, region):
    file = clip("ViT-B-32", layers=2, width=128, patch_size=8)  # 4 by 4 patches
    backbone = Backbone("ViT-B-32", grid, file, joint=True)
    ours = backbone([backbone.pixels(PHOTO)]).float()
    assert list(ours.shape[1:]) == backbone.spec["shape"] == [tokens, 8]
    visual = backbone.visual
    mask = torch.zeros(17, 17)
    mask[0] = -torch.inf
    mask[0, [1 + patch for patch in region]] = 0
    last = visual.transformer.resblocks[-1]
    last.register_forward_pre_hook(lambda module, args, kwargs: (args, dict(attn_mask=mask)), with_kwargs=True)
    top_right = ours[:, grid or 4]
    assert torch.allclose(top_right, visual(squashed(backbone)), rtol=2e-3, atol=1e-3)
    assert Backbone("ViT-B-32", 1, file, joint=True).spec["shape"] == [1, 8]


def test_a_joint_backbone_is_restored_and_its_text_tower_counts(clip, settled):
    file = clip("ViT-B-32", words=49408, **VIT)
    plain, joint = Backbone("ViT-B-32", 2, file), Backbone("ViT-B-32", 2, file, joint=True)
    again = Backbone.of(joint.stored, None, "cpu")
    assert again.stored == joint.stored and torch.equal(again.embed(["a dog"]), joint.embed(["a dog"]))
    weights = torch.load(file)
    other = file + ".other.pt"
    torch.save(weights | dict(text_projection=-weights["text_projection"]), other)
    assert not Backbone.of(plain.stored, other, "cpu").has_text
    with pytest.raises(InputError, match="not this model's backbone"):
        Backbone.of(joint.stored, other, "cpu")


@pytest.mark.parametrize("sign", [1, -1])  # so that each cosine is once above 0, and once below
def test_clip_score_is_its_formula_and_opens_each_photo_once(clip, paths, monkeypatch, sign):
    import open_clip

    torch.manual_seed(0)
    file = clip("ViT-B-32", words=49408, **VIT)
    weights = torch.load(file)
    torch.save(weights | dict(text_projection=sign * weights["text_projection"]), file)
    net, prepare = open_clip.create_model_from_pretrained("ViT-B-32", file)
    photos, captions = [PHOTO, *paths] * 2, ["a dog", "a big dog sits on a mat", "red", "a dog", *"wxyz"]
    with torch.no_grad():
        seen = net.eval().encode_image(torch.stack([prepare(Image.open(photo)) for photo in photos]))
        said = net.encode_text(open_clip.tokenize([f"A photo depicts {caption}" for caption in captions]))
    scores = 2.5 * F.cosine_similarity(seen, said).relu()
    opened = calls_to(monkeypatch, extra_metrics, "open_photo")
    metric = extra_metrics.clip_score("ViT-B-32", file)
    assert metric(captions[:3], [], photos[:3]) == pytest.approx(scores[:3].mean().item(), abs=1e-5)
    assert metric(captions, [], photos) == pytest.approx(scores.mean().item(), abs=1e-5)
    assert len(opened) == 4


def test_a_model_trained_with_openais_mean_for_a_local_file_keeps_it(clip):
    backbone = Backbone("ViT-test", 0, clip("ViT-test", **VIT))
    again = Backbone.of(backbone.stored | dict(mean=OPENAI_MEAN), None, "cpu")
    assert again.spec["mean"] == OPENAI_MEAN
    assert not torch.equal(again([again.pixels(PHOTO)]), backbone([again.pixels(PHOTO)]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ViT-B-16-SigLIP2", "webli"), ("RN50:nothing", "openai, yfcc15m"), ("nonsense", "no such backbone")],
)
def test_an_unknown_backbone_or_tag_is_refused_with_the_choices(name, cause):
    with pytest.raises(InputError, match=cause):
        Backbone(name, 0)


@pytest.mark.parametrize(("name", "shape"), [("test_resnet", [5, 96]), ("cait_xxs24_224", [5, 192])])
def test_a_timm_backbone_loads_from_a_local_file(tmp_path, name, shape):
    import timm

    torch.save(timm.create_model(name).state_dict(), tmp_path / "weights.pt")
    assert Backbone(name, 2, str(tmp_path / "weights.pt")).spec["shape"] == shape


def test_a_register_never_stands_for_the_photo_but_in_a_model_that_was_trained_on_it(tmp_path):
    import timm

    name = "vit_wee_patch16_reg1_gap_256"
    torch.save(timm.create_model(name).state_dict(), tmp_path / "weights.pt")
    new = Backbone(name, 1, str(tmp_path / "weights.pt"))
    old = Backbone.of({key: value for key, value in new.stored.items() if key != "whole"}, None, "cpu")
    [(whole, mean)], [(register, _)] = new([new.pixels(PHOTO)]), old([old.pixels(PHOTO)])
    assert torch.allclose(whole, mean, atol=1e-3) and not torch.allclose(register, mean, atol=0.01)
    assert Backbone.of(new.stored, None, "cpu").spec == new.spec != old.spec  # so they share no cache


def test_local_weights_are_hashed_once_and_other_weights_are_refused(clip, settled, monkeypatch):
    file = clip("ViT-test", **VIT)
    hashed = calls_to(monkeypatch, data, "digest")
    stored = Backbone("ViT-test", 0, file).stored
    assert Backbone.of(stored, None, "cpu").stored == stored and len(hashed) == 1
    clip("ViT-test", **VIT)  # new random weights, in the same file
    with pytest.raises(InputError, match="not this model's backbone"):
        Backbone.of(stored, None, "cpu")
    Path(file).unlink()
    with pytest.raises(InputError, match="--backbone-weights"):
        Backbone.of(stored, None, "cpu")


def test_coco_ee_goes_from_its_files_to_scores_with_local_clip_weights(command, fit, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("data/coco_ee")
    (folder / "val2014").mkdir(parents=True)
    rows = []
    for i, colour in enumerate(["red", "green", "blue", "yellow", "purple", "black"]):
        Image.new("RGB", (32, 32), colour).save(folder / f"val2014/COCO_val2014_{i:012}.jpg")
        for thing in "wall", "door":
            rows.append({"image_id": i, "Ref-Cap": "a dog", "GT-Cap": f"a {colour} {thing}", "sample_id": len(rows)})
    for split in "train", "val", "test":
        (folder / f"COCO_EE_{split}.json").write_text(json.dumps(rows))
    other = shutil.move(clip("ViT-test", **VIT), "other.pt")
    file = clip("ViT-test", **VIT)
    recipe = "--dataset coco_ee --size tiny --recipe paper --epochs 2 --backbone ViT-test".split()
    fit(*recipe, "--backbone-weights", file)

    model = "--checkpoint out/best.pt --steps 6 --cache-dir cache".split()
    flags = ["--input", folder / "COCO_EE_test.json", "--images", folder, *model]
    assert command("sample.py", *flags, "--output", "out.json")[2] == 0
    assert [row["sample_id"] for row in json.loads(Path("out.json").read_text())] == list(range(12))
    scores = command("evaluate.py", "--predictions", "out.json", "--references", flags[1], "--json")[0]
    assert "CIDEr" in scores and scores == command("evaluate.py", "--dataset", "coco_ee", *model, "--json")[0]
    assert "not this model's backbone" in command("sample.py", *flags, "--backbone-weights", other)[2]
    Path(file).unlink()
    assert "--backbone-weights" in command("sample.py", *flags)[2]


# The cache


def test_the_cache_resumes_and_is_never_stale(pixels, paths, tmp_path, monkeypatch):
    vision.cached(pixels, paths, tmp_path)
    [file] = tmp_path.glob("*.features")
    os.truncate(file, file.stat().st_size - 100)  # killed in the last row
    stat = paths[0].stat()
    Image.new("RGB", (8, 8), "yellow").save(paths[0])
    os.utime(paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))  # another photo, of the same size and date
    for each in pixels, Backbone("pixels", 1):
        assert are_live(vision.cached(each, paths, tmp_path), each, paths)
    assert file.stat().st_size == 4 * ROW  # the middle photo was not done again
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(InputError, match="no room"):
        vision.cached(pixels, paths, tmp_path / "elsewhere")


def test_a_copied_or_moved_photo_is_not_embedded_again(pixels, paths, tmp_path):
    features = cache.Features(pixels, tmp_path)
    features.of([*paths, shutil.copy(paths[0], tmp_path / "copy.bmp")])
    moved = [path.rename(path.with_name(f"moved {path.name}")) for path in paths]
    assert are_live(cache.Features(pixels, tmp_path).of(moved), pixels, moved)
    assert features.file.stat().st_size == 3 * ROW
    assert features.file.read_bytes()[-64:].decode() == hashlib.sha256(moved[2].read_bytes()).hexdigest()


def test_a_photo_is_read_again_only_once_it_has_changed(pixels, paths, settled, tmp_path, monkeypatch):
    vision.cached(pixels, paths, tmp_path)
    read = calls_to(monkeypatch, cache, "file_sha256")
    Image.new("RGB", (9, 9), "yellow").save(paths[1])
    assert are_live(vision.cached(pixels, paths, tmp_path), pixels, paths) and read == [paths[1]]


def test_a_photo_rewritten_while_it_is_embedded_leaves_no_wrong_row(pixels, paths, tmp_path, monkeypatch):
    open_it = pixels.pixels
    monkeypatch.setattr(pixels, "pixels", lambda path: Image.new("RGB", (9, 9)).save(path) or open_it(path))
    features = cache.Features(pixels, tmp_path)
    assert features.of(paths[:1]) == {} and "changed" in features.problems[paths[0]]
    assert features.file.stat().st_size == 0


def test_rows_cached_under_a_photos_stamp_are_still_used(pixels, paths, tmp_path):
    features = cache.Features(pixels, tmp_path)
    features.file.write_bytes(np.full((5, 768), 7, np.float16).tobytes() + photo_stamp(paths[0]))
    assert (features.of(paths)[paths[0]] == 7).all()


def test_each_photo_that_fails_has_its_cause_and_the_others_are_done(pixels, paths, tmp_path, capsys):
    bad = {tmp_path / "a.jpg": "not an image", tmp_path / "b.jpg": "not an image"}
    for path in bad:
        path.write_text("the same text")
    bad |= {tmp_path / "gone.jpg": "No such file", tmp_path: "not a file"}
    features = cache.Features(pixels, tmp_path / "cache")
    assert list(features.of([*bad, *paths])) == paths and not capsys.readouterr().err
    for path, cause in bad.items():
        assert features.problems[path].startswith(f"{path}: ") and cause in features.problems[path]
    vision.cached(pixels, list(bad), tmp_path / "cache")
    assert len(capsys.readouterr().err.splitlines()) == 4


def test_several_users_of_one_cache_embed_each_photo_once(pixels, paths, tmp_path):
    users = [cache.Features(pixels, tmp_path) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda user: [user.of([path]) for path in paths] and user.of(paths), users))
    assert all(are_live(tokens, pixels, paths) for tokens in results)
    assert users[0].file.stat().st_size == 3 * ROW


def test_a_run_that_must_wait_for_the_cache_says_so(pixels, paths, tmp_path, monkeypatch):
    other = FileLock(f"{cache.Features(pixels, tmp_path).file}.lock")
    other.acquire()
    monkeypatch.setattr(cache, "warn", lambda message: other.release())
    assert list(vision.cached(pixels, paths, tmp_path)) == paths and not other.is_locked


def test_a_large_call_maps_its_rows_instead_of_copying_them(pixels, paths, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cache, "_MANY", 2)
    tokens = vision.cached(pixels, paths, tmp_path)
    assert "features of 3 photos will take" in capsys.readouterr().err
    assert are_live(tokens, pixels, paths) and not tokens[paths[0]].flags.writeable


def test_a_cache_folder_that_cannot_be_written_is_named(pixels, paths):
    with pytest.raises(InputError, match="0.bmp.*--cache-dir"):
        vision.cached(pixels, paths, paths[0] / "cache")
