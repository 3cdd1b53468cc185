"""The Flickr8k model, on a real photo. It has no judge, so its careful edit goes by the rule of rule.py."""

import pytest

from decap.cli import ROOT
from decap.english.text import words
from decap.english.traces import with_articles_mended
from noise import DELETE, INSERT, REPLACE, Edit
from test_decap import replay

PHOTO = ROOT / "assets" / "example.jpg"


def test_all_three_edits_occur_in_real_use(flickr8k):
    result = flickr8k(PHOTO, "A dog is with a a camera on a bench in the.", steps=3)
    assert {edit.op for edits in result.edits for edit in edits} == {REPLACE, DELETE, INSERT}
    assert replay(result.start, result.edits) == words(result.caption)


def test_editing_in_steps_leaves_the_words_that_were_not_doubted(flickr8k):
    for steps in 1, 2, 6:
        caption = flickr8k(PHOTO, "a man in a black coat swims holding a camera", steps=steps).caption
        assert caption == "a man in a black coat is holding a camera"


def test_a_word_typed_twice_is_mended_unless_it_is_unknown(flickr8k):
    assert flickr8k(PHOTO, "A man holding the the camera.").caption == "A man holding the camera."
    assert flickr8k(PHOTO, "A man holding a camera camera.").caption.count("camera") == 1
    assert flickr8k(PHOTO, "A man holding a camera in Bora Bora.").edits == []


def test_the_flickr8k_model_describes_and_corrects_a_real_photo(flickr8k):
    assert "man" in flickr8k(PHOTO).caption.split()
    assert flickr8k(PHOTO, "A dog is holding a camera.").caption == "A man is holding a camera."
    assert flickr8k(PHOTO, "A man is holding a camera.").edits == []
    assert not flickr8k(PHOTO, control=["camera", "while"]).caption.endswith("while")


def test_punctuation_between_two_words_means_no_repeat(flickr8k):
    assert flickr8k(PHOTO, "A man is holding a camera. Camera and tripod.").edits == []
    assert "very very" in flickr8k(PHOTO, "A very very young man is holding a camera.").caption


@pytest.mark.parametrize("steps", [None, 1, 6])
def test_an_article_follows_its_new_word_in_an_edit_of_its_own(flickr8k, steps):
    result = flickr8k(PHOTO, "An elephant is holding a camera.", steps=steps, caution=0.5, quick=True)
    assert result.caption == "A man is holding a camera." and len(result.edits) <= (steps or 2)
    assert replay(result.start, result.edits) == words(result.caption)


def test_articles_are_mended_only_where_an_edit_called_for_it():
    x = "a apple and an egg".split()
    trace = [[Edit(INSERT, 0, "just"), Edit(REPLACE, 5, "pear", 0.7)]]
    assert with_articles_mended(x, trace, (), 2) == [*trace, [Edit(REPLACE, 5, "a", 0.7)]]
    assert replay(x, with_articles_mended(x, trace, (), 1)) == "just a apple and a pear".split()
    assert with_articles_mended(x, trace, {4}, 2) == trace


def test_a_control_given_as_a_string_is_a_word(flickr8k):
    assert flickr8k(PHOTO, control="dog") == flickr8k(PHOTO, control=["dog"])


@pytest.mark.parametrize("steps", [None, 6])
def test_a_tag_list_is_left_as_it_is(flickr8k, steps):
    result = flickr8k(PHOTO, "1girl, solo, outdoors, blue sky", steps=steps)
    assert (result.status, result.caption) == ("unjudged", "1girl, solo, outdoors, blue sky")
