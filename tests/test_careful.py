"""From what a look finds to what is changed, offered and left. The looks and the reader are scripted."""

import math
from dataclasses import replace

import pytest
import tiny_reader
from release import small

from decap.captioner import Captioner
from decap.checking import rounds, second
from decap.checking.looks import MISMATCHES, Look, Suspect
from decap.checking.reader import Reader, Word
from decap.cli import CAUTION
from decap.english.starts import from_caption
from decap.english.text import words
from decap.files.records import Record
from decap.images import cache, vision
from decap.review.fates import TRUSTED
from noise import DELETE, REPLACE, Edit, apply

SURE, LIKELY, CLEAR = 9.0, 2.0, -9.0  # log-odds


def look_at(start, opinions):
    """`opinions` is {word: (log-odds, the word that belongs there or None)}. Other words are clear."""
    suspects = {}
    for at, word in enumerate(start.words, 1):
        if at not in start.aside and at not in start.pinned - start.held:
            log_odds, right = opinions.get(word, (CLEAR, "thing"))
            suspects[at] = Suspect(log_odds, [Edit(REPLACE if right else DELETE, at, right)])
    return Look(start, suspects)


def checked(caption, caution=CAUTION, control=(), revise=lambda looks: looks, **opinions):
    def looker(numbers, starts):
        return revise([look_at(start, opinions) for start in starts])

    [result] = rounds.edited([from_caption(Record(0, given=caption, control=control))], looker, caution)
    for trace, text in (result.edits, result.caption), (result.offered, result.proposal or " ".join(result.start)):
        x = result.start
        for edits in trace:
            x = apply(x, edits)
        assert x == words(text)
    return result


def test_an_edit_is_made_unseen_only_if_it_is_right_four_times_in_five_where_one_caption_in_ten_is_wrong():
    assert CAUTION >= 0.8
    offered, made = (checked("A dog sleeps.", dog=(math.log(odds), "cat")) for odds in (9 * 3, 9 * 5))
    assert (offered.status, offered.caption, offered.proposal) == ("kept", "A dog sleeps.", "A cat sleeps.")
    assert offered.suspicion > 0.95 and offered.offered[0][0].confidence == pytest.approx(3 / 4, abs=1e-3)
    assert (made.status, made.caption, made.proposal) == ("changed", "A cat sleeps.", None)
    assert made.remaining < 0.01 < 0.95 < made.suspicion


def test_a_proposal_has_the_sure_edits_too():
    result = checked("A dog sleeps. Its bed is red.", dog=(SURE, "owl"), red=(LIKELY, "blue"))
    assert (result.caption, result.proposal) == ("An owl sleeps. Its bed is red.", "An owl sleeps. Its bed is blue.")


def test_a_guess_is_doubted_but_not_offered_and_so_not_bundled_with_a_likely_fix():
    result = checked("A dog sleeps. Its bed is red.", dog=(LIKELY, "cat"), red=(0, "blue"))
    assert result.proposal == "A cat sleeps. Its bed is red." and result.confidence == pytest.approx(0.45, abs=0.01)
    assert [doubt.word for doubt in result.doubts if doubt.suspicion > 0.4] == ["dog", "red"]
    assert checked("A red bed.", red=(0, "blue")).confidence is None


@pytest.mark.parametrize(("odd", "status"), [("dog", "changed"), ("sleeps", "mismatch")])
def test_a_caption_that_one_word_puts_right_is_no_mismatch(odd, status):
    def revise(looks):
        return [replace(look, mismatch=3 if odd in look.start.words else -9) for look in looks]

    result = checked("A dog sleeps.", revise=revise, dog=(SURE, "cat"))
    assert (result.status, result.caption == "A cat sleeps.") == (status, status == "changed")


def test_caution_moves_what_is_made_but_not_the_suspicion():
    timid, bold = (checked("A dog sleeps.", caution, dog=(50, "cat")) for caution in (1, 0))
    assert (timid.caption, timid.proposal, timid.suspicion) == ("A dog sleeps.", "A cat sleeps.", bold.suspicion)
    assert checked("A dog sleeps.", 0.3, dog=(LIKELY, "cat")).caption == "A cat sleeps."
    assert checked("A dog sleeps.").proposal is None


def test_a_second_error_that_the_first_hid_is_mended_and_doubted():
    result = checked("A dog on a red bed.", dog=(20, "cat"), red=(SURE, "blue"))
    assert result.caption == "A cat on a blue bed."
    assert [doubt.word for doubt in result.doubts if doubt.suspicion > 0.9] == ["dog", "red"]


def test_a_new_word_is_not_changed_again():
    assert checked("A dog sleeps.", dog=(SURE, "cat"), cat=(SURE, "dog")).caption == "A cat sleeps."


def test_no_edit_passes_over_a_more_doubted_word():
    result = checked("A dog sleeps. Its bed is red.", dog=(20, None), red=(SURE, "blue"))  # the dog can't go
    assert (result.status, result.proposal) == ("kept", "A dog sleeps. Its bed is blue.")


