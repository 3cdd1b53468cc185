"""The bundled model, on real photos: writing, and the judge's answer for each word, as --quick gives it."""

import re
import shutil
from functools import partial

import pytest

from decap.checking.looks import MISMATCHES
from decap.cli import BUNDLED, ROOT, InputError
from decap.english.text import words
from decap.files.records import Record
from decap.images import vision
from noise import DELETE, INSERT, REPLACE
from test_decap import replay

CAT, MAN = ROOT / "assets" / "cat.jpg", ROOT / "assets" / "example.jpg"
RIGHT = "A close up of a cat with green eyes."
WRONG = "A close up of a dog with green eyes."
MORE = ["The cat is looking at the camera.", "Its fur is brown and striped.", "The cat has a pink nose."]


@pytest.fixture(scope="module")
def run(bundled, tmp_path_factory):
    """Each photo and sentence is embedded once, and a sentence not at all if the frozen release's cache has it."""
    cache = shutil.copytree(ROOT / "tests" / "release" / "0.2" / "cache", tmp_path_factory.mktemp("judge") / "cache")
    return partial(bundled.run, tokens=vision.cached(bundled.backbone, [CAT, MAN], cache), cache_dir=cache, quick=True)


@pytest.fixture(scope="module")
def ask(run):
    def one(caption="", photo=CAT, control=(), **options):
        [result] = run([Record(photo, given=caption, control=control)], **options)
        assert replay(result.start, result.edits) == words(result.caption)
        return result

    return one


def most_doubted(result):
    return max(result.doubts, key=lambda doubt: doubt.suspicion)


def test_it_is_small_and_describes_a_photo_without_the_text_tower(ask, monkeypatch):
    monkeypatch.setattr(vision.Backbone, "embed", lambda *args, **kwargs: pytest.fail("the text tower was asked"))
    assert "cat" in words(ask().caption) and "man" in words(ask(photo=MAN).caption)
    assert "cat" in words(ask(WRONG, steps=6).caption)
    assert BUNDLED.stat().st_size < 25e6


def test_control_words_sit_inside_the_sentence(ask):
    x = words(ask(control=("striped", "camera")).caption)
    assert 0 < x.index("striped") < x.index("camera") - 1 and "cat" in x


def test_a_garbled_caption_is_mended_with_all_three_edits(ask):
    garbled = ["a horse is looking the camera in a kitchen", "a dog the camera"]
    results = [ask(text, steps=6) for text in garbled]
    assert all(re.fullmatch(r"a cat (is looking|stares|looks) at the camera", result.caption) for result in results)
    assert {edit.op for result in results for edits in result.edits for edit in edits} == {REPLACE, DELETE, INSERT}


def test_it_says_which_word_is_wrong_and_what_belongs_there(ask):
    wrong, right = ask(WRONG, caution=0.6), ask(RIGHT, caution=0.6)
    assert (wrong.status, wrong.caption, right.status, right.caption) == ("changed", RIGHT, "kept", RIGHT)
    doubt = most_doubted(wrong)
    assert (doubt.at, doubt.word, doubt.alternatives[0]) == (6, "dog", "cat")
    assert right.doubts and 0 < right.suspicion < 0.2 and 0.5 < wrong.suspicion < MISMATCHES


@pytest.mark.parametrize(
    ("photo", "caption", "left"),
    [
        (MAN, "A man with a camera, a tripod, and a pizza.", "A man with a camera and a tripod."),
        (MAN, "A man looks through a camera, holding a pizza.", "A man looks through a camera."),
        (CAT, f"{RIGHT} There is a laptop on the table.", RIGHT),
    ],
)
def test_an_absent_thing_is_taken_out_or_offered_so_as_one_change(ask, photo, caption, left):
    result = ask(caption, photo)
    assert (result.proposal or result.caption) == left and result.caption in (caption, left)
    [confidence] = {edit.confidence for edits in result.offered or result.edits for edit in edits}
    assert confidence < most_doubted(result).suspicion


def test_the_right_colour_is_offered(ask):
    assert ask(RIGHT.replace("green", "blue")).proposal == RIGHT


def test_steps_take_only_the_odd_word_of_a_nearly_right_caption(ask):
    right = "a cat with green eyes is looking at the camera"
    assert ask(right.replace("looking", "skateboard"), steps=6).caption == right


def test_steps_spare_a_caption_that_is_put_in_an_unusual_way_and_rewrite_another_photos(ask):
    unusual = {
        CAT: "The face of a striped cat fills the frame.",
        MAN: "A photographer in a dark overcoat lines up a shot.",
    }
    for photo, right in unusual.items():
        assert sum(map(len, ask(right, photo, steps=6).edits)) <= 1
    rewritten = words(ask("A man riding a horse on the beach.", steps=6).caption)
    assert "cat" in rewritten and not {"man", "horse", "beach"} & set(rewritten)


