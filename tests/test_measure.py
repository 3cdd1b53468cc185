"""The makers of wrong captions and the arithmetic that scores a judge, on made-up captions and a stub captioner."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest

from decap import cli
from decap.english import text
from decap.english.text import words
from decap.files.records import Record
from decap.result import MISMATCH, Doubt, Result
from experiments import judging, wrong_captions
from experiments.judging import Caption, Pair
from noise import DELETE, INSERT, REPLACE, Edit, apply

CHAT = Path(judging.__file__).with_name("chat_captions.json")


def swaps_of(*captions):
    """Every wrong twin that many seeds give the first of one photo's captions."""
    found = set()
    for seed in range(100):
        pairs = wrong_captions.swap({1: list(captions)}, random.Random(seed))
        found.update(pair.wrong for pair in pairs if pair.right == captions[0])
    return found


def made_up(photos=60, each=5):
    return [Record(photo, f"a dog at gate {photo} on day {day}") for photo in range(photos) for day in range(each)]


def test_a_swap_stays_in_its_group_and_avoids_whatever_the_photo_may_show():
    assert swaps_of("The bed, unmade.", "Two chairs.", "A sofa.") == {"The toilet, unmade."}


def test_a_swap_keeps_the_number_and_the_capital():
    assert swaps_of("Forks lie here.", "A bottle, cup, spoon and bowl.") == {"Knives lie here."}
    assert "Two dogs graze." in swaps_of("Two sheep graze.")
    assert "A lone dog grazes." in swaps_of("A lone sheep grazes.")
    assert swaps_of("A book.", "A clock and a vase.") == {"A toothbrush."}


def test_a_swap_keeps_the_article_if_it_can_and_mends_it_if_not():
    assert swaps_of("An apple.") == {"An orange."}
    assert swaps_of("An oven.", "A sink, a fridge and a microwave.") == {"A toaster."}


@pytest.mark.parametrize("caption", ["Two hot dogs.", "A teddy bear.", "An orange wall.", "A man walks."])
def test_a_word_that_names_no_object_is_not_swapped(caption):
    assert swaps_of(caption) == set()


def test_the_sets_are_seeded_and_spread_over_photos():
    sets = wrong_captions.make(made_up(), 50, 200, seed=0)
    assert sets == wrong_captions.make(made_up(), 50, 200, seed=0)
    assert sets != wrong_captions.make(made_up(), 50, 200, seed=1)
    for name in "swap", "joined", "other_photo":
        assert len(sets[name]) == len({pair.image_id for pair in sets[name]}) == 50


def test_a_joined_caption_holds_the_same_swap_among_four_sentences_of_its_photo():
    sets = wrong_captions.make(made_up(), 50, 200, seed=0)
    places = set()
    for swap, joined in zip(sets["swap"], sets["joined"]):
        assert joined.wrong == joined.right.replace(swap.right, swap.wrong) != joined.right
        sentences = joined.right.removesuffix(".").split(". ")
        assert len(set(sentences)) == 4
        assert all(sentence.startswith(f"A dog at gate {swap.image_id} ") for sentence in sentences)
        places.add(sentences.index(swap.right.removesuffix(".")))
    assert places == {0, 1, 2, 3}


def test_another_photos_caption_is_never_the_photos_own():
    pairs = wrong_captions.other_photo({1: ["A cat.", "A pet."], 2: ["A cat."], 3: ["A bus."]})
    assert {(pair.image_id, pair.wrong) for pair in pairs} == {(2, "A bus."), (3, "A pet.")}


@pytest.mark.parametrize("asked, made", [(200, 200), (500, 300)])
def test_a_tenth_of_the_planted_captions_are_wrong(asked, made):
    pairs = wrong_captions.make(made_up(), 50, asked, seed=0)["planted"]
    assert len(pairs) == len({pair.right for pair in pairs}) == made
    assert sum(pair.wrong != pair.right for pair in pairs) == made // 10


def test_the_command_takes_any_caption_file_and_names_the_set_it_cannot_make(tmp_path, monkeypatch, capsys):
    file = tmp_path / "captions.csv"
    file.write_text("image,caption\n" + "".join(f"{r.image_id}.jpg,{r.caption}\n" for r in made_up(each=1)))
    monkeypatch.setattr(sys, "argv", ["", "--dataset", str(file), "--split", "all", "--out-dir", str(tmp_path)])
    wrong_captions.main()
    assert "joined.json: not written" in capsys.readouterr().err
    assert [pair.is_wrong for pair in judging.read_pairs(tmp_path / "swap.json")] == [True] * 60