def test_names_numbers_and_control_words_are_never_changed():
    opinions = {"rex": (SURE, "cat"), "2": (SURE, "three"), "bed": (SURE, "sofa")}
    for caption in "A photo of Rex asleep.", "There are 2 cats.", "A cat on a bed.":
        result = checked(caption, 0.5, ("bed",) * ("bed" in caption), **opinions)
        assert (result.caption, result.proposal) == (caption, None)


def test_a_persons_gender_or_age_is_only_offered_for_change():
    result = checked("Two women sit in a boat.", women=(50, "men"))
    assert (result.status, result.proposal) == ("kept", "Two men sit in a boat.")
    assert checked("A woman sleeps.", woman=(50, "cat")).caption == "A cat sleeps."
    assert checked("A cat with a girl.", girl=(50, None)).caption == "A cat."


@pytest.mark.parametrize(
    ("caption", "left"),
    [
        ("a cat with green eyes, green eyes, green eyes, green eyes", "a cat with green eyes"),
        ("A cat looks up. Its fur is", "A cat looks up."),
    ],
)
def test_a_loop_or_a_loose_end_is_suspect_and_offered_for_deletion(caption, left):
    result = checked(caption)
    assert (result.status, result.proposal) == ("kept", left) and 0.9 < result.suspicion < MISMATCHES
    assert result.doubts[-1].at == len(result.start)


def test_a_doubled_word_goes_unseen():
    assert checked("A cat on on a bed.").caption == "A cat on a bed."


class Scripted:
    """A reader that finds the `absent` words wrong, and the pairs of words in `clumsy` unlikely."""

    def __init__(self, absent, added=0.0, guesses=(), clumsy=()):
        self.absent, self.added, self.guesses, self.clumsy = absent.split(), added, list(guesses), clumsy

    def lacks(self, prompts, things):
        return [[4 if thing.split()[-1] in self.absent else -4 for thing in own] for own in things]

    def read(self, prompts, passages):
        return ([self.words(passage) for passage in own] for own in passages)

    def words(self, passage):
        found, before = {}, ""
        for at, span in passage.spans.items():
            word = passage.text[span.first : span.end].lower()
            log_chance = -30 if f"{before} {word}" in self.clumsy else -10 if word in self.absent else -2
            found[at] = Word(12 if word in self.absent else -6, self.added, log_chance, self.guesses)
            before = word
        return found


WEIGHTS = dict(
    word=dict(head=0.7, judge=0.4, head_if_asked=0.5, denied=0.5),
    rank=dict(deletes=2, added=1, replaces=1.5, gain=0.2, judge=0.7),
    confidence=dict(bias=-3.0, wrong=0.5, restores=1),
)


def read(caption, reader, **opinions):
    return checked(caption, revise=lambda looks: second.looks(reader, [None], looks, WEIGHTS), **opinions)


def test_the_reader_clears_a_word_that_the_judge_would_change():
    assert checked("Yellow capsules.", capsules=(5, "pills")).caption == "Yellow pills."
    assert read("Yellow capsules.", Scripted(""), capsules=(5, "pills")).caption == "Yellow capsules."


def test_only_the_nouns_of_a_detailed_caption_are_asked_about_and_a_yes_clears_them():
    def asked(caption, answer):
        reader, things = Scripted(""), []
        reader.lacks = lambda prompts, own: things.extend(own[0]) or [[answer] * len(own[0])]
        return things, read(caption, reader).suspicion

    detailed = "A small owl eats a hot dog. Two cats watch the owl's wings."
    things, when_there = asked(detailed, -7)
    assert {"an owl", "a hot dog", "any cats", "any wings"} == set(things)
    assert asked(detailed, 5)[1] > 1.5 * when_there and asked("A small owl eats a hot dog.", 5)[0] == []


def test_a_new_word_may_be_the_edit_models_or_the_readers_but_the_reader_must_believe_it():
    assert read("A dog sleeps.", Scripted("dog fox", guesses=["fox"]), dog=(0, "cat")).caption == "A cat sleeps."
    assert read("A dog sleeps.", Scripted("dog cat", guesses=["fox"]), dog=(0, "cat")).proposal == "A fox sleeps."
    assert read("A dog sleeps.", Scripted("dog cat fox", guesses=["fox"]), dog=(0, "cat")).status == "kept"


