"""Statements about the method: noise, the loss, the sampler, and what a trained model can do.

    pytest test_decap.py

They need only the seven files, and take about a minute.
"""

import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor

import data
import evaluate
import sample
import train
from data import PAD, RANDOM, START, Vocabulary
from model import SIZES, DECap, Settings, load_checkpoint, padded
from noise import (
    DELETE,
    INSERT,
    KEEP,
    MASK,
    OPS,
    REPLACE,
    Edit,
    apply,
    main,
    noise,
    noising_edits,
    random_words,
    ratio,
    schedule,
    spell,
    targets,
)
from sample import Decoding, Draft, denoise, surest_first
from train import IGNORE, Batches, Trainer, learning_rate, losses

X0 = "a brown dog runs after a red ball on grass".split()
DRAW = random_words([["x", "y", "z"]], frequent=False)
VOCABULARY = Vocabulary(dict.fromkeys("a the cat dog runs sleeps fast big".split(), 1))


def replay(x, trace):
    """The paper's definition of the edits, word by word, with none of the code under test."""
    for edits in trace:
        by_position = {edit.at: edit for edit in edits}
        assert len(by_position) == len(edits) and max(by_position, default=0) <= len(x)
        out = []
        for at, word in enumerate([None, *x]):
            op, _, new, _ = by_position.get(at, Edit("KEEP", at))
            out += {"KEEP": [word], "DELETE": [], "INSERT": [word, new], "REPLACE": [new]}[op]
        assert out[0] is None  # [START]
        x = out[1:]
    return x


# Noise


def test_each_edit_acts_on_the_caption_as_the_step_found_it():
    edits = [Edit(INSERT, 0, "one"), Edit(DELETE, 1), Edit(REPLACE, 2, "dog"), Edit(INSERT, 3, "fast")]
    assert apply(["a", "cat", "runs"], edits) == ["one", "dog", "runs", "fast"]


@pytest.mark.parametrize("shares", [(0.8, 0.1, 0.1), (1, 1, 1), (1, 0, 0), (0.5, 0.3, 0.2)])
def test_noising_frequencies_match_alpha_beta_and_gamma(shares):
    s, rng = Settings(alpha=shares[0], beta=shares[1], gamma=shares[2]), random.Random(0)
    seen = Counter(e.op for _ in range(5000) for e in noising_edits(list(range(10)), X0, 6, s, DRAW, rng))
    expected = [share / sum(shares) for share in shares]
    assert [seen[op] / seen.total() for op in (REPLACE, DELETE, INSERT)] == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("length", [4, 10, 30])
def test_noise_rises_evenly_from_one_word_to_all(length):
    rng = random.Random(0)
    for t, expected in (1, 1), (4, 1 + (length - 1) / 3), (10, length):
        kept = [sum(isinstance(w, int) for w in noise(["w"] * length, t, Settings(), DRAW, rng)) for _ in range(1000)]
        assert length - np.mean(kept) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("T", [1, 6, 10, 15])
def test_every_word_is_random_at_T(T):
    rng = random.Random(T)
    for length in range(1, 40):
        assert set(noise(["w"] * length, T, Settings(T=T, alpha=1, beta=1, gamma=1), DRAW, rng)) <= set("xyz")


def test_a_random_word_is_never_noised_again():
    rng = random.Random(0)
    edits = [
        e for t in range(1, 11) for _ in range(50) for e in noising_edits([0, "x", 2], X0, t, Settings(), DRAW, rng)
    ]
    assert {edit.at for edit in edits} == {1, 3}


def test_replaying_the_targets_reaches_the_clean_caption():
    rng = random.Random(0)
    for _ in range(2000):
        x0 = rng.choices("abx", k=rng.randint(1, 20))
        x = noise(x0, rng.randint(0, 10), Settings(alpha=rng.uniform(0.01, 1), beta=0.3, gamma=0.3), DRAW, rng)
        for _ in range(len(x0) + 1):
            edits = targets(x, len(x0))
            assert len({e.at for e in edits}) == len(edits) and all(e.at or e.op == INSERT for e in edits)
            x = replay(x, [edits])
        assert spell(x, x0) == x0 and not targets(x, len(x0))


