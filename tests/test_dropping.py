"""Rows leave a caption file in any layout, and all else keeps its bytes. Nothing here needs torch."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_records import FILES, SAVED

from decap.files.records import read
from decap.review.write_back import write_back


def without(folder, name, text, dropped, captions=None):
    source, target = folder / name, folder / f"new.{name}"
    source.write_bytes(text.encode())
    write_back(source, target, captions or {}, dropped=dropped)
    return target.read_bytes().decode()


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(each in rest for each in part)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("row", [0, 1])
def test_the_other_rows_stay_in_every_layout(tmp_path, name, row):
    for encoding, newline in SAVED:
        source, target = tmp_path / name, tmp_path / f"new.{name}"
        source.write_text(FILES[name], encoding, newline=newline)
        write_back(source, target, {}, dropped={row})
        assert read(target) == [record for number, record in enumerate(read(source)) if number != row]
        assert is_subsequence(target.read_bytes(), source.read_bytes())


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from(["list", "lines", "by photo", "under a key"]),
    st.sampled_from([None, 2]),
)
def test_a_row_goes_with_its_last_caption(keeps, layout, indent):
    def text_of(captions):
        rows = [dict(image=name, n=1.5, captions=many) for name, many in captions.items()]
        if layout == "lines":
            return "".join(json.dumps(row) + "\n" for row in rows)
        return json.dumps({"list": rows, "by photo": captions, "under a key": dict(data=rows)}[layout], indent=indent)

    captions = {f"{i}.jpg": [f"{stays}, {j}" for j, stays in enumerate(row)] for i, row in enumerate(keeps)}
    left = {name: [each for each in many if "True" in each] for name, many in captions.items()}
    left = {name: many for name, many in left.items() if many}
    dropped = {number for number, stays in enumerate(sum(keeps, [])) if not stays}
    with tempfile.TemporaryDirectory() as folder:
        found = without(Path(folder), "a.jsonl" if layout == "lines" else "a.json", text_of(captions), dropped)
    assert found == text_of(left) if left else "".join(found.split()) == "".join(text_of(left).split())


def test_karpathys_sentence_takes_its_id_along(tmp_path):
    def text_of(ids):
        sentences = [dict(raw=f"Caption {i}.", sentid=i) for i in ids]
        return json.dumps(dict(images=[dict(filename="a.jpg", sentids=ids, sentences=sentences)]))

    assert without(tmp_path, "a.json", text_of([7, 8, 9]), {1}) == text_of([7, 9])


def test_a_list_of_photos_gains_its_column_and_loses_a_row_at_once(tmp_path):
    assert without(tmp_path, "a.csv", "image\na.jpg\nb.jpg", {1}, {0: "A dog."}) == "image,caption\na.jpg,A dog.\n"


def test_a_cell_of_several_lines_goes_whole_and_a_malformed_row_stays(tmp_path):
    text = 'image,caption\r\na.jpg,"One.\nTwo."\r\nb.jpg,A cat.,2024\r\nc.jpg,A cow.\r\n'
    assert without(tmp_path, "a.csv", text, {0}) == "image,caption\r\nb.jpg,A cat.,2024\r\nc.jpg,A cow.\r\n"
    assert len(read(tmp_path / "new.a.csv", lenient=True)) == 2
