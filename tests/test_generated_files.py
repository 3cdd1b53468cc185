"""Seeded properties of reading and writing back, over generated sheets, JSON and sidecars. Nothing here needs torch.

A file is generated as pieces of text, so the test knows by itself which bytes belong to which caption.
"""

import csv
import io
import json
import re
from pathlib import Path
from random import Random

import pytest
from test_records import FILES
from test_write_back import contents, givens

from decap.cli import InputError
from decap.files.headers import Reading
from decap.files.records import parse
from decap.files.splicing import edited
from decap.review.write_back import write_back

PIECES = [*"ab ,;|\t\"'\\=-é€", "dog", ", ", '""', "1.10", "’s"]
NOISE = [*'",;|\t\r\n ', '"', "\n", ",", "a.jpg", "b.svg", "7", "A cat.", "caption", "image", "é", "'=", "<image>"]
ENCODINGS = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "cp1252")]
SEEDS = range(4)


class Slot:
    """The place of a caption among a file's pieces."""

    def __init__(self, stored):
        self.stored = stored


def text(random, breaks=("\n",)):
    return "a" + "".join(random.choices([*PIECES, *breaks], k=random.randrange(6))) + "z"


def sheet(random, newline):
    mark = random.choice(",;\t|")
    header = random.sample(["image", "caption", "note", "price"], 4)

    def cell(value):
        if re.search(f'[{mark}"\n]', value) or random.random() < 0.3:
            return '"' + value.replace('"', '""') + '"'
        return value

    pieces = [random.choice(["", "Shop" + newline]), mark.join(header)]
    for i in range(random.randint(1, 5)):
        pieces.append(newline * random.randint(1, 2))
        cells = dict(image=cell(f"{i}é.jpg"), caption=Slot(cell(text(random))), note=cell(text(random)), price="01.10")
        for name in header:
            pieces += [cells[name], mark]
        pieces.pop()
    return "x.csv", [*pieces, random.choice(["", newline])]


def json_file(random, newline):
    as_lines = random.random() < 0.5
    space = random.choice(["", " ", "\t"] if as_lines else ["", " ", newline + "  "])
    pieces = [] if as_lines else ["["]
    for i in range(random.randint(1, 5)):
        caption = Slot(json.dumps(text(random), ensure_ascii=random.random() < 0.5))
        photo = random.choice([f'"image": "{i}é.jpg"', f'"images": ["{i}é.jpg"]'])
        others = '"n": 1.10e0, "caption_tokens": [101, 1037], "meta": {"caption": "\\u00e9"}'
        fields = random.sample([[photo], [others], ['"caption"', space, ":", space, caption]], 3)
        pieces += ["{", *fields[0], ",", space, *fields[1], ",", *fields[2], space, "}", newline if as_lines else ","]
    return ("x.jsonl", pieces) if as_lines else ("x.json", [*pieces[:-1], "]"])


def sidecar(random, newline):
    pieces = [random.choice(["", " ", newline])]
    if random.random() < 0.5:
        return "a.txt", [*pieces, Slot(text(random) + newline * 2 + "é" + text(random)), newline]
    for _ in range(random.randint(1, 4)):
        pieces += [Slot(text(random, ())), random.choice(["", "  "]), newline, random.choice(["", "\t"])]
    return "a.txt", pieces


@pytest.mark.parametrize("layout", [sheet, json_file, sidecar])
@pytest.mark.parametrize("seed", SEEDS)
def test_all_that_was_not_chosen_keeps_its_bytes_and_a_second_write_changes_nothing(tmp_path, layout, seed):
    random = Random(seed)
    for case in range(15):
        name, pieces = layout(random, random.choice(["\n", "\r\n"]))
        bom, encoding = random.choice(ENCODINGS)
        slots = [piece for piece in pieces if isinstance(piece, Slot)]
        breaks = () if layout is sidecar else ("\n",)
        captions = {number: "new " + text(random, breaks) for number in range(len(slots)) if random.random() < 0.5}
        before, pattern = b"", b""
        for piece in [bom, *pieces]:
            stored = getattr(piece, "stored", piece).encode(encoding)
            before += stored
            pattern += b"(.+)" if piece in slots and slots.index(piece) in captions else re.escape(stored)

        folder = tmp_path / str(case)
        folder.mkdir()
        (folder / "a.jpg").touch()
        (folder / name).write_bytes(before)
        source = folder if layout is sidecar else folder / name
        old = givens(source)
        assert len(old) == len(slots)

        write_back(source, source, captions)
        after = contents(folder)
        assert re.fullmatch(pattern, after[name], re.DOTALL)
        assert givens(source) == [captions.get(number, given) for number, given in enumerate(old)]
        assert after.get(f"{name}.bak", after[name]) == before
        assert write_back(source, source, captions) == [] and contents(folder) == after


@pytest.mark.parametrize("seed", SEEDS)
def test_a_well_formed_sheet_is_read_as_the_csv_module_wrote_it(seed):
    random = Random(seed)
    for _ in range(100):
        header = random.sample(["image", "caption", "note"], 3)
        rows = [dict(image=f"{i}.jpg", caption=text(random), note=text(random)) for i in range(random.randint(1, 4))]
        file = io.StringIO()
        quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.DictWriter(file, header, delimiter=random.choice(",;\t|"), quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
        records = parse(Path("x.csv"), file.getvalue().encode(), Reading()).records
        assert [dict(image=r.image_id, caption=r.given, note=row["note"]) for r, row in zip(records, rows)] == rows
        assert len(records) == len(rows)


def damaged_sheet(random):
    content = random.choice([content for name, content in FILES.items() if "json" not in name])
    content += "\n" + content.splitlines()[-1].replace("2.jpg", "3.jpg")
    for _ in range(random.randint(1, 5)):
        at = random.randrange(len(content) + 1)
        content = content[:at] + random.choice([*NOISE, ""]) + content[at + random.choice([0, 0, 1, 4]) :]
    return content


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_sheet_gives_a_message_or_rows_that_can_be_changed_alone(tmp_path, seed):
    random = Random(seed)
    path, written = tmp_path / "x.csv", 0
    for _ in range(150):
        path.write_bytes(damaged_sheet(random).encode())
        try:
            file = parse(path, path.read_bytes(), Reading(lenient=True))
            if not file.records:
                continue
            number = random.randrange(len(file.records))
            after = edited(file, {number: "New, " + text(random)}).decode()
        except InputError as error:
            assert str(error).startswith(str(path)) and "not a caption layout" not in str(error)
            continue
        if file.layout.meaning.given:  # or else every row gains a cell
            first, end, _ = file.places[number]
            assert after.startswith("".join(file.layout.lines[:first]))
            assert after.endswith("".join(file.layout.lines[end:]))
            written += 1
    assert written > 50