def test_a_gap_at_the_front_is_an_insert_on_start_and_a_gap_of_two_takes_two_steps():
    assert targets([2], 3) == [Edit(INSERT, 0, 0)]
    assert targets([0, "x", 3, "y"], 4) == [Edit(REPLACE, 2, 1), Edit(DELETE, 4)]


@pytest.mark.parametrize("frequent, share", [(True, 0.9), (False, 0.5)])
def test_random_words_are_as_common_as_in_the_captions_or_else_even(frequent, share):
    draw, rng = random_words([["a"] * 9, ["zebra"]], frequent), random.Random(0)
    assert Counter(draw("", "", rng) for _ in range(2000))["a"] / 2000 == pytest.approx(share, abs=0.03)


def test_the_schedule_is_equation_5():
    s = Settings(T=5, alpha=0.6, beta=0.2, gamma=0.2)
    assert schedule(1, 8, s) == pytest.approx((3 / 32, 1 / 32, 1 / 32))
    assert schedule(2, 8, s) == pytest.approx((3 / 16, 1 / 16, 1 / 16))
    assert schedule(5, 8, s) == pytest.approx((3 / 4, 1 / 4, 0))


def test_the_command_noises_with_the_given_shares(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["noise.py", " ".join(X0), *"--alpha 1 --beta 0 --gamma 0 --T 3".split()])
    main()
    out = capsys.readouterr().out
    assert out.count("noise t=") == 3 and out.count(">") == 2 * len(X0) and "[-" not in out and "[+" not in out


def test_the_ratio_is_equation_8():
    def ldist(a, b):
        if not a or not b:
            return len(a + b)
        return min(ldist(a[1:], b) + 1, ldist(a, b[1:]) + 1, ldist(a[1:], b[1:]) + 2 * (a[0] != b[0]))

    rng = random.Random(0)
    for _ in range(200):
        a, b = rng.choices("abc", k=rng.randint(1, 6)), rng.choices("abc", k=rng.randint(0, 6))
        assert ratio(a, b) == pytest.approx(1 - ldist(a, b) / len(a + b))


# The loss


def test_the_loss_is_equation_7():
    op_logits = torch.tensor([[0.5, 0.25, 0.125, 0.125], [0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1]]).log()
    word_logits = torch.tensor([[0.2, 0.8]]).log() + 3
    edit_loss, language_loss = losses(op_logits, word_logits, torch.tensor([0, 3, IGNORE]), torch.tensor([0]))
    assert edit_loss == pytest.approx(-math.log(0.5 * 0.4)) and language_loss == pytest.approx(-math.log(0.2))


def test_a_step_lowers_both_losses():
    s = Settings(**SIZES["tiny"], batch_size=8)
    torch.manual_seed(0)
    model = DECap(s, VOCABULARY, dict(shape=[1, 8]))
    parts = next(iter(Batches([["a", "dog", "runs"]], [np.ones((1, 8), np.float16)], VOCABULARY, s)))
    trainer = Trainer(model, "cpu")
    first, *_, last = (trainer.step(parts, 1e-3) for _ in range(30))
    assert (last < 0.3 * first).all()


def test_the_learning_rate_rises_and_then_falls_to_nearly_nothing():
    s = Settings(lr=1.0, warmup=10)
    assert [learning_rate(s, step, 109) for step in (1, 10, 60, 109)] == pytest.approx([0.1, 1, 0.5, 0.01])


def test_an_examples_targets_give_a_word_only_to_insert_and_replace():
    x0 = "a big dog runs fast".split()
    batches = Batches([x0], [np.ones((1, 8))], VOCABULARY, Settings(alpha=1, beta=1, gamma=1))
    examples = [batches.example(0, random.Random(seed)) for seed in range(200)]
    for example in examples:
        assert [OPS[op] in (INSERT, REPLACE) for op in example.ops] == [word != IGNORE for word in example.words]
    assert {OPS[op] for example in examples for op in example.ops} == set(OPS)


