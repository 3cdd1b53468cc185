"""The reader's network and what it is fitted on. The network is a tiny random one."""

import random
from unittest.mock import patch

import numpy as np
import pytest
import tiny_reader
import torch
from made_up import picture

from decap.checking import merging, vlm
from decap.checking.passages import LONGEST, passages, up_to
from decap.checking.reader import OPS, Head
from decap.cli import ROOT, InputError
from decap.english.text import words
from decap.files.records import read
from decap.images import int8
from experiments import fit_reader
from experiments.twins import Swaps, Twin, planted
from noise import DELETE, KEEP, REPLACE

PHOTOS = list(np.random.default_rng(0).normal(size=(2, 4, tiny_reader.WIDTH)).astype(np.float16))


@pytest.fixture(scope="module")
def network():
    """In fp32, so that results can be compared closely."""
    with patch.object(int8, "is_faster", lambda device: False):
        return tiny_reader.reader().network


def test_a_text_in_a_tree_is_read_as_transformers_reads_it_alone(network):
    texts = ["A red cat.", "A red dog runs.", "Two <global-img>"]
    [readings] = network.read(network.prompts(PHOTOS[:1]), [texts], [2])
    language = network.net.model.text_model
    for text, reading in zip(texts, readings):
        ids = torch.tensor(network._ids(" " + text))
        assert len(ids) == len(text) + 1  # the tag is only text
        before, after, own = map(language.embed_tokens, (network.before, network.after, ids))
        x = torch.cat([before, torch.from_numpy(PHOTOS[0]), after, own])
        out = language(inputs_embeds=x[None], output_hidden_states=True)
        logs = network.net.lm_head(out.last_hidden_state[0, -len(ids) - 1 : -1]).log_softmax(-1)
        assert torch.allclose(reading.states[:, 0], out.hidden_states[2][0, -len(ids) :], atol=1e-5)
        assert torch.allclose(reading.chances[:, 0], logs[range(len(ids)), ids], atol=1e-4)


def test_a_question_is_answered_as_transformers_answers_it_alone(network):
    things = ["a cat", "a cab", "any dogs"]
    none, answers = network.lacks(network.prompts(PHOTOS), [[], things])
    language = network.net.model.text_model
    yes, no = (network._ids(answer)[-1] for answer in (" Yes", " No"))
    for thing, answer in zip(things, answers, strict=True):
        asked = torch.tensor(network._ids(vlm.QUESTION.format(thing)) + network.its_turn)
        after = torch.cat([network.after[: -len(network.request)], asked])
        x = torch.cat(
            [language.embed_tokens(network.before), torch.from_numpy(PHOTOS[1]), language.embed_tokens(after)]
        )
        logits = network.net.lm_head(language(inputs_embeds=x[None]).last_hidden_state[0, -1])
        assert answer == pytest.approx((logits[no] - logits[yes]).item(), abs=1e-4)
    assert none == [] and len(set(answers)) == 3


def test_its_own_sentence_is_greedy_and_ends_at_a_full_stop_that_ends_a_sentence(network, monkeypatch):
    def written(text):
        script = iter(network._ids(text + " " * vlm.LONGEST_SENTENCE))
        head = lambda state: torch.nn.functional.one_hot(torch.tensor(next(script)), 260)  # noqa: E731
        monkeypatch.setattr(network.net.lm_head, "forward", head)
        return network.write(network.prompts(PHOTOS[:1])[0])

    assert written(" A 12.5 cm cat. It naps.") == "A 12.5 cm cat."
    assert written(' A sign says "Stop." It') == 'A sign says "Stop."'
    assert written(" A cat and a cat and a cat and a cat and a cat.") == ""