def test_each_chat_caption_differs_from_its_twin_in_one_word():
    val, test = judging.read_pairs(CHAT, "val"), judging.read_pairs(CHAT, "test")
    assert (len(val), len(test)) == (70, 60)
    assert len({pair.given.image_id for pair in val + test}) == 130
    for pair in val + test:
        wrong, right = words(pair.given.text), words(pair.right.text)
        assert len(right) in (range(50, 101) if pair.kind == "long" else range(10, 36))
        assert sum(a != b for a, b in zip(wrong, right, strict=True)) == 1


@pytest.mark.parametrize(
    "content", ["{", '{"a": 1}', '[{"image_id": 1}]', '[{"image_id": 1, "Ref-Cap": 2, "GT-Cap": 3}]']
)
def test_a_file_in_another_layout_is_named(tmp_path, content):
    (tmp_path / "x.json").write_text(content)
    with pytest.raises(cli.InputError, match="x.json: not a list of rows"):
        judging.read_pairs(tmp_path / "x.json")


def test_auc_counts_a_tie_as_half():
    assert judging.auc([2, 3], [0, 1]) == 1
    assert judging.auc([1, 1], [1, 1, 1]) == 0.5
    assert judging.auc([1, 2], [0, 1, 3]) == pytest.approx((1.5 + 2) / 6)


def test_a_tie_among_the_most_suspect_goes_against_the_judge():
    assert judging.among_most_suspect([0.9, 0.8, 0.1], [0.7, 0.2, 0, 0]) == 2
    assert judging.among_most_suspect([1, 1], [1, 1, 1]) == 0


def test_calibration_is_reweighted_to_the_stated_share():
    assert judging.calibration([0.1] * 5, [0.1] * 5, share=0.1)[1] == pytest.approx(0)
    assert judging.calibration([0.5] * 5, [0.5] * 5, share=0.1)[1] == pytest.approx(40)
    rows, error = judging.calibration([1, 0], [1, 0, 0, 0], share=0.2)  # each wrong one weighs 0.1, each right one 0.2
    assert [row["Weight, %"] for row in rows] == pytest.approx([70, 30])
    assert [row["Wrong, %"] for row in rows] == pytest.approx([100 / 7, 100 / 3])
    assert error == pytest.approx(10 + 20)


def test_the_wrong_words_are_those_that_differ_but_for_a_mended_article():
    assert judging.wrong_places(words("an elephant runs"), words("a dog runs")) == {2}
    assert judging.wrong_places(words("a dog and a cat run"), words("a dog run")) == {3, 4, 5}


def test_a_higher_caution_keeps_only_the_surer_edits_in_their_places():
    edits = [[Edit(DELETE, 1, None, 0.5)], [Edit(REPLACE, 1, "an", 0.8), Edit(REPLACE, 2, "owl", 0.8)]]
    result = Result(words("a a cat sits"), edits, "an owl sits")
    assert judging.at_caution(result, 0.4) == words("an owl sits")
    assert judging.at_caution(result, 0.5) == words("a an owl sits")
    assert judging.at_caution(result, 0.8) == words("a a cat sits")
    result = Result(["cat"], [[Edit(INSERT, 0, "a", 0.6)], [Edit(REPLACE, 2, "dog", 0.9)]], "a dog")
    assert [judging.at_caution(result, caution) for caution in (0.5, 0.7)] == [["a", "dog"], ["dog"]]


class Stub:
    """Would make a dog of every second word, as surely as SURE says. Its text tower likes a dog, and dislikes a cat."""

    SURE = {"cat": 0.9, "cow": 0.3, "pup": 0.6, "bus": 0.95}
    has_text = True

    def __init__(self):
        self.backbone, self.embedded = self, []

    def run(self, rows, tokens, caution, cache_dir):
        return [self.edit(words(row.given), caution) for row in rows]

    def edit(self, x, caution):
        sure = self.SURE.get(x[1], 0.05)
        if x[1] == "bus":
            return Result(x, [], " ".join(x), sure, MISMATCH)
        edits = [Edit(REPLACE, 2, "dog", sure)] if sure > caution else []
        doubts = [Doubt(1, x[0], 0.01, []), Doubt(2, x[1], sure, ["dog"])]
        result = Result(x, [edits], " ".join(apply(x, edits)), sure, doubts=doubts)
        if 0.1 < sure <= caution:
            result.offered = [[Edit(REPLACE, 2, "dog", sure)]]
            result.proposal = " ".join(apply(x, result.offered[0]))
        return result

    def embed(self, texts, cache_dir):
        self.embedded += texts
        cosines = np.array([0.5 if "dog" in t else -0.5 if "cat" in t else 0 for t in texts])
        return np.stack([cosines, np.sqrt(1 - cosines**2)], 1)


