"""Photos in memory, many at once, Checker, and the summary. Only the last test needs more than requirements.txt."""

import io
import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from shards import docs_example, pictures

from decap import cli
from decap.cli import InputError
from decap.pipeline import Checker, checker
from decap.pipeline import summary as summary_file
from decap.pipeline.summary import Summary
from decap.result import FAILED, KEPT, UNJUDGED, Doubt, Result


@pytest.fixture(scope="module")
def captioner(shapes):
    import sample

    return sample.load(shapes / "best.pt", "cpu")


@pytest.fixture(scope="module")
def rows():
    return pictures(6)


def verdict(result):
    return result.caption, result.status, result.suspicion and pytest.approx(result.suspicion, abs=1e-4)


def values(result):
    return result.caption, result.status, result.suspicion


def test_the_same_pixels_give_the_same_result_in_any_form_alone_or_among_others(captioner, rows, tmp_path):
    _, content, caption = rows[0]
    path = tmp_path / "x.png"
    path.write_bytes(content)
    forms = [path, str(path), content, io.BytesIO(content), Image.open(path), dict(bytes=content, path=None)]
    expected = captioner(path, caption)
    assert expected.caption != caption
    assert [captioner(form, caption) for form in forms] == [expected] * 6
    for cache_dir in None, tmp_path / "cache", tmp_path / "cache":
        assert list(map(values, captioner.many(forms, [caption] * 6, cache_dir=cache_dir))) == [verdict(expected)] * 6
    [features] = (tmp_path / "cache").glob("*.features")
    assert features.stat().st_size == 5 * 768 * 2 + 64


def test_many_takes_generators_and_the_options_of_a_call(captioner, rows):
    photos = [content for _, content, _ in rows]
    options = dict(control="purple", steps=3, seed=5)
    expected = [captioner(photo, **options).caption for photo in photos]
    assert [result.caption for result in captioner.many(iter(photos * 7), **options)] == expected * 7
    assert captioner.many([], []) == []


def test_a_file_may_be_closed_as_soon_as_the_next_is_asked_for(captioner, rows):
    def files():
        for _, content, _ in rows:
            with io.BytesIO(content) as file:
                yield file

    assert captioner.many(files()) == captioner.many([content for _, content, _ in rows])


def test_each_frame_of_a_tiff_gets_its_own_caption(captioner, rows, tmp_path):
    frames = [Image.open(io.BytesIO(content)) for _, content, _ in rows[:4]]
    frames[0].save(tmp_path / "x.tiff", save_all=True, append_images=frames[1:])
    expected = [captioner(frame).caption for frame in frames]
    found = captioner.many(ImageSequence.Iterator(Image.open(tmp_path / "x.tiff")))
    assert [result.caption for result in found] == expected and len(set(expected)) == 4


def test_a_photo_with_several_captions_is_embedded_once(captioner, rows, monkeypatch):
    opened, pixels = [], captioner.backbone.pixels
    monkeypatch.setattr(captioner.backbone, "pixels", lambda photo: opened.append(photo) or pixels(photo))
    image = Image.open(io.BytesIO(rows[1][1]))
    assert len(captioner.many([rows[0][1], image, bytearray(rows[0][1]), image])) == 4
    assert len(opened) == 2


@pytest.mark.parametrize("cached", [False, True])
def test_a_bad_row_fails_by_itself(captioner, rows, tmp_path, capsys, cached):
    _, photo, caption = rows[0]
    bad = [
        (None, caption, "not a photo"),
        (float("nan"), caption, "not a photo"),
        (photo[:60], caption, "truncated"),
        (dict(bytes=b"text", path="a.jpg"), caption, "a.jpg: empty, or not an image"),
        (dict(bytes=b"text", path="b.jpg"), caption, "b.jpg: empty, or not an image"),
        (tmp_path / "gone.png", caption, "gone.png: No such file"),
        (tmp_path, caption, str(tmp_path)),
        (photo, "red " * 2001, "limit"),
        *((photo, odd, "not text") for odd in (7, b"a red square")),
        (photo, ["a red square"], "a row for each caption"),
    ]
    photos, captions, causes = zip((photo, caption, None), *bad, (photo, caption, None))
    first, *failed, last = captioner.many(photos, captions, cache_dir=tmp_path / "cache" if cached else None)
    assert values(first) == values(last) == verdict(captioner(photo, caption)) and first.problem is None
    for result, given_caption, cause in zip(failed, captions[1:], causes[1:]):
        assert result.status == FAILED and cause in result.problem
        assert result.caption == (given_caption if isinstance(given_caption, str) else "")
    assert capsys.readouterr() == ("", "")


def test_an_empty_cell_is_a_blank_caption(captioner, rows):
    results = captioner.many([rows[0][1]] * 4, ["", None, float("nan"), np.float32("nan")])
    assert [result.caption for result in results] == [captioner(rows[0][1]).caption] * 4
    assert captioner.many([rows[0][1]], [pytest.importorskip("pandas").NA])[0].caption == results[0].caption


