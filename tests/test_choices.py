"""What the page is given for ticks, picks and "take it out". No browser is needed."""

import random

import pytest
from made_up import deleted, judged, proposing, replaced

from decap.english import text
from decap.english.retyping import retype
from decap.review.choices import offers
from noise import INSERT, Edit


def made(caption, given, *choices):
    """The caption with these choices, as choices.js puts it together. None if they clash."""
    fitting = [patch for patch in given["patches"] if set(patch["choices"]) <= set(choices)]
    taken = []
    for patch in sorted(fitting, key=lambda patch: -len(patch["choices"])):
        if all(patch["start"] > other["end"] or other["start"] > patch["end"] for other in taken):
            taken.append(patch)
    if sum(len(patch["choices"]) for patch in taken) < len(set(choices)):
        return None
    parts = text.WORD.split(caption)
    for start, end, new in sorted((piece for patch in taken for piece in patch["pieces"]), reverse=True):
        parts[start:end] = [new]
    return "".join(parts)


def each_alone(caption, result):
    given = offers(caption, result)
    return [made(caption, given, edit["choice"]) for edit in given["edits"]]


OWL = 'An <a href="x">owl</a> naps.', ['An <a href="x">owl</a> naps.']
LIST = "A red room with a toilet, sink, and shower."


@pytest.mark.parametrize(
    "caption, edits, suggestion, expected",
    [
        (
            LIST,
            [*replaced(2, "blue"), Edit(INSERT, 6, "and"), *deleted(8, 9)],
            "A blue room with a toilet and sink.",
            [LIST.replace("red", "blue"), "A red room with a toilet and sink."],
        ),
        (
            "A cat and a dog on a red mat are asleep.",
            [*deleted(3, 5), *replaced(8, "tan"), *replaced(10, "is")],
            "A cat on a tan mat is asleep.",
            ["A cat on a red mat is asleep.", "A cat and a dog on a tan mat are asleep."],
        ),
        (
            "A cat, which is grey, naps by a red door.",
            deleted(3, 4) + replaced(9, "blue"),
            "A cat grey naps by a blue door.",
            ["A cat grey naps by a red door.", "A cat, which is grey, naps by a blue door."],
        ),
        (
            "An owl with a hat naps.",
            replaced(1, "a cat") + deleted(3, 5),
            "A cat naps.",
            ["A cat with a hat naps.", "An owl naps."],
        ),
        ('A <a href="x">dog</a> naps.', replaced(1, "an") + replaced(5, "owl"), *OWL),
        ("A hot dog.", deleted(2, 2) + replaced(3, "sandwich"), "A sandwich.", ["A sandwich."]),
    ],
)
def test_one_tick_takes_an_edit_with_its_commas_articles_and_verbs(caption, edits, suggestion, expected):
    result = judged(caption, edits=edits)
    result.caption = suggestion
    assert each_alone(caption, result) == expected
    assert made(caption, offers(caption, result), *range(len(expected))) == suggestion


def test_the_and_that_a_deletion_needs_does_not_go_with_the_word_beside_it():
    result = judged(LIST, edits=replaced(6, "tub"))
    result.edits.append([Edit(INSERT, 6, "and"), *deleted(8, 9)])
    result.caption = "A red room with a tub and sink."
    assert each_alone(LIST, result) == [LIST.replace("toilet", "tub"), "A red room with a toilet and sink."]


def test_a_less_sure_edit_is_its_own_tick_even_beside_a_sure_one():
    caption = "A red owl naps."
    result = proposing(caption, replaced(2, "orange"), replaced(3, "cat"))
    given = offers(caption, result)
    assert [edit["sure"] for edit in given["edits"]] == [True, False]
    assert each_alone(caption, result) == ["A red cat naps.", "An orange owl naps."]
    assert made(caption, given, 0, 1) == result.proposal == "An orange cat naps."


@pytest.mark.parametrize(
    "caption, words, expected",
    [
        (LIST, "shower", "A red room with a toilet and sink."),
        (LIST, "sink shower", "A red room with a toilet."),
        ("A cat and an owl sit on a mat.", "cat", "An owl sits on a mat."),
        ("A cat naps. A surfboard is behind it. The sun shines.", "surfboard", "A cat naps. The sun shines."),
        ("A red cat naps.", "red", "A cat naps."),
        ("The sun shines. A man with a hat walks.", "hat", "The sun shines. A man walks."),
    ],
)
def test_a_doubted_word_is_taken_out_with_what_goes_with_it(caption, words, expected):
    places = [text.words(caption).index(word) + 1 for word in words.split()]
    given = offers(caption, judged(caption, doubts=dict.fromkeys(places, "")))
    assert made(caption, given, *(choice for doubt in given["doubts"] for choice in doubt["out"])) == expected


def test_a_thing_goes_or_changes_wherever_it_is_named_and_the_sentences_between_stay_free():
    caption = "A cat naps with a ball. The red sun shines. The ball is round."
    ball, red = offers(caption, result := judged(caption, doubts={6: "toy", 8: "low"}))["doubts"]
    given, [[_, toy]], [[_, low]] = offers(caption, result), ball["words"], red["words"]
    assert made(caption, given, *ball["out"], *low) == "A cat naps. The low sun shines."
    assert made(caption, given, *toy, *low) == caption.replace("ball", "toy").replace("red", "low")