def test_masks_are_the_random_words_and_condition_dropout_blanks_the_photo():
    s = Settings(told=1, blind=0.5, alpha=1, beta=1, gamma=1)
    batches = Batches(["a big dog runs fast".split()], [np.ones((1, 8))], VOCABULARY, s)
    examples = [batches.example(0, random.Random(seed)) for seed in range(400)]
    for example in examples:
        assert [OPS[op] in (DELETE, REPLACE) for op in example.ops] == [word == RANDOM for word in example.ids]
    assert any(RANDOM in example.ids for example in examples)
    assert np.mean([example.photo for example in examples]) == pytest.approx(0.5, abs=0.07)


# The sampler, with a model that follows a script


class Scripted:
    """For a caption in its script, it predicts those edits with their confidence. Elsewhere it predicts KEEP."""

    vocabulary = VOCABULARY
    segment = torch.zeros(0)
    ids_of = DECap.ids_of
    content = torch.tensor([word not in ("a", "the") for word in VOCABULARY.words])

    def __init__(self, script, **settings):
        self.settings = Settings(**settings)
        self.script = script
        self.times = []

    def encode(self, photos, ids, t):
        self.times.append(int(t))
        h = torch.full((*ids.shape, len(OPS) + len(VOCABULARY.words)), -20.0)
        h[..., OPS.index(KEEP)] = 0
        for b, row in enumerate(ids.tolist()):
            caption = " ".join(VOCABULARY.words[i] for i in row[1:] if i != PAD)
            for op, at, word, confidence in self.script.get(caption, []):
                h[b, at, : len(OPS)] = math.log((1 - confidence) / (len(OPS) - 1) + 1e-9)
                h[b, at, OPS.index(op)] = math.log(confidence)
                for rank, choice in enumerate(word.split() if word else []):
                    h[b, at, len(OPS) + VOCABULARY.ids[choice]] = 20 - 2 * rank
        return h

    def edit_fc(self, h):
        return h[..., : len(OPS)]

    def word_evidence(self, photos):
        return photos

    def word_logits(self, h, evidence):
        return h[..., len(OPS) :].clone()

    def sample(self, caption, steps=3, pinned=(), seed=0, **options):
        x = Draft(caption.split(), set(pinned), random.Random(seed))
        denoise(self, torch.zeros(1, 1), [x], steps, 9, Decoding(**options))
        assert replay(x.start, x.edits) == x.words
        return x


@pytest.mark.parametrize("options", [{}, dict(repeat=1)])
def test_each_step_applies_all_its_edits_and_the_next_step_sees_the_result(options):
    first = [Edit(INSERT, 0, "the"), Edit(REPLACE, 1, "dog"), Edit(DELETE, 2), Edit(INSERT, 3, "fast")]
    model = Scripted({"cat sleeps runs": first, "the dog runs fast": [Edit(INSERT, 1, "big", 0.8)]})
    x = model.sample("cat sleeps runs", **options)
    assert x.caption == "the big dog runs fast" and model.times == [9, 5, 1]
    assert [[edit[:3] for edit in edits] for edits in x.edits] == [[e[:3] for e in first], [(INSERT, 1, "big")], []]
    assert x.edits[1][0].confidence == pytest.approx(0.8)


def test_a_pinned_word_stays_wherever_it_has_moved_and_one_word_is_always_left():
    model = Scripted({"cat": [Edit(INSERT, 0, "a")], "a cat": [Edit(DELETE, 2)], "a": [Edit(DELETE, 1)]})
    assert model.sample("cat", pinned=[1]).caption == "a cat"
    assert model.sample("cat").caption == "a"


def test_repeat_avoids_a_content_word_that_is_there_and_any_word_beside():
    model = Scripted({"dog runs a fast": [Edit(REPLACE, 4, "a dog cat")]})
    assert model.sample("dog runs a fast").caption == "dog runs a a"
    assert model.sample("dog runs a fast", repeat=1).caption == "dog runs a dog"
    assert model.sample("dog runs a fast", repeat=3).caption == "dog runs a cat"