def test_a_batch_of_photos_is_read_as_each_is_alone(network, tmp_path):
    texts = [["A cat."], ["A long caption of a dog.", "A longer one."]]
    files = [picture(tmp_path / "a.png"), ROOT / "assets" / "cat.jpg"]

    def outputs():
        found = [tokens.float() for _, tokens in network.features(files, {})]
        return found + [one.states for own in network.read(network.prompts(PHOTOS), texts, [2]) for one in own]

    alone = outputs()
    with patch.object(network, "batch", 16):
        assert all(torch.allclose(a, b, atol=1e-3) for a, b in zip(alone, outputs(), strict=True))


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 2e-3)])
def test_merging_patches_that_are_the_same_changes_nothing(network, monkeypatch, bf16, tolerance):
    monkeypatch.setattr(merging, "has_bf16", lambda device: bf16)
    layers = network.net.model.vision_model.encoder.layers
    x = torch.randn(2, 4, tiny_reader.WIDTH).repeat_interleave(16, 1)
    seen = []
    hook = layers[-1].layer_norm2.register_forward_hook(lambda layer, given, out: seen.append(out.shape[1]))
    merged = merging.encode(layers, x)
    hook.remove()
    for layer in layers:
        x = layer(x, None)
    assert seen == [23] and torch.allclose(merged, x, atol=tolerance)


def states_of(network):
    [(_, tokens)] = network.features([ROOT / "assets" / "cat.jpg"], {})
    [[reading]] = network.read(network.prompts([tokens.numpy()]), [["A red cat."]], [2])
    return reading.states


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("in_int8", [False, True])
def test_each_kind_of_cpu_reads_as_plain_fp32_does(network, monkeypatch, bf16, in_int8):
    if in_int8 and not int8.is_faster("cpu"):
        pytest.skip("this build of torch has no int8 kernels")
    monkeypatch.setattr(merging, "has_bf16", lambda device: False)
    plain = states_of(network)
    for module in merging, int8:
        monkeypatch.setattr(module, "has_bf16", lambda device: bf16)
    monkeypatch.setattr(int8, "is_faster", lambda device: in_int8)
    error = (states_of(tiny_reader.reader().network) - plain).norm() / plain.norm()
    assert error < 0.05 and (error > 0) == (bf16 or in_int8)


def test_an_engine_that_torch_names_but_lacks_leaves_floating_point(monkeypatch):
    def refuse(weight):
        raise RuntimeError("unknown architecure")  # as on Arm Linux

    monkeypatch.setattr(torch.ops.quantized, "linear_prepack", refuse)
    network = tiny_reader.reader().network
    assert not network.spec["int8"] and states_of(network).isfinite().all()


def test_half_an_emoji_is_read(network):
    prompts = network.prompts(PHOTOS[:1])
    [[reading]] = network.read(prompts, [["A cat \ud83d naps."]], [2])
    assert reading.ends[-1] == len("A cat \ud83d naps.") and len(network.lacks(prompts, [["a \ud83d"]])[0]) == 1


@pytest.mark.skipif(not int8.is_faster("cpu"), reason="this CPU has no int8 kernels")
def test_int8_survives_a_huge_channel_and_a_huge_token():
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(256, 64), torch.randn(9, 256)
    x[:, 3] += 60
    x[0] *= 1000
    errors = (int8.Linear(linear)(x) - linear(x)).norm(dim=1) / linear(x).norm(dim=1)
    assert errors.max() < 0.03


def test_photo_tokens_are_cached_by_content(tmp_path):
    reader = tiny_reader.reader()
    photo = picture(tmp_path / "a.png")
    [live], [stored] = reader.see([photo], None), reader.see([photo], tmp_path / "cache")
    with patch.object(reader.network, "_see", lambda pixels: pytest.fail("the photo tower ran again")):
        [again] = reader.see([photo.rename(tmp_path / "b.png")], tmp_path / "cache")
    assert torch.equal(live.memory, stored.memory) and torch.equal(live.memory, again.memory)


