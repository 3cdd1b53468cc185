"""What counts as one caption: a sentence that was wrapped by hand does, and a list doesn't. Nothing needs torch."""

import textwrap

import pytest

from decap.cli import InputError
from decap.files.records import read
from decap.review.write_back import write_back

PROSE = (
    "A close up of a cat with the stripes of a zebra, and green eyes, that sits in a window in Paris while a man "
    "is holding the curtain open"
)


@pytest.fixture
def sidecar(tmp_path):
    def captions(text):
        (tmp_path / "a.jpg").touch()
        (tmp_path / "a.txt").write_bytes(text.encode())
        return [record.given for record in read(tmp_path)]

    return captions


@pytest.mark.parametrize("width", range(24, 110, 3))
def test_a_sentence_is_one_caption_wherever_it_was_wrapped(sidecar, width):
    text = textwrap.fill(PROSE + ".", width)
    assert sidecar(f"{text}\r\nA cat.\n") == [text, "A cat."]


@pytest.mark.parametrize(
    "text",
    [
        "a cat with the stripes of\na zebra",
        "a cat that sits\nin a window",
        "a cat with green\neyes.",
        "A cat with green\neyes",
        "1girl, solo,\nlong hair",
        "A bridge. It is called the Golden\nGate.",
        "A woman in a red coat walks her small brown dog through Central\nPark on a sunny day.",
        'A red sign that says\n"Stop" in white.',
        "A jersey with the number\n23 on it.",
    ],
)
def test_it_needs_neither_a_capital_nor_a_full_stop(sidecar, text):
    assert sidecar(text) == [text]


@pytest.mark.parametrize(
    "text",
    [
        "a cat on a bed\na cat is sleeping\ncat with a toy\ntwo cats.",
        "A cat on a bed\nA cat is sleeping.\nCats play",
        "A cat on a bed\na cat is sleeping\nA cat.",
        "A man with a hat on\nA man walks.",
        "A man rides a wave\nSurfers wait.\nTwo surfers\n2 men in the sea",
        'A sign says "Stop."\nsigns by a road',
        "A cat .\nin a window , a cat sits .",
        "一只猫\n一只狗",
    ],
)
def test_captions_that_only_lack_full_stops_stay_apart(sidecar, text):
    assert sidecar(text) == text.split("\n")


def test_an_edit_keeps_the_wrapping_and_never_joins_two_captions(sidecar, tmp_path):
    sidecar("A cat with the stripes of\r\na zebra.\r\na cow\r\na cat\r\n")
    write_back(tmp_path, tmp_path, {0: "A dog with the stripes of\na zebra.", 1: "a cow with a"})
    assert (tmp_path / "a.txt").read_bytes() == b"A dog with the stripes of\r\na zebra.\r\na cow with a.\r\na cat\r\n"


@pytest.mark.parametrize("cell", ["\"['A cat.', 'A dog.']\"", '"[""A cat."", ""A dog.""]"', "['A cat.' 'A dog.']"])
def test_a_list_in_a_sheets_cell_is_not_one_caption(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"image,captions\na.jpg,{cell}\n")
    with pytest.raises(InputError, match="line 2: .*Make a row for each caption"):
        read(tmp_path / "a.csv")


def test_a_caption_that_is_not_read_is_no_blank(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.jpg").touch()
    (tmp_path / "a.txt").symlink_to("on a disk that is not mounted")
    (tmp_path / "b.json").write_text('{"long_caption": "A cat."}')
    (tmp_path / "c.json").write_text('{"caption": "", "width": 640}')
    link, in_json, blank, alone = (record.problem for record in read(tmp_path, lenient=True))
    assert "No such file" in link and "b.json. Save that" in in_json and blank is alone is None


def test_an_object_with_one_key_over_and_over_is_refused(tmp_path):
    (tmp_path / "a.json").write_text("{" + '"image": "a.jpg", ' * 101 + '"caption": "A cat."}')
    with pytest.raises(InputError, match="'image' over 100 times"):
        read(tmp_path / "a.json")