def test_paced_steps_make_the_surest_edit_first():
    model = Scripted({"a cat sleeps": [Edit(REPLACE, 2, "dog", 0.6), Edit(REPLACE, 3, "runs", 0.9)]})
    assert model.sample("a cat sleeps", paced=True).caption == "a cat runs"
    assert model.sample("a cat sleeps", paced=True, steps=1).caption == "a dog runs"
    assert model.sample("a cat sleeps").caption == "a dog runs"


def test_sure_edits_go_together_unless_they_are_neighbours_or_write_one_word():
    def made(op, *edits):
        return [edit.at for edit in surest_first([Edit(op, *edit) for edit in edits], steps_left=10, sure=0.25)]

    assert made(REPLACE, (1, "a", 0.9), (2, "big", 0.8), (3, "dog", 0.7)) == [1, 3]
    assert made(REPLACE, (1, "a", 0.8), (3, "a", 0.9)) == [3]
    assert made(REPLACE, (1, "a", 0.8), (3, "dog", 0.1)) == [1]
    assert made(DELETE, (1, None, 0.8), (3, None, 0.9)) == [1, 3]


@pytest.mark.parametrize("temperature", [0, 1, 2])
def test_words_are_sampled_by_their_chances_at_that_temperature(temperature):
    model = Scripted({"a fast": [Edit(REPLACE, 2, "dog cat")]})  # their logits are 2 apart
    captions = Counter(model.sample("a fast", 1, seed=seed, temperature=temperature).caption for seed in range(500))
    expected = 1 / (1 + math.exp(2 / temperature)) if temperature else 0
    assert captions["a cat"] / 500 == pytest.approx(expected, abs=0.04)


def test_a_mask_must_go_and_a_caption_is_never_left_empty():
    script = {f"{MASK} {MASK}": [Edit(DELETE, 1, "dog"), Edit(DELETE, 2)]}
    assert Scripted(script).sample(f"{MASK} {MASK}").caption == "dog"


def test_a_model_without_a_time_embedding_stops_once_it_finds_no_edit():
    model = Scripted({"a cat": [Edit(REPLACE, 2, "dog")]}, timed=0)
    assert model.sample("a cat").caption == "a dog" and model.times == [9, 5]


@pytest.mark.parametrize("bold, caption", [(0, "dog runs"), (4, "dog sleeps")])
def test_bold_editing_changes_a_doubtful_word_where_the_whole_caption_looks_wrong(bold, caption):
    model = Scripted({"cat runs": [Edit(REPLACE, 1, "dog"), Edit(REPLACE, 2, "sleeps", 0.2)]})
    encode = model.encode
    model.encode = lambda *args: encode(*args).index_fill(-1, torch.tensor([1, 2]), -20)  # only KEEP or REPLACE
    x = Draft(["cat", "runs"])
    sample.edit(model, torch.zeros(1, 1), [x], 1, Decoding(bold=bold))
    assert x.caption == caption


def test_kept_words_keep_their_spelling_and_punctuation():
    typed = "“A Cat, a DOG and McRae's bird!”"
    assert sample.retyped(typed, [[]]) == typed
    trace = [[Edit(REPLACE, 3, "one"), Edit(DELETE, 6)], [Edit(INSERT, 6, "too")]]
    assert sample.retyped(typed, trace) == "“A Cat, one DOG and bird too!”"


@pytest.mark.parametrize(
    "given, control, slots",
    [("", "red 7:cat", [5, 7]), ("", "red 2:cat", [1, 2]), ("", "20:cat", [20]), ("a red dog", "red cat", [2, 4])],
)
def test_control_words_are_pinned_in_order_and_in_their_slots(given, control, slots):
    model = DECap(Settings(**SIZES["tiny"]), VOCABULARY, dict(shape=[1, 8]))
    x = sample.start(model, given, control.split(), 0, Decoding())
    assert sorted(x.pinned) == slots
    assert [x.words[at - 1] for at in slots] == [each.split(":")[-1] for each in control.split()]


# The metrics


