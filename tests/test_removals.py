"""Phrases, the edits that one wrong word takes, and planted mistakes. No model is needed."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data import Vocabulary
from decap.english.changes import merged, passes, replaced, slips, taken_out, typed
from decap.english.phrases import nouns, phrases
from decap.english.starts import from_caption
from decap.english.text import MARKUP, words
from decap.files.records import Record
from decap.recipe.planting import Planter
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
        ("A cat and an owl are asleep.", "cat", "An owl is asleep."),
        ("A cat and a dog nap together on a couch.", "dog", "A cat naps on a couch."),
        ("A photo of a dog and a cat.", "dog", "A photo of a cat."),
        ("A man wearing glasses and a tie is singing.", "glasses", "A man wearing a tie is singing."),
        ("A desk with a plate of cookies.", "cookies", "A desk with a plate."),
        ("A kitchen with a bowl on the counter.", "bowl", "A kitchen."),
        ("A man carrying a board on his shoulder walks.", "board", "A man walks."),
        ("A man with a dog on a beach.", "dog", "A man on a beach."),
        ("A cat sits next to a pizza.", "pizza", "A cat sits."),
        ("A beach. A chairlift carries passengers overhead.", "chairlift", "A beach."),
        ("A cat sleeps. A dog sits nearby, suggesting that it is a pet.", "dog", "A cat sleeps."),
        ("A cat naps. A surfboard is behind it.\n\nThe sun shines.", "surfboard", "A cat naps.\n\nThe sun shines."),
        ("A cat naps. A surfboard is behind it.\n\n## The sky", "surfboard", "A cat naps.\n\n## The sky"),
        ("A cat naps. A surfboard is behind it. **Rain** falls.", "surfboard", "A cat naps. **Rain** falls."),
        ("A cat. A surfboard is behind the cat. The surfboard is red and its fin is blue.", "surfboard", "A cat."),
        ("A room with a bed, a sink, and a lamp. The sink is white.", "sink", "A room with a bed and a lamp."),
        ("A street with a red car and a blue car.", "car", "A street with a red car."),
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
        ("A cat sits between a pizza and a wall.", "pizza"),
        ("A cat sits between a pizza and a wall.", "wall"),
        ("A cat and a surfboard are next to each other.", "surfboard"),
        ("A cat and a dog are friends.", "dog"),
        ("The combination of the cat and the pizza is cozy.", "pizza"),
        ("A man and a girl ride a horse. They wear helmets.", "girl"),
        ("A plate filled with vegetables, including peas and corn.", "vegetables"),
        ("A bird with a black crown and a bill that is thick.", "bill"),
        ("A dog sleeps on a bed. A lamp stands near the dog.", "dog"),  # one of its mentions can't go
        ("A cat sleeps. A man holds a kite.", "kite"),  # the man would go too
        ("A cat sleeps. A bowl is on the floor, with a fork and a spoon.", "bowl"),
        ("A man sits next to a tree reading a book.", "tree"),
    ],
)
def test_a_noun_stays_where_its_going_would_do_harm(text, word):
    assert mended(text, word) is None


@pytest.mark.parametrize(
    ("text", "word", "left"),
    [
        ("An old car.", "old", "A car."),
        ("A tall, red vase.", "red", "A tall vase."),
        ("A tall, red vase.", "tall", "A red vase."),
        ("A black and white cat.", "white", "A black cat."),
        ("A small dark blue car.", "blue", "A small car."),
        ("A cake on a glass table.", "glass", "A cake on a table."),
        ("The car is red.", "red", None),
        ("A black and white photo of a cat.", "black", None),
        ("A man eats a hot dog.", "hot", None),
    ],
)
def test_an_adjective_goes_alone(text, word, left):
    assert mended(text, word) == left


def test_a_thing_is_replaced_wherever_the_caption_refers_to_it():
    assert mended("A dog naps. The dog's tail curls.", "dog", "owl") == "An owl naps. The owl's tail curls."
    assert mended("A man talks to a man.", "man", "woman") == "A man talks to a woman."


def test_only_a_new_word_that_leaves_nonsense_is_refused():
    assert mended("A cat looks up. A close up of a dog.", "dog", "cat") == "A cat looks up. A close up of a cat."
    assert mended("A cat naps while the dog's tail curls.", "dog's", "cat") == "A cat naps while the cat's tail curls."
    assert mended("A dog is behind the cat.", "dog", "cats") is None
    assert mended("A pepperoni pizza.", "pepperoni", "pizza") is None
    assert mended("A yellow figurine. The background is white.", "white", "yellow") is None
    assert mended("A red bus and a blue car.", "blue", "red") == "A red bus and a red car."


def test_changes_that_clash_are_not_made_together():
    start = from_caption(Record(0, given="A dog with a cup, a fork, and a bowl. A lamp glows nearby."))
    changes = [taken_out(start, 7), taken_out(start, 10), replaced(start, 2, "owl"), taken_out(start, 12)]
    assert checked(start, merged(start, changes)) == "An owl with a cup and a bowl."


@pytest.mark.parametrize(
    ("text", "word", "new", "left"),
    [
        ("<table><tr><td>A dog.</td></tr></table>", "dog", "owl", "<table><tr><td>An owl.</td></tr></table>"),
        ('A <a href="http://x.com/">dog</a>', "dog", "owl", 'An <a href="http://x.com/">owl</a>'),
        ("<ref>A dog</ref><box>(1,2),(3,4)</box>", "dog", "owl", "<ref>An owl</ref><box>(1,2),(3,4)</box>"),
        ("&bull; An <sks> owl&#39;s face", "owl", "cat", "&bull; A <sks> cat&#39;s face"),
        ("<p>A cat sleeps. A dog sits nearby.</p>", "dog", None, "<p>A cat sleeps.</p>"),
        ("<p>A dog and a cat sit.</p>", "dog", None, "<p>A cat sits.</p>"),
        ("Red <b>dogs</b> run.", "red", None, "<b>Dogs</b> run."),
        ("A <b>cat</b>, a dog, and a <i>fox</i>.", "dog", None, "A <b>cat</b> and a <i>fox</i>."),
        ("A cat and <ref>a dog</ref><box>(1,2),(3,4)</box>.", "dog", None, None),
        ("A photo of <bear> asleep.", "bear", "cat", None),
        ("A photo of <bear> asleep.", "asleep", "kitten", None),
        ("A photo of <sks> dog.", "dog", "cat", "A photo of <sks> cat."),
    ],
)
def test_markup_comes_back_as_it_was(text, word, new, left):
    assert mended(text, word, new) == left


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("a cat with green eyes, green eyes, green eyes, green eyes", "a cat with green eyes"),
        ("a cat with green eyes, green eyes, green eyes, green", "a cat with green eyes"),
        ("A cat and a cat and a cat and a cat.", "A cat."),
        ("A cat" + " cat" * 300 + " sits on the the bed.", "A cat sits on the bed."),
        ("A cat looks up. A cat looks up. A cat looks up. A cat", "A cat looks up."),
        ("A cat looks up. Its fur is", "A cat looks up."),
        ("<p>A cat looks up. It has green eyes and a pink</p>", "<p>A cat looks up.</p>"),
        ("A cat sleeps on a", "A cat sleeps"),
        ("A cat looks up, its green eyes are", "A cat looks up"),
        ("A cat looks up. It has green eyes", None),
        ("A cat looks up. A dog sleeps", None),
        ("A cat looks up. It has an orange", None),
        ("a cat with a hat on", None),
        ("a bottle of vitamin A", None),
        ("On the table, the table cloth is red.", None),
        ("Lots and lots and lots of ties", None),
        ('A shirt says "go team, go team, go team".', None),
        ("A cat. example.com/a/a/a/a/a", None),
    ],
    ids=lambda text: text and text[:40],
)
def test_a_loop_or_a_loose_end_is_offered_for_deletion(text, left):
    start = from_caption(Record(0, given=text))
    found = slips(start)
    assert (checked(start, merged(start, [slip.change for slip in found])) if found else None) == left


def test_real_captions_seldom_have_a_slip_and_most_added_things_can_go():
    file = Path(__file__).parents[2] / "shared" / "data" / "coco" / "wrong" / "sugarcrepe_val.json"
    if not file.exists():
        pytest.skip("needs SugarCrepe's captions")
    rows = json.loads(file.read_bytes())
    assert sum(bool(slips(from_caption(Record(0, given=row["GT-Cap"])))) for row in rows) <= 2

    restored = []
    for row in rows:
        if row["kind"] == "add_obj":
            start = from_caption(Record(0, given=row["Ref-Cap"]))
            changes = filter(None, (taken_out(start, at) for at in range(1, len(start.words) + 1)))
            restored.append(words(row["GT-Cap"]) in [words(checked(start, change)) for change in changes])
    assert sum(restored) >= len(restored) / 2


def test_two_words_for_one_thing_are_replaced_together():
    assert mended("A man eats a hot dog.", "dog", "sandwich") == "A man eats a sandwich."
    assert mended("A man eats a sandwich.", "sandwich", "hotdog") == "A man eats a hot dog."
    assert mended("A hot pizza.", "pizza", "dog") == "A hot dog."


PARTS = "a cat|two red cups|the dog|on|with|and|is|are|sitting|holds|while|which|there is|it|nearby|,|.".split("|")
PARTS += ["<b>", "</b>", "&amp;", "of", "red", "together", "(", "no", "\n\n"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=14))
def test_any_removal_replays_and_leaves_a_caption_without_its_noun(parts):
    text = " ".join(["A bowl", *parts]).replace(" ,", ",").replace(" .", ".")
    x = words(text)
    for word in {"bowl", "cat", "cups", "dog"}.intersection(x):
        left = mended(text, word)
        assert left is None or (words(left) and words(left).count(word) < x.count(word))
        assert left is None or tags(left) == tags(text)
    start = from_caption(Record(0, given=text))
    assert tags(checked(start, merged(start, [slip.change for slip in slips(start)]))) == tags(text)


def tags(text):
    return [found[0] for found in MARKUP.finditer(text)]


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