def test_an_added_thing_is_deleted_unless_the_rest_would_not_read():
    caption, opinions = "A cat with a ball sleeps.", dict(ball=(0, "toy"))
    assert read(caption, Scripted("ball", added=0.95), **opinions).caption == "A cat sleeps."
    refused = read(caption, Scripted("ball toy", added=0.95, clumsy=["cat sleeps"]), **opinions)
    assert (refused.caption, refused.proposal) == (caption, None) and refused.suspicion > 0.9


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A small model with a judge, and a count of the times that its tiny reader was loaded."""
    monkeypatch.setattr(vision.Backbone, "__call__", small.photo_tower)
    monkeypatch.setattr(vision.Backbone, "_text_tower", staticmethod(small.text_tower))
    small.shop(tmp_path)
    loads = []
    monkeypatch.setattr(Reader, "load", lambda device: loads.append(device) or tiny_reader.reader())
    model, _ = small.judged("0.3")
    return Captioner(model, vision.Backbone.of(model.backbone, None, "cpu")), loads


def test_only_a_full_careful_edit_loads_the_reader_and_only_once(shop, tmp_path):
    captioner, loads = shop
    photo, caption = tmp_path / "0.bmp", "a red zither for sale"
    quick = captioner(photo, caption, quick=True)
    assert captioner(photo, caption, steps=2).suspicion is None and 0 <= captioner(photo).suspicion <= 1
    assert not loads

    full = captioner(photo, caption)
    assert loads == ["cpu"] and full.suspicion != quick.suspicion and full.unjudged == []
    assert (captioner.unknown(caption), captioner.unknown(caption, quick=True)) == ([], ["zither"])
    assert captioner.unknown("a mug of Rex and 小白") == ["rex", "小白"]

    beside = captioner.many([tmp_path / "1.bmp", photo.read_bytes(), b""], ["a lamp", caption, "a"])
    assert beside[1].suspicion == pytest.approx(full.suspicion, abs=1e-3) and beside[2].status == "failed"
    assert loads == ["cpu"]


@pytest.mark.parametrize(
    ("absent", "writer", "suspect"),
    [("", "edit model", False), ("red lamp mug", "reader", False), ("red lamp mug teapot", "reader", True)],
)
def test_a_blank_in_a_data_set_gets_a_caption_that_the_reader_believes_or_a_suspect_one(
    shop, tmp_path, monkeypatch, absent, writer, suspect
):
    captioner, photo = shop[0], tmp_path / "0.bmp"
    captioner.model.judge = None
    captioner.reader = reader = Scripted(absent)
    reader.see, reader.write = (lambda photos, cache_dir: photos), (lambda prompt: "A teapot.")
    [result] = captioner.many([photo], [""])
    assert (result.suspicion > TRUSTED) == suspect and result.writer == writer
    assert (result.caption == "A teapot.") == (result.writer == "reader")

    reader.see = lambda *given: pytest.fail("the reader was asked")
    alone = [captioner(photo), *captioner.many([photo]), *captioner.many([photo], [""], quick=True)]
    assert {result.writer for result in alone} == {"edit model"}


def test_a_doubted_caption_is_held_back_if_the_reader_has_no_sentence(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("decap.checking.careful._by_the_reader", lambda *given: TRUSTED - 0.1)
    captioner = shop[0]
    captioner.reader = reader = Scripted("")
    reader.see, reader.write = (lambda photos, cache_dir: photos), (lambda prompt: "")
    [result] = captioner.many([tmp_path / "0.bmp"], [""])
    assert result.writer == "edit model" and result.suspicion > TRUSTED


def test_the_reader_serves_a_checkpoint_without_a_judge(shop, tmp_path):
    captioner = shop[0]
    captioner.model.judge = None
    captioner.reader = Scripted("zither", guesses=["mug"])
    captioner.reader.see = lambda photos, cache_dir: photos
    result = captioner(tmp_path / "0.bmp", "a red zither for sale")
    assert (result.proposal or result.caption) == "a red mug for sale"


def test_without_bf16_a_check_takes_int8_tokens_unless_exact_ones_are_cached(shop, tmp_path, monkeypatch):
    captioner, specs = shop[0], []
    monkeypatch.setattr(vision, "has_bf16", lambda device: False)
    monkeypatch.setattr(vision.int8, "is_faster", lambda device: True)
    monkeypatch.setattr(vision.Backbone, "__call__", lambda own, x: specs.append(own.spec) or small.photo_tower(own, x))
    for photo, caption in ("0.bmp", "a red mug"), ("0.bmp", ""), ("1.bmp", ""), ("1.bmp", "a red lamp"):
        captioner.many([tmp_path / photo], [caption], quick=True, cache_dir=tmp_path / "cache")
    assert ["int8" in spec for spec in specs] == [True, False, False]


def test_a_run_of_several_batches_indexes_each_towers_cache_once(shop, tmp_path, monkeypatch):
    opened, features = [], cache.Features
    monkeypatch.setattr(cache, "Features", lambda *given: opened.append(given) or features(*given))
    monkeypatch.setattr("decap.rows.BATCH", 1)
    results = shop[0].many([tmp_path / "0.bmp"] * 3, ["a red lamp"] * 3, cache_dir=tmp_path / "cache")
    towers = [str(tower.spec) for tower, *_ in opened]  # without bf16, the int8 tower is a third
    assert [result.problem for result in results] == [None] * 3 and len(towers) == len(set(towers)) >= 2


@pytest.mark.parametrize(("rows", "quick", "warns"), [(10**6, False, True), (10**6, True, False), (50, False, False)])
def test_a_run_of_over_an_hour_names_the_quick_way(shop, capsys, rows, quick, warns):
    from decap.rows import Runner

    Runner(shop[0], quick=quick).warn_if_slow(rows, 12 * rows)
    assert ("--quick" in capsys.readouterr().err) == warns
