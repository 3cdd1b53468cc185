"""Statements about what we add to the method. test_decap.py has those about the paper's."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import data
import sample
from data import PAD, RANDOM, START, words
from decap.captioner import run_rows
from decap.files.records import Record
from decap.recipe.borrowing import Lender
from decap.recipe.decoding import Decoding, OurDraft
from decap.recipe.plausible import plausible_words
from decap.settings import Settings
from decap.training.batches import OurBatches
from model import padded
from noise import DELETE, INSERT, OPS, REPLACE, Edit
from test_decap import VOCABULARY, Scripted, replay

# Noise


def test_plausible_words_suit_their_neighbours():
    draw, rng = plausible_words([["a", "red", "ball"], ["on", "wet", "sand"]]), random.Random(0)
    assert Counter(draw("a", "ball", rng) for _ in range(200))["red"] > 140


def test_borrowed_noise_is_another_caption_with_the_shared_words_as_originals():
    x0, other = "a dog runs on the grass".split(), "two cats sit on the grass today".split()
    lender = Lender([x0, other, "no word in common".split()])
    assert lender.borrow(x0, random.Random(0)) == ["two", "cats", "sit", 3, 4, 5, "today"]
    assert lender.borrow("no word in common".split(), random.Random(0)) is None


def test_flagged_words_are_the_random_ones():
    s = Settings(told=1, alpha=1, beta=1, gamma=1)
    batches = OurBatches(["a big dog runs fast".split()], [np.ones((1, 8))], VOCABULARY, s)
    examples = [batches.example(0, random.Random(seed)) for seed in range(200)]
    for example in examples:
        assert [OPS[op] in (DELETE, REPLACE) for op in example.ops] == [word == RANDOM for word in example.ids]
    assert any(RANDOM in example.ids for example in examples)


# Drafts, with a model that follows a script


def denoised(model, caption, pinned=(), flagged=None, timed=True):
    x = OurDraft(caption.split(), set(pinned), flagged=flagged or {}, timed=timed)
    sample.denoise(model, torch.zeros(1, 1, 1), [x], 3, 9, Decoding())
    return x.caption, x.edits


def test_a_flagged_word_is_hidden_and_must_go_wherever_it_has_moved():
    script = {"cat <random>": [Edit(DELETE, 1), Edit(DELETE, 2)]}
    assert denoised(Scripted(script), "cat runs", pinned=[1], flagged={2: 0.0})[0] == "cat"
    x = OurDraft(["cat", "runs"], flagged={2: 1.5})
    x.apply([Edit(INSERT, 0, "a")])
    assert x.flagged == {3: 1.5} and x.visible() == ["a", "cat", "<random>"]


def test_a_doubted_word_is_favoured_and_coming_back_is_no_edit():
    model = Scripted({"a <random>": [Edit(REPLACE, 2, "dog cat")], "a cat": [Edit(DELETE, 2)]})
    assert denoised(model, "a cat", flagged={2: 1.0})[0] == "a dog"
    assert denoised(model, "a cat", flagged={2: 3.0}) == ("a cat", [[], [], []])


def test_a_model_that_is_not_told_the_step_stops_once_it_finds_no_edit():
    model = Scripted({"a cat": [Edit(REPLACE, 2, "dog")]})
    assert denoised(model, "a cat", timed=False)[0] == "a dog" and model.times == [9, 5]


# A trained model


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
    alone = [run_rows(model, [row], tokens, steps)[0] for row in rows]
    together = run_rows(model, rows, tokens, steps)
    assert [(r.caption, len(r.edits)) for r in together] == [(r.caption, len(r.edits)) for r in alone]


def share_right(results, rows):
    return np.mean([result.caption == row.caption for result, row in zip(results, rows, strict=True)])


def test_the_model_names_what_is_in_an_unseen_picture_and_fails_when_pictures_are_shuffled(unseen):
    model, rows, tokens = unseen
    blank = [Record(row.image_id) for row in rows]
    assert share_right(run_rows(model, blank, tokens), rows) > 0.8
    assert share_right(run_rows(model, blank[1:] + blank[:1], tokens), rows) < 0.1


def test_a_careful_edit_corrects_a_wrong_colour_and_leaves_a_right_caption(unseen):
    model, rows, tokens = unseen
    colours = [row.caption.split()[1] for row in rows]
    wrong = [r.caption.replace(c, data.COLOURS[data.COLOURS.index(c) - 1], 1) for r, c in zip(rows, colours)]
    fixed = run_rows(model, [replace(row, given=text) for row, text in zip(rows, wrong)], tokens)
    kept = run_rows(model, [replace(row, given=row.caption) for row in rows], tokens)
    assert share_right(fixed, rows) > 0.8 and share_right(kept, rows) > 0.9
    assert np.median([r.suspicion for r in fixed]) > np.quantile([r.suspicion for r in kept], 0.9)
    timid = run_rows(model, [replace(row, given=text) for row, text in zip(rows, wrong)], tokens, caution=1)
    assert [result.caption for result in timid] == wrong


@pytest.mark.parametrize("steps", [1, 3, 10, 14])
@pytest.mark.parametrize("options", [None, Decoding()])
def test_every_trace_replays_to_its_caption(unseen, steps, options):
    model, rows, tokens = unseen
    rows = [replace(row, given=row.caption.replace(" a ", " ") * (i % 2)) for i, row in enumerate(rows[:60])]
    results = run_rows(model, rows, tokens, steps, options=options)
    for result in results:
        assert replay(result.start, result.edits) == result.caption.split() and len(result.edits) <= steps
    assert sum(result.caption.split() != result.start for result in results) >= 30


@pytest.mark.parametrize("given", ["", "a red circle above a blue square"])
def test_control_words_stay_in_order_even_if_unknown(unseen, given):
    model, rows, tokens = unseen
    rows = [Record(row.image_id, given=given, control=("Zebra", "7:red")) for row in rows[:20]]
    for result in run_rows(model, rows, tokens):
        after = result.caption.split()
        assert "red" in after[after.index("Zebra") :] and (given or result.start[6] == "red")
        assert replay(result.start, result.edits) == words(result.caption)


@pytest.mark.parametrize("steps", [None, 3])
def test_a_caption_past_100_words_is_edited_a_sentence_at_a_time(unseen, steps):
    model, rows, tokens = unseen
    right = rows[0].caption.capitalize() + "."
    colour = right.split()[1]
    wrong = right.replace(colour, data.COLOURS[data.COLOURS.index(colour) - 1], 1)
    [alone] = run_rows(model, [replace(rows[0], given=wrong)], tokens, steps)
    [result] = run_rows(model, [replace(rows[0], given=" ".join([right] * 20 + [wrong, right]))], tokens, steps)
    assert alone.caption != wrong and result.caption == " ".join([right] * 20 + [alone.caption, right])
    assert replay(result.start, result.edits) == words(result.caption)
