"""Typed captions: their words and sentences, and edits put back into them."""

import random
from dataclasses import replace

import pytest

from data import Vocabulary, lacks_spaces
from decap.captioner import run_rows
from decap.english.retyping import retype
from decap.english.text import article_edits, doubled, is_tag_list, sentences, words
from noise import DELETE, INSERT, REPLACE, Edit, apply


def test_kept_words_keep_their_spelling():
    steps = [[Edit(REPLACE, 1, "the"), Edit(REPLACE, 2, "cat"), Edit(DELETE, 5), Edit(INSERT, 6, "today")]]
    assert retype("“A dog, RUNNING on the Grass.”", steps) == "“The cat, RUNNING on Grass today.”"
    assert retype("a dog", [[Edit(DELETE, 2)], [Edit(INSERT, 0, "just")]]) == "just a"
    assert words("A Dog’s  T-shirt,\nCafe\u0301 3.5") == ["a", "dog's", "t-shirt", "café", "3.5"]


def test_a_typed_caption_gets_the_edits_of_its_clean_form(unseen):

    model, rows, tokens = unseen
    for row in rows[:10]:
        typed = "“" + row.caption.title().replace(" ", ",  ", 1).replace(" The ", "\nThe ") + ".”"
        clean, messy = run_rows(model, [replace(row, given=text) for text in (row.caption, typed)], tokens)
        assert words(messy.caption) == clean.caption.split()
        assert (messy.caption == typed) == (clean.caption == row.caption)


@pytest.mark.parametrize("text", ["एक कुत्ता घास पर दौड़ता है", "ஒரு நாய் ஓடுகிறது", "كَلْبٌ يَجْرِي", "می\u200cدود"])
def test_marks_stay_in_their_words(text):
    assert words(text + "।") == text.split()


@pytest.mark.parametrize(
    ("text", "at", "expected"),
    [
        ("A (red) ball.", 2, "A ball."),
        ("A ball (red).", 3, "A ball."),
        ("a ball ( red ) rolls", 3, "a ball rolls"),
        ("(Red) balls roll.", 1, "Balls roll."),
        ("A [“red”] ball", 2, "A ball"),
        ("A (big red) ball.", 2, "A (red) ball."),
        ("A (big red) ball.", 3, "A (big) ball."),
        ('A sign says "stop." Cars wait.', 4, "A sign says. Cars wait."),
        ('A "stop" sign', 2, "A sign"),
        ("A 'stop' sign", 2, "A sign"),
        ('a " stop " sign', 2, "a sign"),
        ('Say "yes" or "no"', 3, 'Say "yes" "no"'),
        ('A "bus stop" sign', 3, 'A "bus" sign'),
        ("A dog runs fast. A cat sits.", 4, "A dog runs. A cat sits."),
        ("A dog runs, fast! A cat sits.", 4, "A dog runs! A cat sits."),
        ("A dog runs. The cats sit.", 4, "A dog runs. Cats sit."),
        ("A dog runs. Wow! Cats sit.", 4, "A dog runs. Cats sit."),
        ("A dog runs. Wow!", 4, "A dog runs."),
        ("Wow! Cats sit.", 1, "Cats sit."),
        ("Today, dogs run.", 1, "Dogs run."),
        ("“The dogs run.”", 1, "“Dogs run.”"),
        ("An iPhone rings.", 1, "iPhone rings."),
        ("the dogs run .", 1, "dogs run ."),
        ("the dogs run .", 3, "the dogs ."),
        ("A big, red ball", 2, "A red ball"),
        ("A dog, running", 3, "A dog"),
        ("A cat/dog runs", 3, "A cat runs"),
        ("A $5 bill", 2, "A bill"),
        ("A St. Bernard runs", 2, "A Bernard runs"),
        ("On Main St. today.", 4, "On Main St."),
        ("A dog runs\nA cat sits", 3, "A dog\nA cat sits"),
        ("A big dog 🐶 runs", 3, "A big 🐶 runs"),
    ],
)
def test_a_deleted_word_takes_only_what_was_its_own(text, at, expected):
    assert retype(text, [[Edit(DELETE, at)]]) == expected


@pytest.mark.parametrize(
    ("text", "edits", "expected"),
    [
        ("A phone rings.", [Edit(REPLACE, 1, "iPhone")], "iPhone phone rings."),
        ("Rings loudly.", [Edit(INSERT, 0, "iPhone")], "iPhone Rings loudly."),
        ("Man on a horse.", [Edit(INSERT, 0, "a")], "A man on a horse."),
        ("London at night.", [Edit(INSERT, 0, "central")], "Central London at night."),
        ("White House lawn", [Edit(INSERT, 0, "the")], "The White House lawn"),
        ("A dog runs. Cats sit.", [Edit(REPLACE, 4, "birds")], "A dog runs. Birds sit."),
        ("A dog runs. Cats sit.", [Edit(INSERT, 3, "fast")], "A dog runs fast. Cats sit."),
        ("A dog runs. Cats sit.", [Edit(INSERT, 3, "two")], "A dog runs. Two cats sit."),
        ("A (red) ball", [Edit(INSERT, 1, "big")], "A big (red) ball"),
        ("A ball (red).", [Edit(INSERT, 3, "rolls")], "A ball (red) rolls."),
        ("A big (red) ball.", [Edit(DELETE, 1), Edit(DELETE, 2)], "(Red) ball."),
        ("A (big red) ball.", [Edit(DELETE, 2), Edit(DELETE, 3)], "A ball."),
        ("Dog.", [Edit(DELETE, 1), Edit(INSERT, 0, "cat")], "Cat."),
        ("Gate 3.Dogs wait", [Edit(REPLACE, 3, "5")], "Gate 3. 5 wait"),
    ],
)
def test_capitals_and_punctuation_stay_in_their_places(text, edits, expected):
    assert retype(text, [edits]) == expected