def test_the_references_themselves_score_the_most_and_other_words_nothing():
    captions = ["a dog runs on grass", "two cats sleep in bed"]
    references = [[caption] for caption in captions]
    assert list(evaluate.score(captions, references).values()) == pytest.approx([100] * 5 + [1000])
    assert list(evaluate.score(captions[::-1], references).values()) == pytest.approx([0] * 6, abs=1e-3)


def test_the_interval_of_a_mean_is_two_standard_errors_each_way_and_a_photo_counts_once():
    values = np.random.default_rng(0).normal(100, 50, 400)
    error = 1.96 * values.std() / math.sqrt(400)
    expected = pytest.approx([values.mean() - error, values.mean() + error], abs=0.5)
    assert evaluate.interval(values, range(400)) == expected
    assert evaluate.interval(np.tile(values, 5), [*range(400)] * 5) == expected


def test_distinct_counts_among_the_samples_of_one_item():
    assert evaluate.distinct([["a", "b"], ["a", "a"]]) == 75


# The harder toy


def test_a_scene_has_many_right_captions_and_its_ref_caps_are_half_right(tmp_path):
    rows = [row for row in data.scenes(tmp_path) if row.split == "test"]
    photos, references = data.items(rows, editing=False)
    assert len(photos) == 500 and np.mean([len(set(captions)) for captions in references]) > 4.5
    assert np.mean([ratio(row.given.split(), row.caption.split()) for row in rows]) == pytest.approx(0.5, abs=0.02)
    for row in rows[:100]:
        pixels = {pixel for _, pixel in Image.open(tmp_path / row.image_id).getcolors()}
        assert {ImageColor.getrgb(word) for word in row.caption.split() if word in data.COLOURS} <= pixels


# A trained model


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of the paper's recipe, trained on `shapes`; the test pictures' rows; and their features."""
    folder = tmp_path_factory.mktemp("shapes")
    flags = ["--dataset", "shapes", "--recipe", "paper", "--device", "cpu"]
    args = train.arguments([*flags, "--out-dir", str(folder), "--cache-dir", str(folder)])
    train.train(args)
    model, _ = load_checkpoint(folder / "best.pt")
    return model, *data.with_features(*data.load(args, "test"), data.Backbone.of(model.backbone, None, "cpu"), folder)


def share_right(trained, asked, **options):
    model, rows, tokens = trained
    captions = sample.captions_for(model, asked, tokens, replace(Decoding.of(model.settings), **options))
    return np.mean([caption == row.caption for caption, row in zip(captions, rows, strict=True)])


def test_the_model_names_what_is_in_an_unseen_picture_and_fails_when_pictures_are_shuffled(trained):
    rows = trained[1]
    assert share_right(trained, rows) > 0.7
    assert share_right(trained, rows[1:] + rows[:1]) < 0.1


def test_editing_corrects_a_wrong_colour_and_leaves_a_right_caption(trained):
    right, wrong = [], []
    for row in trained[1]:
        colour = row.caption.split()[1]
        other = data.COLOURS[data.COLOURS.index(colour) - 1]
        right.append(replace(row, given=row.caption))
        wrong.append(replace(row, given=row.caption.replace(colour, other, 1)))
    assert share_right(trained, wrong) > 0.7 and share_right(trained, right) > 0.8


def test_padding_and_batch_neighbours_change_no_hidden_state(trained):
    model, features = trained[0], torch.randn(2, *trained[0].backbone["shape"])
    ids, one = padded([[START, 5, 6], [START, 7, 8, 9, 10, 11]], PAD), torch.ones(2, dtype=torch.long)
    together = model.encode(model.see(features), ids, one)
    alone = model.encode(model.see(features[:1]), ids[:1, :3], one[:1])
    assert torch.allclose(together[0, :3], alone[0], atol=1e-4)


def test_a_sampled_caption_depends_on_the_seed_and_not_on_the_rows_beside_it(trained):
    model, rows, tokens = trained
    options = replace(Decoding.of(model.settings), temperature=3)
    together = sample.captions_for(model, rows[:10], tokens, options)
    assert together == [sample.captions_for(model, [row], tokens, options)[0] for row in rows[:10]]
    assert together != sample.captions_for(model, rows[:10], tokens, options, seed=1)
