"""Statements about what we add to the method. test_decap.py has those about the paper's."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import data
from data import words
from decap.captioner import run_rows
from decap.files.records import Record
from decap.recipe.borrowing import Lender
from decap.recipe.masks import with_spare_masks
from decap.recipe.plausible import plausible_words
from decap.training.batches import OurBatches
from model import Settings
from noise import DELETE, MASK, OPS, REPLACE, targets
from sample import Decoding
from test_decap import VOCABULARY, replay

# Noise


def test_plausible_words_suit_their_neighbours():
    draw, rng = plausible_words([["a", "red", "ball"], ["on", "wet", "sand"]]), random.Random(0)
    assert Counter(draw("a", "ball", rng) for _ in range(200))["red"] > 140


def test_borrowed_noise_is_another_caption_with_the_shared_words_as_originals():
    x0, other = "a dog runs on the grass".split(), "two cats sit on the grass today".split()
    lender = Lender([x0, other, "no word in common".split()])
    assert lender.borrow(x0, random.Random(0)) == ["two", "cats", "sit", 3, 4, 5, "today"]
    assert lender.borrow("no word in common".split(), random.Random(0)) is None


def test_spare_masks_are_deleted_at_the_end_and_between_words():
    noised = [with_spare_masks([0, MASK, 2], random.Random(seed)) for seed in range(200)]
    assert {len(x) - x.index(2) - 1 for x in noised} >= set(range(7)) and any(x[0] == MASK for x in noised)
    for x in noised:
        assert Counter(edit.op for edit in targets(x, 3)) == Counter({REPLACE: 1, DELETE: len(x) - 3})


def test_a_slip_is_a_word_among_masks_that_must_go():
    batches = OurBatches(["a big dog runs fast".split()], [np.ones((1, 8))], VOCABULARY, Settings(told=1, slips=1))
    mask = VOCABULARY.ids[MASK]
    examples = [batches.example(0, random.Random(seed)) for seed in range(200)]
    slips = [sum(i != mask and OPS[op] in (DELETE, REPLACE) for i, op in zip(each.ids, each.ops)) for each in examples]
    assert set(slips) == {0, 1} and np.mean(slips) > 0.2


# A trained model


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