def test_the_retyped_words_are_always_the_replayed_words():
    rng = random.Random(0)
    vocabulary = "a the dog s 's 3 5 3.5 t-shirt dog's ßa st no u कुत्ता 狗".split()
    parts = [*vocabulary, "Dog", "A", "iPhone", "İ", *" " * 25, *".,:!-'’\"“”()[]/$%_\n\u0301\u200d🐶", ". ", "..."]
    parts += ["<b>", '<a x="y">', "</p>", "&amp;", "&eacute;", "<", ">"]
    for _ in range(1500):
        text = "".join(rng.choices(parts, k=rng.randrange(16)))
        assert retype(text, [[]]) == text
        x, steps = words(text), []
        for _ in range(3):
            places = rng.sample(range(len(x) + 1), rng.randint(0, len(x) + 1))
            ops = [rng.choice([DELETE, INSERT, REPLACE]) if at else INSERT for at in places]
            steps.append([Edit(op, at, rng.choice(vocabulary)) for op, at in zip(ops, places)])
            x = apply(x, steps[-1])
        assert words(retype(text, steps)) == x, (text, steps)


@pytest.mark.parametrize(
    ("text", "positions"),
    [
        ("a dog dog runs on the the the grass", [3, 7, 8]),
        ("The the dog", [2]),
        ("I see a ball. Ball games are fun.", []),
        ("a 2/2 score, then 2 2", []),
        ("a very very big dog", []),
        ("he had had that that day", []),
        ("a dog, dog food", []),
        ("a beach in Bora Bora", []),
    ],
)
def test_only_a_wrong_repeat_is_doubled(text, positions):
    assert doubled(text) == positions


@pytest.mark.parametrize(
    ("article", "nouns"),
    [
        ("a", "man unicycle uniform one one-way european used utensil u-turn usb horse house ewe 1 100 ukulele sub"),
        ("an", "elephant hour honest umbrella unusual unidentified uninstalled urban onion suv x-ray 8 18 80s upset"),
    ],
)
def test_the_article_suits_the_sound_of_a_changed_word(article, nouns):
    other = "a" if article == "an" else "an"
    for noun in nouns.split():
        assert article_edits(["see", other, noun], [3]) == [Edit(REPLACE, 2, article)], noun
        assert article_edits(["see", article, noun], [3]) == [], noun


def test_an_article_away_from_the_changes_is_left():
    x = "a elephant and an man eat vitamin a and a".split()
    mended = apply(x, article_edits(x, [5, 9, 10, 11]))
    assert mended == "a elephant and a man eat vitamin a and a".split()


@pytest.mark.parametrize(
    "parts",
    [
        ["A dog runs. ", "A cat sits! ", "Why?"],
        ["a dog runs . ", "a cat sits ."],
        ["Mr. Lee walks a St. Bernard 3.5 miles past a U.S. Army bus, No. 5, at example.com."],
        ["It stands on Main St. ", "A bus waits."],
        ["A sign says “stop.” ", "Cars wait."],
        ['"Stop!" she says... twice.'],
        ['A <a href="x.Y?">dog</a> runs.</b> ', "A cat</td><td>", "A cow\n\n", "A hen"],
        ["कुत्ता दौड़ता है। ", "बिल्ली बैठी है।"],
        [],
    ],
)
def test_sentences_end_at_full_stops_but_not_at_abbreviations(parts):
    x = words("".join(parts))
    assert [[x[i] for i in sentence] for sentence in sentences("".join(parts))] == [words(part) for part in parts]


def test_a_sentence_that_is_too_long_for_the_model_is_cut_at_its_punctuation():
    assert sentences("red " * 40 + "ball, " + "big " * 70) == [range(41), range(41, 111)]
    assert max(map(len, sentences("red " * 2000))) <= 100


def test_a_tag_list_is_told_from_a_sentence_with_commas():
    tags = ["1girl, solo, outdoors, blue sky", "long_hair,smile,looking at viewer,", "dog; beach; sun", "#dog #beach"]
    prose = [
        "Several toy animals - a bull, giraffe, deer and parakeet.",
        "A red, white, and blue plane",
        "Apples, oranges, and pears",
        "A dog, running",
        "",
    ]
    assert [text for text in tags + prose if is_tag_list(text)] == tags


def test_a_script_without_spaces_is_noticed():
    unspaced = ["一只狗在草地上跑。", "犬がボールで遊ぶ", "สุนัขวิ่งบนหญ้า"]
    spaced = ["a sign that says 狗", "एक कुत्ता", "개가 달린다", "123", ""]
    assert [text for text in unspaced + spaced if lacks_spaces(text)] == unspaced


def test_a_grown_vocabulary_keeps_the_old_words_numbers():
    old = Vocabulary({"dog": 1})
    grown = old.grown([["cat", "cat", "rare"]], min_count=2)
    assert grown.encode(["dog", "cat", "rare"]) == [*old.encode(["dog"]), 5, *old.encode(["rare"])]