def test_a_word_that_the_sentence_needs_cannot_be_taken_out():
    assert offers("A cat naps.", judged("A cat naps.", doubts={2: "dog"}))["doubts"][0]["out"] == []


def test_a_choice_that_does_what_an_edit_does_is_that_edit():
    caption = "A man with a hat walks."
    given = offers(caption, judged(caption, edits=replaced(2, "boy") + deleted(3, 5), doubts={2: "boy", 5: ""}))
    assert [given["doubts"][0]["words"], given["doubts"][1]["out"]] == [[["boy", [0]]], [1]]


def test_a_result_without_its_edits_keeps_its_doubts():
    caption = "A dog with a hat naps."
    result = judged(caption, edits=deleted(3, 5), doubts={2: "cat", 5: "cap"})
    result.edits = []
    given = offers(caption, result)
    assert made(caption, given, 0, *given["doubts"][0]["words"][0][1]) == "A cat naps."


def test_a_run_of_doubted_words_has_a_limited_number_of_patches():
    caption = "the " * 30
    assert len(offers(caption, judged(caption, doubts=dict.fromkeys(range(1, 31), "a an one")))["patches"]) <= 320


@pytest.mark.parametrize("seed", range(8))
def test_all_edits_give_the_suggestion_or_the_proposal_and_any_choices_the_right_articles(seed):
    rng = random.Random(seed)
    nouns = "cat owl red old hour bus".split()
    for _ in range(10):
        x = [word for _ in range(4) for word in (rng.choice(["a", "the", "by"]), *rng.sample(nouns, 2))]
        x = [dict((e.at, e.word) for e in text.article_edits(x, range(13))).get(at, w) for at, w in enumerate(x, 1)]
        gaps = [rng.choice([" ", " ", ", ", ".\n\n"]) if at % 3 == 0 else " " for at in range(1, 13)]
        caption = "".join(word + gap for word, gap in zip(x, gaps)).capitalize()
        edits = []
        for at in rng.sample([2, 3, 5, 6, 8, 9, 11, 12], 4):
            other = deleted(at, at) if at % 3 == 2 else [Edit(INSERT, at, "too")]
            edits += rng.choice([other, replaced(at, rng.choice(["ape", "yak"]))])
        doubts = dict.fromkeys(rng.sample([2, 3, 5, 6, 8, 9], 3), "elk fox")
        result = proposing(caption, edits[2:], edits[:2], doubts)
        result.edits.append(text.article_edits(text.words(result.caption), range(16)))
        result.caption = retype(caption, result.edits)

        given = offers(caption, result)
        sure = [edit["choice"] for edit in given["edits"] if edit["sure"]]
        unsure = [edit["choice"] for edit in given["edits"] if not edit["sure"]]
        assert made(caption, given, *sure) == result.caption
        chosen = []
        for choice in unsure + sure:  # as on the page, an edit gives way to one that includes it
            chosen += [choice] if made(caption, given, *chosen, choice) else []
        assert made(caption, given, *chosen) == result.proposal
        for doubt in given["doubts"]:
            assert "elk" in text.words(made(caption, given, *doubt["words"][0][1]))
        everything = sorted({choice for patch in given["patches"] for choice in patch["choices"]})
        for _ in range(20):
            words = text.words(made(caption, given, *rng.sample(everything, 3)) or "")
            assert text.article_edits(words, range(20)) == [], (caption, words)


ODD = (
    "a an A The cat owl İstanbul café cafe\u0301 dog's dogs' 's 3.5 St. hot dog and with red is are sits on "
    '😀 猫 , . ; : ( ) " - \n \n\n <b> </b> <br> <bear> &amp; caf&eacute; &bull; <a href="x"> </a> ** www.a.com x_y.jpg'
).split(" ")


@pytest.mark.parametrize("seed", range(4))
def test_in_any_text_each_choice_can_be_made_and_none_touches_the_prefix(seed):
    rng = random.Random(seed)
    for _ in range(30):
        head = rng.choice(["", "ohwx a, "])
        caption = head + "A cat " + "".join(rng.choice(ODD) + rng.choice([" ", " ", ""]) for _ in range(14))
        fixed = len(text.words(head))
        places = range(fixed + 1, len(text.words(caption)) + 1)
        edits = [rng.choice([*deleted(at, at), *replaced(at, "ape")]) for at in rng.sample(places, 2)]
        result = judged(caption, edits=edits[:1], doubts=dict.fromkeys(rng.sample(places, 2), "elk <i> hotdog"))
        result.offered, result.proposal = [edits], retype(caption, [edits])
        given = offers(caption, result, fixed)
        assert made(caption, given, *(edit["choice"] for edit in given["edits"] if edit["sure"])) == result.caption
        for patch in given["patches"]:
            assert text.words(made(caption, given, *patch["choices"]))[:fixed] == text.words(head), caption
