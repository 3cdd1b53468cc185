"""The default check, with the real reader, on real photos. Other tests use a tiny random reader, or a scripted one."""

import pytest

from decap.cli import ROOT
from decap.english.text import words
from decap.review.fates import TRUSTED
from test_decap import replay

CAT, MAN = ROOT / "assets" / "cat.jpg", ROOT / "assets" / "example.jpg"
WILD = ROOT.parent / "shared" / "data" / "wild"
RIGHT = "A close up of a cat with green eyes."


@pytest.fixture(scope="module")
def ask(bundled, tmp_path_factory):
    cache_dir = tmp_path_factory.mktemp("reader")

    def one(caption, photo=CAT, **options):
        if not photo.exists():
            pytest.skip(f"needs the research photo {photo.name}, which is not in the repository")
        [result] = bundled.many([photo], [caption], cache_dir=cache_dir, **options)
        assert replay(result.start, result.edits) == words(result.caption)
        assert replay(result.start, result.offered) == words(result.proposal or caption) or result.status != "kept"
        return result

    return one


def most_doubted(result):
    return max(result.doubts, key=lambda doubt: doubt.suspicion).word


@pytest.mark.parametrize("thing", ["dog", "walrus"])
def test_a_wrong_thing_is_put_right_even_if_the_edit_model_does_not_know_it(ask, thing):
    result = ask(RIGHT.replace("cat", thing))
    assert (result.caption, result.unjudged, most_doubted(result)) == (RIGHT, [], thing)
    assert result.remaining < 0.2 and result.suspicion > 0.9


def test_an_added_thing_is_deleted(ask):
    result = ask("A man with a camera, a tripod, and a pizza.", MAN)
    assert result.caption == "A man with a camera and a tripod."


def test_an_absent_thing_goes_wherever_it_is_named(ask):
    result = ask("A close up of a cat. A surfboard is behind the cat. The surfboard is red and its fin is blue.")
    assert (result.proposal or result.caption) == "A close up of a cat."


@pytest.mark.parametrize(
    ("caption", "absent"),
    [
        ("A cat sits between a pizza and a wall.", "pizza"),
        ("A cat and a surfboard are next to each other.", "surfboard"),
        ("The combination of the cat and the pizza is cozy.", "pizza"),
    ],
)
def test_a_thing_that_cannot_go_is_only_doubted(ask, caption, absent):
    result = ask(caption)
    assert (result.caption, most_doubted(result)) == (caption, absent)


def test_a_wrong_word_is_found_within_markup(ask):
    wrap = '<table><tr><td>A close up of a <a href="x">{}</a>.</td></tr></table>'.format
    assert ask(wrap("dog")).caption == ask(wrap("cat")).caption == wrap("cat")


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(
    ("photo", "caption"),
    [
        (CAT, RIGHT),
        (CAT, "Bear is a cat with green eyes."),
        (CAT, "Substitute a dog for the cat."),
        (CAT, "A photo of <bear> asleep."),
        (WILD / "flowedit" / "yellow_bulldog.jpg", "A yellow bulldog figurine. The background is white."),
        (WILD / "wikipedia_alt" / "71043.jpg", "A diagram with five blue boxes. The background is white."),
        (WILD / "wikipedia_alt" / "32276.jpg", "Yellow capsules lie on a white surface. They cast yellow shadows."),
    ],
)
def test_a_right_caption_is_left_alone(ask, photo, caption, quick):
    assert ask(caption, photo, quick=quick).caption == caption


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(
    ("name", "caption"),
    [
        ("wikipedia_alt/1156.jpg", "A jar of strawberry jam."),
        ("wikipedia_alt/68785.jpg", "A pie chart of quarterly sales."),
        ("rsicd/industrial_59.jpg", "A large stadium with a green football field is surrounded by roads."),
    ],
)
def test_another_photos_caption_is_a_mismatch_beyond_everyday_photos(ask, name, caption, quick):
    assert ask(caption, WILD / name, quick=quick).status == "mismatch"


def test_a_guess_is_not_offered(ask):
    assert ask("painting of clouds in the sky", WILD / "pie_bench" / "000000000046.jpg").proposal is None


def test_a_borderline_guess_stays_under_even_odds(ask):
    """The change of "town" to "landscape" has a confidence from 0.2 to 0.35, by the CPU. So some offer it."""
    caption = "A town within a valley, with two snow-covered summits rising above"
    assert ask(caption, WILD / "wikipedia_alt" / "53682.jpg", caution=0.5).caption == caption


@pytest.mark.parametrize(
    "caption",
    [
        "A dog's head and whiskers.",
        "A cat looks at the camera. A close up of a dog with green eyes. The cat has striped fur.",
    ],
)
def test_neither_a_possessive_nor_another_mention_hides_the_right_word(ask, caption):
    result = ask(caption)
    assert (result.proposal or result.caption) == caption.replace("dog", "cat")


def test_a_blank_gets_a_true_caption_or_one_that_is_held_back(ask):
    result = ask("", WILD / "rsicd" / "baseballfield_51.jpg")
    assert result.suspicion > TRUSTED or {"player", "bat", "man"}.isdisjoint(words(result.caption))
    result = ask("", WILD / "wikipedia_alt" / "68785.jpg")
    assert result.suspicion > TRUSTED or {"graph", "chart"} & set(words(result.caption))
