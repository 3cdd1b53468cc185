"""Phrases, what goes with a deleted noun, a draft's flaws, and planted mistakes. No model is needed."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decap.english.changes import passes, replaced, taken_out, typed
from decap.english.flaws import flaws
from decap.english.phrases import nouns, phrases
from decap.english.text import Vocabulary, words
from decap.files.records import Record
from decap.recipe.planting import Planter
from decap.recipe.starts import from_caption
from test_decap import replay


def mended(text, word, new=None):
    """The caption once the judge has deleted the word's last use, or replaced it."""
    start = from_caption(Record(0, given=text))
    at = len(start.words) - start.words[::-1].index(word)
    change = replaced(start, at, new) if new else taken_out(start, at)
    return change and checked(start, change)


def checked(start, change):
    caption = typed(start, change)
    assert replay(start.words, passes(start, change)) == words(caption)
    return caption


def test_a_sentence_is_a_string_of_phrases():
    x = words("A cat, wearing a red hat, is placed next to it")
    assert "".join(phrase.kind for phrase in phrases(x, {3: ",", 7: ","})) == "n,gn,vepo"


def test_a_colour_belongs_to_its_noun():
    x = words("the bus is red and a blue car passes")
    assert {x[at - 1]: x[noun - 1] for at, noun in nouns(x, {}).items() if x[at - 1] in ("red", "blue")} == dict(
        red="bus", blue="car"
    )


@pytest.mark.parametrize(
    ("text", "word", "left"),
    [
        ("A cat sleeps on a bed with a red ball.", "ball", "A cat sleeps on a bed."),
        ("A table with a cup, a fork, and a bowl.", "fork", "A table with a cup and a bowl."),
        ("A table with a cup, a fork, and a bowl.", "bowl", "A table with a cup and a fork."),
        ("A table with a cup, a fork, and a bowl.", "cup", "A table with a fork and a bowl."),
        ("A desk with a pen, a cup, a fork, and a bowl.", "bowl", "A desk with a pen, a cup, and a fork."),
        ("A plate with a knife and apple.", "knife", "A plate with an apple."),
        ("A dog and a cat sit on a bed.", "dog", "A cat sits on a bed."),
        ("A dog and a cat are on a bed.", "cat", "A dog is on a bed."),
        ("A man, holding a kite, walks on a beach.", "kite", "A man walks on a beach."),
        ("A cat sleeps, while a dog plays.", "dog", "A cat sleeps."),
        ("A cat sleeps. There is a clock on the wall. A lamp glows.", "clock", "A cat sleeps. A lamp glows."),
        ("A cat sleeps. A handbag can be seen nearby.", "handbag", "A cat sleeps."),
    ],
)
def test_a_noun_takes_its_phrase_along_and_the_rest_is_mended(text, word, left):
    assert mended(text, word) == left


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("A dog sleeps on a bed.", "dog"),  # nothing would be left
        ("A cat sleeps. A dog sits nearby. It is brown.", "dog"),  # "it" would be the cat
        ("A cat sleeps. A dog sits beside John Bird.", "dog"),  # a name never goes
        ("A cat sleeps. There is no dog here.", "dog"),
    ],
)
def test_a_noun_stays_where_its_going_would_do_harm(text, word):
    assert mended(text, word) is None


def test_two_words_for_one_thing_are_replaced_together():
    assert mended("A man eats a hot dog.", "dog", "sandwich") == "A man eats a sandwich."
    assert mended("A man eats a sandwich.", "sandwich", "hotdog") == "A man eats a hot dog."
    assert mended("A hot pizza.", "pizza", "dog") == "A hot dog."


PARTS = "a cat|two red cups|the dog|on|with|and|is|are|sitting|holds|while|which|there is|it|nearby|,|.".split("|")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=14))
def test_any_removal_replays_and_leaves_a_caption_without_its_noun(parts):
    text = " ".join(["A bowl", *parts]).replace(" ,", ",").replace(" .", ".")
    x = words(text)
    for word in {"bowl", "cat", "cups", "dog"}.intersection(x):
        left = mended(text, word)
        assert left is None or (words(left) and words(left).count(word) < x.count(word))


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("a red and white bus in the middle of two streets", []),
        ("a plate with a large mushrooms", ["a wrong number"]),
        ("a train on the side of a", ["ends too soon"]),
        ("a kitchen with a stove and a wooden", ["an adjective without a noun"]),
        ("a truck drives down the on a street", ["an article without a noun"]),
        ("a vase with flowers and two vases", ["names a thing twice"]),
    ],
)
def test_a_draft_that_does_not_read_has_a_flaw(text, kinds):
    assert list(flaws(words(text))) == kinds


def test_a_planted_mistake_names_a_thing_that_no_caption_of_the_photo_does():
    texts = "a cat on a bed", "a cat on a sofa", "a cat with a ball", "a dog with a kite", "a dog on a couch"
    captions = [words(text) for text in texts]
    vocabulary = Vocabulary({}).grown(captions, 1)
    vectors = np.eye(len(vocabulary.words))
    vectors[vocabulary.ids["couch"]] = vectors[vocabulary.ids["sofa"]]
    planter = Planter(captions, [1, 1, 2, 3, 4], vocabulary, vectors)

    planted = [planter.plant(0, random.Random(seed)) for seed in range(100)]
    new = {word for x in planted for word in x if isinstance(word, str)} - {"a", "with"}
    assert "ball" in new and new.isdisjoint({"cat", "bed", "sofa", "couch"})
    assert [0, 1, 2, 3, 4] in planted and [0, 1, "with", "a", "ball", 2, 3, 4] in planted
