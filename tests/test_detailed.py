"""The measure on real detailed captions, with made-up results."""

import pytest

from decap import cli
from decap.english.retyping import retype
from decap.english.text import words
from decap.result import Doubt, Result
from experiments import detailed
from experiments.detailed import Mention
from experiments.judging import Verdict
from noise import REPLACE, Edit


def case(caption, absent=(), present=()):
    return detailed.case_of({"image_id": 1, "caption": caption, "absent": absent, "present": present})


def verdict(case, doubts, replaced=(), by_sentence=()):
    x = words(case.caption.text)
    edits = [[Edit(REPLACE, at, "thing") for at in replaced]]
    listed = [Doubt(at, x[at - 1], suspicion, []) for at, suspicion in doubts.items()]
    result = Result(x, edits, retype(case.caption.text, edits), max(doubts.values()), doubts=listed)
    return Verdict(result, worst=max(by_sentence, default=None), by_sentence=by_sentence)


def test_only_asserted_objects_count_in_any_of_their_spellings():
    found = case("Two men hold knives by a fire hydrant. There is no bench.", ["knife", "fire hydrant", "bench"])
    assert found.mentions == [Mention(True, {4}), Mention(True, {7, 8})]
    assert case("Two men sit.", present=["person", "chair"]).mentions == [Mention(False, {2})]


def test_the_rows_count_what_the_captioner_did():
    mended = case("A cat sits. A fork lies there.", ["fork"], ["cat"])
    half = case("A cup. A cup and a dog.", ["cup"], ["dog"])
    right = case("A bus.", present=["bus"])
    verdicts = {
        mended.caption: verdict(mended, {5: 0.9}, [5], [0.1, 0.2]),
        half.caption: verdict(half, {2: 0.3, 7: 0.4}, [2], [0.1, 0.1]),
        right.caption: verdict(right, {2: 0.5}, [], [0.3]),
    }
    objects, captions, *shares = detailed.scores([mended, half, right], verdicts)
    assert (objects["DECap"], objects["The filter"]) == ("0.67 (2 against 3)", "0.50 (2 against 3)")
    assert (captions["DECap"], captions["The filter"], captions["Length alone"]) == ("0.50", "0.00", "1.00")
    assert [row["DECap"] for row in shares] == [*["50% (1 of 2)"] * 3, "100% (1 of 1)", "0% (0 of 3)"]


def test_a_file_in_another_layout_is_named(tmp_path):
    (tmp_path / "rows.json").write_text('[{"image_id": 1, "caption": "A cat."}]')
    with pytest.raises(cli.InputError, match="rows.json.*absent"):
        detailed.read_cases(tmp_path / "rows.json")