@pytest.mark.parametrize(
    "photos, captions, cause",
    [("x.png", None, "list of photos"), ([b""], "a cat", "list of captions"), ([b""], ["a", "b"], "1 photos and 2")],
)
def test_columns_that_do_not_fit_are_refused(captioner, photos, captions, cause):
    with pytest.raises(InputError, match=cause):
        captioner.many(photos, captions)


# Checker


def test_a_checker_adds_four_columns_and_keeps_the_others(shapes, captioner, rows):
    _, photo, caption = rows[0]
    columns = dict(uid=[1, 2, 3], jpg=[photo, None, photo], alt=np.array([caption, caption, ""]))
    added = Checker("jpg", "alt", checkpoint=shapes / "best.pt", device="cpu", caution=0.5)(columns)
    assert list(added) == [*columns, "decap_caption", "decap_status", "decap_suspicion", "decap_doubts"]
    assert list(columns) == ["uid", "jpg", "alt"] and added["jpg"] is columns["jpg"]
    expected = captioner(photo, caption, caution=0.5)
    assert added["decap_caption"] == [expected.caption, caption, captioner(photo).caption]
    assert added["decap_status"] == ["changed", "failed", "changed"]
    suspicions = [expected.suspicion, np.nan, captioner(photo).suspicion]
    assert added["decap_suspicion"] == pytest.approx(suspicions, abs=1e-4, nan_ok=True)
    doubts = [json.loads(text) for text in added["decap_doubts"]]
    assert [caption[slice(*doubt["span"])] for doubt in doubts[0]] == [doubt.word for doubt in expected.doubts]
    assert doubts[0] and doubts[1:] == [[], []]
    with pytest.raises(InputError, match="no column 'image' among uid, jpg, alt"):
        Checker()(columns)


def test_a_checker_gives_an_arrow_table_back_with_its_columns_as_they_were(shapes, captioner, rows):
    pa = pytest.importorskip("pyarrow")
    _, photo, caption = rows[0]
    table = pa.table(dict(id=[2**60 + 1, None], image=[photo] * 2, text=[caption] * 2))
    check = Checker(checkpoint=shapes / "best.pt", device="cpu")
    checked = check(table)
    assert checked.select(table.column_names) == table and check(checked) == checked
    assert checked["decap_caption"].to_pylist() == [captioner(photo, caption).caption] * 2


def test_a_process_loads_one_model_and_a_checker_carries_none(shapes, rows, tmp_path, monkeypatch):
    import sample

    loads, load = [], sample.load
    monkeypatch.setattr(sample, "load", lambda *args: loads.append(args) or load(*args))
    file = shutil.copy(shapes / "best.pt", tmp_path)
    check = Checker(caption=None, checkpoint=file, device="cpu")
    before = pickle.dumps(check)
    for copy in check, pickle.loads(before):
        assert copy(dict(image=[rows[0][1]]))["decap_status"] == ["changed"]
    assert len(loads) == 1 and pickle.dumps(check) == before and len(before) < 1000
    Path(file).write_bytes(b"another model")
    assert pickle.dumps(Checker(caption=None, checkpoint=file, device="cpu")) != before


# The summary


def summary_of(suspicions):
    summary = Summary()
    for suspicion in suspicions:
        summary.add("a cat", Result([], [], "", suspicion))
    return summary


def test_the_summary_counts_statuses_doubts_offers_and_unknown_words():
    summary = Summary()
    for offer, suspicion in ("dog", 0.95), ("dog", 1.0), ("fox", 0.3), ("owl", 0.0):
        doubts = [Doubt(2, "cat", suspicion, [offer, "rat"])]
        summary.add("a cat, Rex", Result([], [], "", suspicion, KEPT, doubts), ["rex"])
    summary.add("un chat noir dort", Result([], [], "", 0.1, UNJUDGED), ["un", "chat"])
    summary.add("a cat", Result([], [], "a cat", status="failed"))
    facts = summary.as_json()
    assert [facts[name] for name in ("rows", "kept", "changed", "unjudged", "failed")] == [6, 4, 0, 1, 1]
    assert facts["histogram"] == [1, 0, 1, 0, 0, 0, 0, 0, 0, 2]
    assert facts["doubted"] == [dict(word="cat", count=3, offered=dict(dog=2, fox=1))]
    assert (facts["unknown"][0], facts["unknown_share"]) == (dict(word="rex", count=4), 6 / 16)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.integers(0, 40))
def test_shards_add_up_and_the_threshold_drops_at_most_its_share(suspicions, cut):
    whole, merged = summary_of(suspicions), Summary()
    for part in suspicions[cut:], suspicions[:cut]:
        merged.merge(json.loads(json.dumps(summary_of(part).counts())))
    assert merged.as_json() == whole.as_json()
    threshold = whole.threshold(0.25)
    assert sum(each > threshold for each in suspicions) <= len(suspicions) / 4
    assert threshold == 0 or sum(each > threshold - 0.0011 for each in suspicions) > len(suspicions) / 4