def test_a_person_is_shown_only_the_main_doubts(ask):
    result = ask(" ".join([WRONG, *MORE]))
    assert most_doubted(result) in result.main_doubts() and len(result.main_doubts()) < len(result.doubts)


def test_caution_moves_the_edit_but_not_the_suspicion(ask):
    timid = ask(WRONG, caution=1)
    assert (timid.status, timid.caption, timid.suspicion) == ("kept", WRONG, ask(WRONG).suspicion)
    assert ask("A close up of a a cat.", caution=1).edits == []
    assert ask("A close up of a a cat.").caption == "A close up of a cat."
    assert ask(RIGHT, caution=0).status == "changed"


def test_a_pinned_word_is_neither_doubted_nor_changed(ask):
    result = ask(WRONG, control=("dog",))
    assert "dog" in words(result.caption) and "dog" not in [doubt.word for doubt in result.doubts]


def test_a_word_outside_the_vocabulary_is_doubted_but_not_changed(ask, bundled):
    assert "capybara" not in bundled.model.vocabulary.ids
    result = ask("A close up of a capybara with green eyes.")
    assert (result.edits, most_doubted(result).word, most_doubted(result).alternatives[0]) == ([], "capybara", "cat")
    assert ask("A cat named 小白 with green eyes.").unjudged == ["小白"]


@pytest.mark.parametrize(
    "caption",
    ["Eine Katze mit grünen Augen schaut uns an.", "1girl, solo, outdoors, blue sky", "一只猫看着镜头", "xqz vrk plm"],
)
def test_what_cannot_be_judged_is_not_called_fine(ask, caption):
    result = ask(caption)
    assert (result.status, result.caption, result.doubts) == ("unjudged", caption, [])
    assert set(result.unjudged) == set(words(caption))


def test_a_caption_of_another_photo_is_the_most_suspect_and_is_left_with_a_proposal(ask):
    caption = "A red double decker bus drives down a busy street."
    result = ask(caption)
    assert (result.status, result.caption) == ("mismatch", caption) and result.suspicion >= MISMATCHES
    assert result.proposal == ask().caption


def test_each_sentence_of_a_long_caption_is_judged_and_length_is_no_ground_for_suspicion(ask):
    right = " ".join([RIGHT, *MORE])
    longer = " ".join(right.replace(".", f" {when}.") for when in ("now", "today", "here", "too", "again"))
    assert ask(right).status == "kept" and ask(longer).suspicion <= 1.5 * ask(right).suspicion
    wrong = ask(right.replace("cat", "dog"))
    doubted = {doubt.at for doubt in wrong.doubts if doubt.suspicion > 0.5}
    assert wrong.proposal == right and {6, 11} <= doubted <= {6, 11, 24}


@pytest.mark.parametrize(
    "tail",
    ["There is no dog in the picture.", "https://example.com/dog", "Photo by John Bird.", "Replace the dog with a fox"],
)
def test_what_claims_nothing_stays_and_raises_no_suspicion(ask, tail):
    result = ask(f"{RIGHT} {tail}")
    assert (result.status, result.suspicion) == ("kept", pytest.approx(ask(RIGHT).suspicion))
    assert ask(f"{WRONG} {tail}", caution=0.6).caption == ask(f"{WRONG} {tail}", steps=6).caption == f"{RIGHT} {tail}"


def test_a_name_stays_but_may_be_doubted(ask):
    result = ask(WRONG.replace("dog", "Dog"))
    assert result.status == "kept" and most_doubted(result).word == "dog" and result.suspicion > 0.5


def test_edits_and_alternatives_take_the_old_words_form(ask):
    for case in str.upper, str.title:
        assert ask(case(WRONG), caution=0.6).caption == case(RIGHT)
    result = ask("a dog's face", caution=0.02)
    assert result.caption == "a cat's face" and most_doubted(result).alternatives[0] == "cat's"
    assert ask("Two dogs").proposal == "Two cats"


def test_rare_words_are_judged(ask):
    assert ask("Seamless gray brick paving texture.").status == "mismatch"


def test_the_limits_are_2000_words_and_50000_characters(ask):
    for caption, limit in (" ".join([RIGHT] * 223), "2000"), ("a" * 50_001, "50000"):
        with pytest.raises(InputError, match=limit):
            ask(caption)


def test_a_verdict_does_not_depend_on_the_rows_beside_it(ask, run):
    rows = [
        Record(MAN, given="A woman with a camera."),
        Record(CAT, given=WRONG),
        Record(CAT),
        Record(MAN, given=RIGHT),
    ]
    for row, together in zip(rows, run(rows)):
        alone = ask(row.given, row.image_id)
        assert (together.caption, together.status) == (alone.caption, alone.status)
        assert together.suspicion == pytest.approx(alone.suspicion, abs=0.02)
