"""Statements about the method: noise, the loss, the sampler, and what a trained model can do.

    pytest test_decap.py

Files, commands, runs, metrics, the judge and the page are tested in tests/.
"""

import math
import os
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import data
import sample
import train
from decap.english.text import PAD, RANDOM, START, Vocabulary, words
from decap.files.records import Record
from decap.recipe.borrowing import Lender
from decap.recipe.decoding import Decoding, surest_first
from decap.settings import PAPER, SIZES, Settings
from model import Captions, DECap, Edits, Effects, apply_edits, mask_of, padded
from noise import (
    DELETE,
    INSERT,
    KEEP,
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
from sample import decode, times_for, traces_of
from train import IGNORE, Batches, Trainer, learning_rate, losses

X0 = "a brown dog runs after a red ball on grass".split()
DRAW = random_words([["x", "y", "z"]], plausible=False)
VOCABULARY = Vocabulary(dict.fromkeys("a the cat dog runs sleeps fast big".split(), 1))
CPU = torch.device("cpu")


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


def test_plausible_words_suit_their_neighbours():
    draw, rng = random_words([["a", "red", "ball"], ["on", "wet", "sand"]], plausible=True), random.Random(0)
    assert Counter(draw("a", "ball", rng) for _ in range(200))["red"] > 140


def test_borrowed_noise_is_another_caption_with_the_shared_words_as_originals():
    x0, other = "a dog runs on the grass".split(), "two cats sit on the grass today".split()
    lender = Lender([x0, other, "no word in common".split()])
    assert lender.borrow(x0, random.Random(0)) == ["two", "cats", "sit", 3, 4, 5, "today"]
    assert lender.borrow("no word in common".split(), random.Random(0)) is None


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
    s = Settings(**SIZES["tiny"], batch_size=8, dropout=0)
    torch.manual_seed(0)
    model = DECap(s, VOCABULARY, dict(shape=[1, 8]))
    parts = next(iter(Batches([["a", "dog", "runs"]], [np.ones((1, 8), np.float16)], VOCABULARY, s)))
    trainer = Trainer(model, "cpu")
    first, *_, last = (trainer.step(parts, 1e-3) for _ in range(30))
    assert (last < 0.3 * first).all()


def test_the_learning_rate_rises_and_then_falls_to_nearly_nothing():
    s = Settings(lr=1.0, warmup=10)
    assert [learning_rate(s, step, 109) for step in (1, 10, 60, 109)] == pytest.approx([0.1, 1, 0.5, 0.01])


@pytest.mark.parametrize("told", [0, 1])
def test_an_examples_targets_give_a_word_only_to_insert_and_replace(told):
    x0 = "a big dog runs fast".split()
    batches = Batches([x0], [np.ones((1, 8))], VOCABULARY, Settings(told=told, alpha=1, beta=1, gamma=1))
    examples = [batches.example(0, random.Random(seed)) for seed in range(200)]
    for example in examples:
        assert [OPS[op] in (INSERT, REPLACE) for op in example.ops] == [word != IGNORE for word in example.words]
        assert all(OPS[op] in (DELETE, REPLACE) for op, word in zip(example.ops, example.ids) if word == RANDOM)
    assert any(RANDOM in example.ids for example in examples) == told
    assert {OPS[op] for example in examples for op in example.ops} == set(OPS)


# The sampler, with a model that follows a script


class Scripted:
    """For a caption in its script, it predicts those edits with their confidence. Elsewhere it predicts KEEP."""

    vocabulary = VOCABULARY
    content = torch.tensor([word not in ("a", "the") for word in VOCABULARY.words])
    settings = SimpleNamespace(timed=1)
    language_fc = SimpleNamespace(weight=torch.eye(len(OPS) + len(content))[len(OPS) :], bias=0.0 * content)

    def __init__(self, script):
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

    def word_logits(self, h, evidence):
        return h[..., len(OPS) :].clone()

    def with_evidence(self, logits, h, evidence):
        return logits

    def word_evidence(self, photos):
        return torch.zeros(len(photos), 1)

    def sample(self, caption, steps=3, flagged=(), pinned=(), favour=0.0, **options):
        x = Captions.of([caption.split()], VOCABULARY, CPU)
        flags = mask_of([flagged], x.ids)
        x = Captions(x.ids, flags, mask_of([pinned], x.ids), favour * flags.float())
        passes = decode(self, torch.zeros(1, 1, 1), x, times_for(steps, 9, CPU), Decoding(**options))
        [trace] = traces_of([caption.split()], passes, VOCABULARY, timed=True)
        return " ".join(replay(caption.split(), trace)), trace


@pytest.mark.parametrize("options", [{}, dict(repeat=1), dict(fixed=True), dict(repeat=1, fixed=True)])
def test_each_pass_applies_all_its_edits_and_the_next_pass_sees_the_result(options):
    first = [Edit(INSERT, 0, "the"), Edit(REPLACE, 1, "dog"), Edit(DELETE, 2), Edit(INSERT, 3, "fast")]
    model = Scripted({"cat sleeps runs": first, "the dog runs fast": [Edit(INSERT, 1, "big", 0.8)]})
    caption, trace = model.sample("cat sleeps runs", **options)
    assert caption == "the big dog runs fast" and model.times == [9, 5, 1]
    assert [[edit[:3] for edit in edits] for edits in trace] == [[e[:3] for e in first], [(INSERT, 1, "big")], []]
    assert trace[1][0].confidence == pytest.approx(0.8)


def test_the_papers_recipe_runs_none_of_our_additions(monkeypatch):
    for addition in "Shortlist", "steered_words", "surest_first":
        monkeypatch.delattr(sample, addition)
    options = Decoding.of(Settings(**PAPER))
    assert options == Decoding()
    assert Scripted({"a cat": [Edit(REPLACE, 2, "dog")]}).sample("a cat", **vars(options))[0] == "a dog"


@pytest.mark.parametrize("options", [{}, dict(paced=True)])
def test_a_flagged_word_must_go_a_pinned_one_must_stay_and_one_word_is_always_left(options):
    model = Scripted({"cat <random>": [Edit(DELETE, 1)], "cat": [Edit(DELETE, 1)]})
    assert model.sample("cat runs", flagged=[2], pinned=[1], **options)[0] == "cat"
    assert model.sample("cat", **options)[0] == "cat"


def test_a_doubted_word_is_favoured_and_coming_back_is_no_edit():
    model = Scripted({"a <random>": [Edit(REPLACE, 2, "dog cat")], "a cat": [Edit(DELETE, 2)]})
    assert model.sample("a cat", flagged=[2], favour=1, doubt=True)[0] == "a dog"
    assert model.sample("a cat", flagged=[2], favour=3, doubt=True) == ("a cat", [[], [], []])


def test_repeat_avoids_a_content_word_that_is_there_and_any_word_beside():
    model = Scripted({"dog runs a fast": [Edit(REPLACE, 4, "a dog cat")]})
    assert model.sample("dog runs a fast")[0] == "dog runs a a"
    assert model.sample("dog runs a fast", repeat=1)[0] == "dog runs a dog"
    assert model.sample("dog runs a fast", repeat=3)[0] == "dog runs a cat"


def test_paced_passes_make_the_surest_edit_first():
    model = Scripted({"a cat sleeps": [Edit(REPLACE, 2, "dog", 0.6), Edit(REPLACE, 3, "runs", 0.9)]})
    assert model.sample("a cat sleeps", paced=True)[0] == "a cat runs"
    assert model.sample("a cat sleeps", paced=True, steps=1)[0] == "a dog runs"


@pytest.mark.parametrize("fixed", [False, True])
def test_sure_edits_go_together_unless_they_are_neighbours_or_write_one_word(fixed):
    def made(ops, new_words, confidence):
        edits = Edits(torch.tensor([[OPS.index(op) for op in ops]]), *map(torch.tensor, ([new_words], [confidence])))
        return surest_first(edits, torch.tensor(10), 0.25, fixed).changing()[0].nonzero()[:, 0].tolist()

    assert made([REPLACE] * 3, [4, 5, 6], [0.9, 0.8, 0.7]) == [0, 2]
    assert made([REPLACE, KEEP, REPLACE], [4, 0, 4], [0.8, 1.0, 0.9]) == [2]
    assert made([REPLACE, KEEP, REPLACE], [4, 0, 5], [0.8, 1.0, 0.1]) == [0]
    assert made([DELETE, KEEP, DELETE], [0, 0, 0], [0.8, 1.0, 0.9]) == [0, 2]


def test_edits_on_tensors_and_on_lists_both_follow_the_definition():
    rng = random.Random(0)
    for _ in range(200):
        x = rng.choices(list(VOCABULARY.ids), k=rng.randint(1, 6))
        ops = [INSERT, *rng.choices(OPS, k=len(x))]
        new = rng.choices(list(VOCABULARY.ids), k=len(ops))
        listed = [Edit(op, at, word) for at, (op, word) in enumerate(zip(ops, new))]
        op_ids, word_ids = torch.tensor([[OPS.index(op) for op in ops]]), torch.tensor([VOCABULARY.encode(new)])
        edits = Edits(op_ids, word_ids, torch.ones(1, len(ops)))
        after, _ = apply_edits(Captions.of([x], VOCABULARY, CPU), edits, Effects.on(CPU))
        assert [VOCABULARY.words[i] for i in after.ids[0, 1:]] == apply(x, listed) == replay(x, [listed])


# A trained model


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    """A model trained on `shapes`, the test pictures' records, and their features.

    Training takes most of this file's time. To keep the model between runs, name a folder in DECAP_TEST_SHAPES.
    """
    folder = Path(os.environ.get("DECAP_TEST_SHAPES") or tmp_path_factory.mktemp("shapes"))
    flags = ["--dataset", "shapes", "--epochs", "10", "--device", "cpu", "--resume"]
    train.train(train.arguments([*flags, "--out-dir", str(folder), "--cache-dir", str(folder)]))
    captioner = sample.load(folder / "best.pt", "cpu")
    rows = [row for row in data.shapes(folder / "shapes") if row.split == "test"]
    return captioner.model, rows, data.features_of(rows, folder / "shapes", captioner.backbone, folder)


def test_padding_and_batch_neighbours_change_no_hidden_state(unseen):
    model, features = unseen[0], torch.randn(2, *unseen[0].backbone["shape"])
    ids, one = padded([[START, 5, 6], [START, 7, 8, 9, 10, 11]], PAD), torch.ones(2, dtype=torch.long)
    together = model.encode(model.see(features), ids, one)
    alone = model.encode(model.see(features[:1]), ids[:1, :3], one[:1])
    assert torch.allclose(together[0, :3], alone[0], atol=1e-4)


@pytest.mark.parametrize("steps", [None, 4])
def test_a_caption_does_not_depend_on_the_rows_beside_it(unseen, steps):
    model, rows, tokens = unseen
    rows = [replace(row, given=other.caption * (i % 3 > 0)) for i, (row, other) in enumerate(zip(rows, rows[1:21]))]
    alone = [sample.run(model, [row], tokens, steps)[0] for row in rows]
    together = sample.run(model, rows, tokens, steps)
    assert [(r.caption, len(r.edits)) for r in together] == [(r.caption, len(r.edits)) for r in alone]


def share_right(results, rows):
    return np.mean([result.caption == row.caption for result, row in zip(results, rows, strict=True)])


def test_the_model_names_what_is_in_an_unseen_picture_and_fails_when_pictures_are_shuffled(unseen):
    model, rows, tokens = unseen
    blank = [Record(row.image_id) for row in rows]
    assert share_right(sample.run(model, blank, tokens), rows) > 0.8
    assert share_right(sample.run(model, blank[1:] + blank[:1], tokens), rows) < 0.1


def test_a_careful_edit_corrects_a_wrong_colour_and_leaves_a_right_caption(unseen):
    model, rows, tokens = unseen
    colours = [row.caption.split()[1] for row in rows]
    wrong = [r.caption.replace(c, data.COLOURS[data.COLOURS.index(c) - 1], 1) for r, c in zip(rows, colours)]
    fixed = sample.run(model, [replace(row, given=text) for row, text in zip(rows, wrong)], tokens)
    kept = sample.run(model, [replace(row, given=row.caption) for row in rows], tokens)
    assert share_right(fixed, rows) > 0.8 and share_right(kept, rows) > 0.9
    assert np.median([r.suspicion for r in fixed]) > np.quantile([r.suspicion for r in kept], 0.9)
    timid = sample.run(model, [replace(row, given=text) for row, text in zip(rows, wrong)], tokens, caution=1)
    assert [result.caption for result in timid] == wrong


@pytest.mark.parametrize("steps", [1, 3, 10, 14])
@pytest.mark.parametrize("options", [None, Decoding()])
def test_every_trace_replays_to_its_caption(unseen, steps, options):
    model, rows, tokens = unseen
    rows = [replace(row, given=row.caption.replace(" a ", " ") * (i % 2)) for i, row in enumerate(rows[:60])]
    results = sample.run(model, rows, tokens, steps, options=options)
    for result in results:
        assert replay(result.start, result.edits) == result.caption.split() and len(result.edits) <= steps
    assert sum(result.caption.split() != result.start for result in results) >= 30


@pytest.mark.parametrize("given", ["", "a red circle above a blue square"])
def test_control_words_stay_in_order_even_if_unknown(unseen, given):
    model, rows, tokens = unseen
    rows = [Record(row.image_id, given=given, control=("Zebra", "7:red")) for row in rows[:20]]
    for result in sample.run(model, rows, tokens):
        after = result.caption.split()
        assert "red" in after[after.index("Zebra") :] and (given or result.start[6] == "red")
        assert replay(result.start, result.edits) == words(result.caption)


@pytest.mark.parametrize("steps", [None, 3])
def test_a_caption_past_100_words_is_edited_a_sentence_at_a_time(unseen, steps):
    model, rows, tokens = unseen
    right = rows[0].caption.capitalize() + "."
    colour = right.split()[1]
    wrong = right.replace(colour, data.COLOURS[data.COLOURS.index(colour) - 1], 1)
    [alone] = sample.run(model, [replace(rows[0], given=wrong)], tokens, steps)
    [result] = sample.run(model, [replace(rows[0], given=" ".join([right] * 20 + [wrong, right]))], tokens, steps)
    assert alone.caption != wrong and result.caption == " ".join([right] * 20 + [alone.caption, right])
    assert replay(result.start, result.edits) == words(result.caption)
