"""No checkpoint and no way of editing changes what a caption doesn't claim. The models are toy ones."""

from functools import partial
from types import SimpleNamespace

import pytest
from release import small

from data import Vocabulary
from decap.captioner import run_rows
from decap.english.screening import can_edit, describes_nothing
from decap.english.text import words
from decap.files.records import Record
from model import load_checkpoint
from test_decap import replay

# Each has a place for a word that the model knows, and that is wrong of the picture.
HELD = [
    "There is no {} here.",
    "It might be {}.",
    "https://example.com/{}",
    "@{}",
    "{}_01.jpg",
    "Photo by John {}.",
    '"a {} one"',
    "Make it {}.",
    "Is it {}?",
]


@pytest.fixture(params=["judge", "rule", "steps", "paper", "paper's steps"])
def editor(request, unseen):
    """A function that edits captions, a right caption, the same with a wrong colour, and that colour."""
    if request.param == "judge":
        model, tokens = small.judged("0.2")
        run = partial(run_rows, model, tokens=tokens, embed=small.text_tower, caution=0.1)
        photo, right = "red lamp", "a red lamp for sale"
    else:
        model, rows, tokens = unseen
        photo, right = next((row.image_id, row.caption) for row in rows if row.caption.startswith("a red "))
        if "paper" in request.param:
            model, _ = load_checkpoint(request.getfixturevalue("alone").folder / "out" / "best.pt")
        steps = 4 if "steps" in request.param else None
        run = partial(run_rows, model, tokens=tokens, steps=steps, caution=0.1)

    def edit(*captions):
        results = run([Record(photo, given=caption) for caption in captions])
        for result in results:
            assert replay(result.start, result.edits) == words(result.caption)
        return results

    wrong = next(colour for colour in ("blue", "green", "yellow") if colour not in words(right))
    mended = " ".join(right.split()[:3])  # such as "a red lamp"
    facts = dict(right=right, wrong=right.replace("red", wrong, 1), colour=wrong, mended=mended)
    return SimpleNamespace(edit=edit, kind=request.param, **facts)


def test_held_words_stay_in_one_piece_while_a_wrong_word_beside_them_is_mended(editor):
    tails = [tail.format(editor.colour) for tail in HELD]
    for tail, result in zip(tails, editor.edit(*(f"{editor.wrong}. {tail}" for tail in tails))):
        if editor.kind == "judge" and tail.startswith('"'):  # it doubts the quoted word more, so it only offers
            assert (result.caption, result.proposal) == (f"{editor.wrong}. {tail}", f"{editor.right}. {tail}")
        else:
            assert result.caption.startswith(editor.mended) and result.caption.endswith(f". {tail}")


def test_a_caption_in_markup_gets_the_edits_of_its_plain_form(editor):
    wrap = '<td class="a red"><a href="x">{}</a></td>'.format
    plain, marked = editor.edit(editor.wrong, wrap(editor.wrong))
    assert (plain.caption, marked.caption) == (editor.right, wrap(editor.right))


def test_a_denial_within_the_sentence_stays_and_is_not_doubted(editor):
    [result] = editor.edit(f"{editor.wrong}, not a {editor.colour} one")
    assert result.caption.startswith(editor.mended) and result.caption.endswith(f" not a {editor.colour} one")
    assert all(doubt.at <= len(words(editor.wrong)) for doubt in result.doubts)


def test_what_is_no_description_is_unjudged(editor):
    texts = [
        f"Replace the {editor.wrong}",
        f"Is it {editor.wrong}?",
        f'{{"text": "{editor.wrong}"}}',
        "🐶🐶",
        "No dog.",
    ]
    assert [(result.status, result.caption) for result in editor.edit(*texts)] == [("unjudged", text) for text in texts]


def test_a_files_name_is_a_mismatch_to_a_careful_edit(editor):
    [result] = editor.edit("IMG_2041.jpg")
    assert result.caption == "IMG_2041.jpg"
    if "steps" in editor.kind:
        assert result.status == "unjudged"
    else:
        assert (result.status, result.suspicion) == ("mismatch", 1.0) and result.proposal


MODEL = SimpleNamespace(vocabulary=Vocabulary(dict.fromkeys("a on in the cat gray brick sofa pizza".split(), 9)))


def test_rare_words_are_told_from_another_language():
    english = ["Seamless gray brick paving texture.", "Iridescent nebula with stardust", "Weathered ochre stucco"]
    other = ["Eine Katze mit grünen Augen.", "Un gato en el sofa", "Una pizza sul tavolo", "Kissa on sohvalla", "кот"]
    assert [text for text in english + other if can_edit(MODEL, Record(0, given=text), None)] == english


def test_a_chats_answer_is_a_caption_only_if_a_description_was_asked_for():
    def answering(question):
        return can_edit(MODEL, SimpleNamespace(image_id=0, given="A cat.", control=(), question=question), None)

    assert answering("<image>\nDescribe the photo.") and not answering("Which animal is not here?")


def test_a_label_describes_nothing():
    labels = ["IMG_2041.jpg", "DSC01234", "Untitled 3", "https://example.com/a", "Photo by Ann Fox", "20240501"]
    assert [text for text in [*labels, "2 cats", "cat", "A cat, cat.jpg"] if describes_nothing(text)] == labels


def test_a_refusal_or_a_placeholder_describes_nothing():
    empty = """I cannot describe this image.|Image not available|No description available.|N/A|404 Not Found|<image>
    |Sorry, I can’t assist with identifying people. Let me know if you need anything else!|Error: request timed out
    |As an AI language model, I cannot see images.|I'm sorry, but I can't help with that.|Unable to generate a caption.
    |The image could not be loaded. Please upload it again.|<p>Image coming soon</p>|Lorem ipsum dolor sit amet"""
    captions = """I can't tell the breed, but it is a cat.|I can't identify people. A man holds a camera.|No dog.
    |I can't believe my cat sleeps here|An error on a screen|Stock photo of a cat|A sign says "Not available"."""
    assert [text for text in f"{empty}|{captions}".split("|") if describes_nothing(text)] == empty.split("|")