def pair(given, right, kind="", one_word=False):
    return Pair(Caption(1, given), Caption(1, right), kind, one_word)


def judged(sets, stub):
    tokens = {1: np.array([[4, 0], [0, 1]], np.float16)}
    verdicts = judging.judge_all(stub, sets, tokens, None, caution=0.5)
    return verdicts, [rows for _, rows in judging.tables(sets, verdicts, 0.5, [0.2, 0.8], 0.1)]


PAIRS = [
    pair("A cat runs.", "A dog runs.", "replace_obj", True),
    pair("A cow sits.", "A dog sits.", "replace_obj"),
    pair("A dog naps.", "A dog eats.", "replace_rel", True),
    pair("A bus waits.", "A pup waits.", "replace_att", True),
]


def test_the_tables_count_what_the_captioner_did(capsys):
    stub = Stub()
    _, (scores, _, sweep) = judged({"set": PAIRS}, stub)
    rows = {row["Rows"]: row for row in scores}
    assert rows["all"]["AUC"] == f"{(4 + 3 + 1.5 + 4) / 16:.3f}"
    assert rows["all"]["The filter's"] == f"{(4 + 3.5 + 1.5 + 3.5) / 16:.3f}"
    assert rows["all"]["Points at the word, %"] == 50
    assert rows["all"]["Restored, %"] == 25
    assert rows["all"]["Or offered, %"] == 50
    assert rows["all"]["Right changed, %"] == 25
    assert rows["all"]["Exact edits, %"] == pytest.approx(10)  # nine right captions are changed for each wrong one
    assert (rows["all"]["Wrong `mismatch`, %"], rows["all"]["Right `mismatch`, %"]) == (25, 0)
    assert rows["one word: object or attribute"]["Wrong"] == 2
    assert rows["kind: replace_obj"]["Restored, %"] == 50
    assert [row["set"] for row in sweep] == ["50.0 / 25.0", "25.0 / 25.0", "25.0 / 0.0"]
    assert len(stub.embedded) == 8
    assert capsys.readouterr().err == ""


def test_the_filter_may_go_by_the_worst_sentence():
    assert len(text.sentences("A dog runs. A cat sits.")) == 2
    _, (scores, _, _) = judged({"set": [pair("A dog runs. A cat sits.", "A dog runs. A dog sits.")]}, Stub())
    assert scores[0]["The filter's"] == "1.000"  # the two whole texts tie


def test_a_mostly_right_file_is_ranked_as_its_user_would():
    rights = [pair(caption, caption) for caption in ("A pup sits.", "A dog eats.", "A dog digs.")]
    _, (_, [ranked], _, _) = judged({"planted": PAIRS[:2] + rights}, Stub())
    assert ranked == {"Set": "planted", "Captions": 5, "Wrong (N)": 2, "DECap": 1, "The filter": 1}


def test_a_wrong_colour_is_one_that_no_caption_of_the_photo_names():
    others = "Red, yellow, green, blue, purple, pink, brown, black or grey."
    found = {wrong_captions.colour({1: ["A white bird.", others]}, random.Random(seed))[0].wrong for seed in range(60)}
    assert {wrong for wrong in found if "bird" in wrong} == {"An orange bird."}


def test_without_a_text_tower_the_filter_is_left_out():
    stub = Stub()
    stub.has_text = False
    _, (scores, _, _) = judged({"set": PAIRS}, stub)
    assert (scores[0]["The filter's"], stub.embedded) == ("", [])


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads memory in Linux's units")
def test_a_commands_peak_memory_is_its_own_and_not_the_benchmarks():
    from experiments.bench import _time_and_memory

    _, gigabytes = _time_and_memory("-c", "bytes([1]) * 50_000_000")
    assert 0.05 < gigabytes < 0.1  # this process, with torch, holds several times as much