def test_the_summary_counts_written_fixed_and_offered_apart():
    summary = Summary()
    for suspicion, writer in (0.1, "edit model"), (0.2, "reader"), (0.9, "reader"):
        summary.add("", Result([], [], "a cat", suspicion, "changed", writer=writer))
    summary.add("a dog", Result([], [], "a cat", 0.9, "changed"))
    summary.add("a dog", Result([], [], "a dog", 0.9, proposal="a cat", offered=[[]], confidence=0.5))
    summary.add("a bus", Result([], [], "a bus", 1.0, "mismatch", proposal="A cat.", writer="reader"))
    assert summary.lines()[-2] == "3 written (2 by the reader, 1 too suspect to keep), 1 fixed, 1 with an offer"

    summary.merge({"statuses": {"changed": 1}, "words": {"all": 2}})  # a shard of release 0.4
    assert summary.as_json()["fixed"] is None and "written" not in "".join(summary.lines())


@pytest.mark.parametrize(("share", "caution", "more"), [(0.01, None, 0), (0.15, 0.75, 10), (0.5, 0.35, 20)])
def test_the_summary_estimates_the_wrong_share_and_names_the_caution_that_suits_it(share, caution, more):
    wrong, right = round(1000 * share), round(1000 * (1 - share))
    high = round(0.9 * wrong + 0.1 * right)  # so at even odds, nine in ten of these are wrong
    summary = summary_of([0.9] * high + [0.1] * (1000 - high))
    summary.confidences.update({"780": 10, "380": 10})
    advised = summary.as_json()["advice"]
    assert advised["wrong_share"] == pytest.approx(share, abs=0.015)
    assert (advised["caution"], advised["more_fixed"]) == (caution, more)
    assert advised["worth_reading"] == (high if share > 0.1 else 0)
    assert (f"--caution {caution}," in " ".join(summary.lines())) == bool(caution)
    assert summary_of([0.9] * 29).as_json()["advice"] is None


def test_the_summary_forgets_rare_words_and_keeps_common_ones(monkeypatch):
    monkeypatch.setattr(summary_file, "_KEPT", 3)
    summary = Summary()
    for i in range(500):
        summary.add("rex w", Result([], [], ""), ["rex", f"w{i}"])
    assert len(summary.unknown) <= 30 and summary.unknown["rex"] == 500


def test_the_docs_example_runs_on_datasets(shapes, captioner, rows, tmp_path, monkeypatch):
    for name in "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE":
        monkeypatch.setattr(pytest.importorskip("datasets").config, name, True)  # or it reports each load to the hub
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hub")
    monkeypatch.setattr(cli, "BUNDLED", shapes / "best.pt")
    monkeypatch.setattr(checker, "_captioner", lambda *args: captioner)
    monkeypatch.chdir(tmp_path)
    Path("shards").mkdir()
    Image.open(io.BytesIO(rows[0][1])).save(jpeg := io.BytesIO(), "JPEG", quality=100, comment="lost if encoded again")
    rows = [("", b"no photo", "")] * 64 + rows  # the first batch has no suspicion at all
    rows += [("", jpeg.getvalue(), rows[-1][2]), rows[0]]
    table = dict(image=[dict(bytes=photo, path=None) for _, photo, _ in rows], text=[text for *_, text in rows])
    datasets.Dataset.from_dict(table).cast_column("image", datasets.Image()).to_parquet("shards/0.parquet")

    names = {}
    exec(docs_example("datasets"), names)
    expected = captioner.many([photo for _, photo, _ in rows], table["text"])
    assert list(names["checked"]["decap_caption"]) == [result.caption for result in expected]
    assert names["checked"].features["image"] == datasets.Image()
    assert names["checked"].data.column("image").to_pylist() == names["rows"].data.column("image").to_pylist()
    assert names["checked"]["decap_status"][-1] == "failed"
    one = names["rows"].select([len(rows) - 2]).flatten_indices()
    for formatted in one.with_format("numpy"), one.with_transform(lambda batch: batch):
        assert formatted.map(Checker(), batched=True).data["image"][0].as_py()["bytes"] == jpeg.getvalue()
    with pytest.raises(InputError, match="holds tensors.*with_format"):
        one.with_format("torch").map(Checker(), batched=True)
    streams = [one.to_iterable_dataset().with_format(form) for form in (None, "numpy", "torch")]
    for decoding in one.with_format("pandas"), *streams:
        with pytest.raises(InputError, match="decode=False"):
            list(decoding.map(Checker(), batched=True))
        checked = decoding.cast_column("image", datasets.Image(decode=False)).map(Checker(), batched=True)
        [row] = checked.with_format(None)
        assert (row["image"]["bytes"], row["decap_caption"]) == (jpeg.getvalue(), expected[-2].caption)
    kept = Counter(each.caption for each in expected if each.status == "changed" or (each.suspicion or 0) <= 0.9)
    assert Counter(names["clean"]["decap_caption"]) == kept
    assert any(each.status == "changed" and (each.suspicion or 0) > 0.9 for each in expected)