@pytest.mark.parametrize("cached", [vlm.REVISION, "main"])
def test_offline_it_loads_from_whichever_revision_is_cached(tmp_path, monkeypatch, cached):
    import huggingface_hub

    def stored(name, file, revision):
        return str(tmp_path / file) if revision == cached else None

    monkeypatch.setattr(vlm, "_is_pinned", lambda weights: weights == tmp_path / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", stored)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **how: pytest.fail("it went online"))
    assert vlm._download() == tmp_path


def test_other_weights_than_the_pinned_ones_are_refused(tmp_path, monkeypatch, capsys):
    import huggingface_hub

    (tmp_path / "model.safetensors").write_bytes(b"other weights")
    asked = []
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args, **kwargs: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **how: asked.append(how) or tmp_path)
    with pytest.raises(InputError, match="--quick"):
        vlm.load("cpu")
    assert asked[-1]["revision"] == vlm.REVISION and "1.0 GB" in capsys.readouterr().err


@pytest.mark.parametrize(
    "typed", ["a dog , running on grass", "A DOG,  RUNNING ON\nGRASS!", "<p>A <b>dog</b>, running on grass.</p>"]
)
def test_the_reader_gets_one_plain_form_of_a_caption(typed):
    [passage] = passages(typed)
    assert passage.text == "A dog, running on grass."
    assert all(
        passage.text[span.first : span.end].lower() == words(typed)[at - 1] for at, span in passage.spans.items()
    )


def test_a_possessive_is_judged_by_its_noun():
    [passage] = passages("A dog’s head. It's here.")
    assert [passage.text[span.first : span.end] for span in passage.spans.values()][1::2] == ["dog", "It's"]


def test_a_long_caption_is_read_in_passages_of_whole_sentences():
    found = passages("A red bus waits by the old station. " * 250)
    assert [at for passage in found for at in passage.spans] == list(range(1, 2001))
    assert all(len(passage.spans) <= LONGEST and passage.text.endswith("station.") for passage in found)
    assert up_to(passages("A red bus waits. A man runs."), 2).text == "A red bus"


def test_a_planted_line_gives_a_right_caption_and_its_twins():
    right, twins = planted("An {owl|cat} and {one dog|two dogs}{+ with a *ball}.")
    assert right == "An owl and one dog."
    assert twins == [
        Twin("A cat and one dog.", 2, REPLACE),
        Twin("An owl and two dogs.", 4, REPLACE),
        Twin("An owl and one dog with a ball.", 8, DELETE),
    ]


def test_no_swap_plants_a_word_that_is_said_of_the_photo():
    swaps = Swaps(["a {cat|dog|fox}", "the {cat|dog|fox}"])
    assert swaps.twins("A cat.", {"dogs"}, random.Random(0)) == [Twin("A fox.", 2, REPLACE)]


def test_the_bundled_errors_cover_a_thousand_photos_and_all_parse():
    lines = read(ROOT / "experiments" / "planted_errors.tsv")
    assert len({line.image_id for line in lines}) >= 1000
    for line in lines[::20]:
        right, twins = planted(line.caption)
        assert twins and not set("{}|*") & set(right + "".join(twin.caption for twin in twins))


def test_the_command_fits_a_head_that_tells_the_planted_words(tmp_path, network, monkeypatch):
    lines = [f"{picture(tmp_path / f'{i}.png').name}\tA {{cat|dog}} sleeps{{+ on *hay}}." for i in range(4)]
    (tmp_path / "planted.tsv").write_text("\n".join(["image\tcaption", *lines]))
    monkeypatch.setattr(vlm, "load", lambda device: network)
    monkeypatch.setattr(fit_reader, "LAYERS", tiny_reader.LAYERS)
    monkeypatch.setattr(fit_reader, "EPOCHS", 150)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", "fit_reader planted.tsv --images . --output head.pt --device cpu".split())
    fit_reader.main()

    photo, texts = next(iter(fit_reader.texts_by_photo(tmp_path / "planted.tsv", tmp_path, []).items()))
    inputs, _ = fit_reader.examples_of(network, photo, texts, tmp_path / "cache")
    said = Head.load(tmp_path / "head.pt")(inputs.float()).argmax(1)
    assert [OPS[i] for i in said] == [KEEP, KEEP, REPLACE, DELETE]
