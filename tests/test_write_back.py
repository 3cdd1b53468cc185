"""Writing back changes the captions and nothing else, and never loses a file. Nothing here needs torch."""

import codecs
import csv
import io
import json
import os
import struct
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_records import FILES, SAVED, task, writer

from decap.cli import InputError
from decap.files.records import read
from decap.review.write_back import check, write_back

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
PIECES = [*"ab ,;|\t\n\"'\\=-é犬😀", "dog", ", ", '""', "1.10"]
CAPTIONS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join).map(str.strip)


@pytest.fixture
def make(tmp_path):
    return writer(tmp_path)


def givens(path, **options):
    return [record.given for record in read(path, lenient=True, **options)]


def edited(path, captions, **options):
    write_back(path, path, captions, **options)
    return path.read_bytes().decode()


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# Every layout


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), SAVED)
def test_without_an_edit_the_bytes_are_the_same(tmp_path, name, encoding, newline):
    source, target = tmp_path / name, tmp_path / f"new.{name}"
    source.write_text(FILES[name] + "\n", encoding, newline=newline)
    assert write_back(source, target, dict(enumerate(givens(source)))) == [target]
    assert target.read_bytes() == source.read_bytes()


@settings(quick, max_examples=100)
@given(st.sampled_from(list(FILES)), st.sampled_from(SAVED), st.dictionaries(st.integers(0, 1), CAPTIONS))
def test_any_edits_read_back_and_the_rest_of_each_record_stays(name, saved, captions):
    if "json" not in name:  # which can escape any letter
        captions = {number: text.encode(saved[0], "replace").decode(saved[0]) for number, text in captions.items()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text(FILES[name] + "\n", saved[0], newline=saved[1])
        expected = read(path)
        for number, caption in captions.items():
            expected[number].given = caption
            if name != "ee.json":
                expected[number].caption = caption
        write_back(path, path, captions)
        assert read(path) == expected and [row.column for row in read(path)] == [row.column for row in expected]


@quick
@given(st.lists(st.tuples(CAPTIONS, CAPTIONS, CAPTIONS), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_the_csv_module_sees_only_the_captions_change(rows, mark):
    header = ["note", "caption", "image", "more"]
    text = io.StringIO()
    csv.writer(text, delimiter=mark).writerows([header, *([note, "x" + old, "a.jpg", note] for note, old, _ in rows)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.csv")
        path.write_bytes(text.getvalue().encode())
        assert givens(path) == ["x" + old for _, old, _ in rows]
        after = edited(path, {number: "y" + new for number, (_, _, new) in enumerate(rows)})
    expected = [header, *([note, "y" + new, "a.jpg", note] for note, _, new in rows)]
    assert list(csv.reader(io.StringIO(after, newline=""), delimiter=mark)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", '\ufeffShop\r\n\r\nno;caption;image;price\r\n007;OLD;a.jpg;1.10\r\n"8";"b";b.jpg;\r\n;;;'),
        ("x.csv", '"image","caption"\n"a.jpg","OLD"\n'),
        ("x.csv", "image_name| comment_number| comment\n1.jpg| 0| OLD \n"),
        ("x.txt", "1.jpg#0\tOLD\n1.jpg#1\tOLD too"),
        ("x.jsonl", '{"z":1.10,"text":"OLD","file_name":"a.jpg"}\r\n\r\n{"text":"\\u00e9","file_name":"b.jpg"}'),
        ("x.json", '[ {"n": 1e3,\t"image_id": 42.0, "x": NaN,\n "caption" : "OLD"} ]\n\n'),
        ("x.json", '[{"image_id": 1, "GT-Cap": "b", "Ref-Cap": "OLD", "Ref-Cap_tokens": ["old"]}]'),
        ("x.json", '[{"image_id": 1, "caption": "OLD", "caption_tokens": [101, 1037], "tokens": ["a"]}]'),
        ("x.json", '[{"image_id": 1, "caption": "OLD", "caption_tokens": ["[CLS]", "ol", "##d"]}]'),
        ("x.json", '[{"image_id": 1, "raw": "OLD", "tokens": ["[CLS]"]}]'),
        ("x.json", '[{"image_id": 1, "GT-Cap": "b", "Ref-Cap": "OLD", "Ref-Cap_tokens": [101]}]'),
        ("x.jsonl", '{"images": ["a.jpg"], "text": "<__dj__image>\\nOLD <|__dj__eoc|>"}'),
        ("x.csv", "image,caption\na.jpg,<image> OLD\n"),
        ("x.json", '{"images": [{"filename": "a.jpg", "sentences": [{"tokens": ["old"], "raw": "OLD"}]}]}'),
    ],
)
def test_only_the_caption_and_its_tokens_change(make, name, content):
    expected = content.replace("OLD", "A dog.", 1).replace('["old"]', '["a", "dog"]')
    assert edited(make(name, content), {0: "A dog."}) == expected


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("x.csv", "image,by,caption\na.jpg\n", "image,by,caption\na.jpg,,New\n"),
        ("x.csv", "image\na.jpg\nb.jpg\n", "image,caption\na.jpg,New\nb.jpg,\n"),
        ("x.json", '[{"image_id": 1}]', '[{"image_id": 1, "caption": "New"}]'),
        (
            "x.json",
            '[{"file": "a"}, {"file": "b", "text": ""}]',
            '[{"file": "a", "text": "New"}, {"file": "b", "text": ""}]',
        ),
        ("x.json", '[{"image_id": 1, "caption": null}]', '[{"image_id": 1, "caption": "New"}]'),
        ("x.json", '{"a.jpg": []}', '{"a.jpg": ["New"]}'),
        ("x.json", '{"a.jpg": {}}', '{"a.jpg": {"caption": "New"}}'),
    ],
)
def test_a_row_without_a_caption_gets_one(make, name, before, after):
    assert edited(make(name, before), {0: "New"}) == after


def test_a_label_studio_task_without_an_annotation_gets_its_caption_in_its_data(make):
    path = make("x.json", [task("a.jpg"), task("b.jpg", "one", "two")])
    first, second = json.loads(edited(path, {0: "A dog.", 2: "A cat."}))
    assert first["data"]["caption"] == "A dog." and second == task("b.jpg", "one", "A cat.")


def test_the_flags_say_which_column_changes(make):
    path = make("x.csv", "Bild,caption,Titel\na.jpg,x,y\n")
    assert edited(path, {0: "z"}, image_column="Bild", caption_column="3") == "Bild,caption,Titel\na.jpg,x,z\n"
    path = make("y.csv", "image,by\na.jpg,me\n")
    assert edited(path, {0: "z"}, caption_column="none") == "image,by,caption\na.jpg,me,z\n"
    with pytest.raises(InputError, match="has captions, under caption"):
        edited(path, {0: "y"}, caption_column="none")


def test_failed_rows_are_counted_and_kept(make):
    path = make("x.csv", 'image,caption\n,lost\nb.jpg,"open\nc.jpg,x\n')
    assert edited(path, {2: "y"}) == 'image,caption\n,lost\nb.jpg,"open\nc.jpg,y\n'
    for captions, message in ({1: "y"}, "line 3"), ({3: "y"}, "no row 4"), ({2: "\ud800"}, "half of a character"):
        with pytest.raises(InputError, match=message):
            write_back(path, path, captions)


def test_an_edit_that_would_not_read_back_is_refused(make):
    path = make("x.csv", "image,caption\na.jpg,x\n")
    with pytest.raises(InputError, match="line 2: would not read back"):
        write_back(path, path, {0: "one\nb.jpg,two"})
    assert contents(path.parent) == {"x.csv": b"image,caption\na.jpg,x\n"}


def test_a_formula_stays_text(make):
    assert edited(make("x.csv", "image,caption\na.jpg,x"), {0: "=1+1"}) == "image,caption\na.jpg,'=1+1"


@pytest.mark.parametrize(("bom", "encoding"), [(b"", "cp1252"), (codecs.BOM_UTF16_BE, "utf-16-be")])
def test_the_encoding_stays(tmp_path, bom, encoding):
    path = tmp_path / "x.csv"
    path.write_bytes(bom + "image,caption\né.jpg,x\n".encode(encoding))
    write_back(path, path, {0: "5 €"})
    assert path.read_bytes() == bom + "image,caption\né.jpg,5 €\n".encode(encoding)


def test_a_letter_that_the_encoding_lacks_is_written_only_if_no_other_row_changes(tmp_path, capsys):
    path = tmp_path / "x.csv"
    path.write_bytes(b"image,caption\na.jpg,caf\xe9\nb.jpg,x\n")
    with pytest.raises(InputError, match="nothing was written. Save it as UTF-8"):
        write_back(path, path, {1: "犬"})
    assert list(contents(tmp_path)) == ["x.csv"]
    assert edited(path, {0: "犬"}) == "image,caption\na.jpg,犬\nb.jpg,x\n"
    assert "UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize(("caption", "stored"), [("A toy.", b"A toy."), ("A dog’s toy.", b"A dog\x92s toy.")])
def test_a_row_in_another_encoding_than_its_neighbours_keeps_its_bytes(tmp_path, capsys, caption, stored):
    path = tmp_path / "x.csv"
    path.write_bytes(b"a.jpg,A caf\xc3\xa9.\nb.jpg,A cat\x92s toy.")
    write_back(path, path, {1: caption})
    assert path.read_bytes() == b"a.jpg,A caf\xc3\xa9.\nb.jpg," + stored
    assert givens(path)[1] == caption and capsys.readouterr().err == ""


def test_bytes_that_decoding_would_tidy_are_never_rewritten(tmp_path):
    path = tmp_path / "x.csv"
    path.write_bytes(b"a.jpg,\xed\xa0\xbd\xed\xb8\x80\nb.jpg,x")  # an emoji as Java writes it
    with pytest.raises(InputError, match="nothing was written"):
        write_back(path, path, {1: "y"})


def test_a_marker_is_never_doubled_and_a_new_caption_goes_between_the_markers(make):
    path = make("x.jsonl", '{"images": ["a.jpg"], "text": "<__dj__image> <|__dj__eoc|>"}')
    for caption in "A cat.", "<__dj__image> A dog.":
        text = json.loads(edited(path, {0: caption}))["text"]
    assert text == "<__dj__image> A dog.<|__dj__eoc|>"


# Folders


def test_sidecars_are_edited_in_place_and_a_photo_without_one_gets_one(make, tmp_path):
    for name in "a.jpg b.jpg c.jpg d.jpg".split():
        make(name)
    make("a.caption", "one\r\ntwo\r\n"), make("b.caption", "kept")
    before = contents(tmp_path)
    written = write_back(tmp_path, tmp_path, {1: "A dog.", 2: "kept", 3: "two\nlines"})
    assert [path.name for path in written] == ["a.caption", "c.caption"]
    new = {"a.caption": b"one\r\nA dog.\r\n", "a.caption.bak": before["a.caption"], "c.caption": b"two lines\n"}
    assert contents(tmp_path) == before | new


@pytest.mark.parametrize(
    ("before", "captions", "after"),
    [
        ("# Cat\r\n\r\nA dog.  \r\n", {0: "# Cat\n\nA cat."}, "# Cat\r\n\r\nA cat.  \r\n"),
        ("A dog.\n", {0: "A cat.\n\nIt sleeps."}, "A cat.\n\nIt sleeps.\n"),
        ("one\ntwo\n", {0: "A cat.\n\nIt sleeps."}, "A cat.  It sleeps.\ntwo\n"),
        ("one\n  two \n three\n", {1: ""}, "one\n three\n"),
        ("<image>\nA dog.\n", {0: "A cat."}, "<image>\nA cat.\n"),
    ],
)
def test_a_sidecar_keeps_its_layout_and_its_other_captions(make, tmp_path, before, captions, after):
    make("a.jpg"), make("a.txt", before)
    write_back(tmp_path, tmp_path, captions)
    assert (tmp_path / "a.txt").read_bytes().decode() == after


def test_a_line_that_would_join_a_sidecars_captions_is_refused(make, tmp_path):
    make("a.jpg"), make("a.txt", "one\ntwo\n")
    with pytest.raises(InputError, match="would not read back"):
        write_back(tmp_path, tmp_path, {1: "---"})


@pytest.mark.parametrize(
    "files",
    [
        {"train/7.txt": "A cat.", "val/7.txt": "A kid."},
        {"train/metadata.jsonl": '{"file_name": "7.jpg", "text": "A cat."}', "val/metadata.csv": "file_name\n7.jpg"},
    ],
)
def test_a_folder_written_elsewhere_is_a_whole_data_set(make, tmp_path, files):
    for name, content in (files | {"train/7.jpg": "cat", "val/7.jpg": "kid", "val/7-masklabel.png": ""}).items():
        make(f"set/{name}", content)
    source, target = tmp_path / "set", tmp_path / "new"
    before = contents(source)
    write_back(source, target, {})
    assert contents(target) == before
    write_back(source, target, {1: "A dog."})
    assert givens(target) == ["A cat.", "A dog."] and contents(source) == before


def test_a_photos_json_goes_with_it_and_its_repeat_of_the_caption_follows(make, tmp_path):
    notes = dict(a='{"url": "x", "caption": "one", "n": 1.50}', b='{"caption": "other"}', c='{"caption": "cut', d="{}")
    for name, text in notes.items():
        make(f"set/{name}.jpg"), make(f"set/{name}.json", text)
    for name in "abd":
        make(f"set/{name}.txt", "one")
    source, target = tmp_path / "set", tmp_path / "new"
    before = contents(source)
    write_back(source, target, {})
    assert contents(target) == before
    write_back(source, target, {0: "two", 1: "two"}, dropped={3}, without={source / "d.jpg"})
    assert not list(target.glob("d.*")) and read(target, lenient=True)[2].problem
    write_back(source, source, {0: "two", 1: "two"})
    for folder in source, target:
        assert [(folder / f"{name}.json").read_text() for name in "ab"] == [
            notes["a"].replace("one", "two"),
            notes["b"],
        ]


def test_two_photos_that_would_share_a_sidecar_are_refused(make, tmp_path):
    make("a.jpg"), make("a.png")
    with pytest.raises(InputError, match="a.txt: would hold the captions of both"):
        check(tmp_path, tmp_path)


# Nothing is lost


def test_an_earlier_backup_is_never_overwritten(make, tmp_path):
    path = make("x.csv", "a.jpg,one")
    path.chmod(0o640)
    for caption in "two", "three", "three":
        write_back(path, path, {0: caption})
    assert contents(tmp_path) == {"x.csv": b"a.jpg,three", "x.csv.bak": b"a.jpg,one", "x.csv.bak2": b"a.jpg,two"}
    assert path.stat().st_mode & 0o777 == 0o640


def test_in_place_a_file_keeps_its_acl_and_its_backup_is_not_opened_to_the_group(make, tmp_path):
    path, name, nobody = make("x.csv", "a.jpg,one"), "system.posix_acl_access", 2**32 - 1
    entries = (1, 6, nobody), (2, 6, 1234), (4, 0, nobody), (16, 6, nobody), (32, 0, nobody)  # user:1234:rw, group::---
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, name, acl)
    except (OSError, AttributeError):
        pytest.skip("this file system has no ACLs")
    assert edited(path, {0: "two"}) == "a.jpg,two" and os.getxattr(path, name) == acl
    assert (tmp_path / "x.csv.bak").stat().st_mode & 0o777 == 0o600


def test_a_private_data_set_stays_private_under_a_new_name(make, tmp_path):
    for name in "x.csv", "set/a.jpg", "set/a.txt":
        make(name, "a.jpg,one").chmod(0o600)
    (tmp_path / "set").chmod(0o700)
    write_back(tmp_path / "x.csv", tmp_path / "y.csv", {0: "two"})
    write_back(tmp_path / "set", tmp_path / "new", {0: "two"})
    modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("y.csv", "new/a.jpg", "new/a.txt", "new")]
    assert modes == [0o600, 0o600, 0o600, 0o700]


@pytest.mark.parametrize("target", ["set", "new"])
@pytest.mark.parametrize("failing", range(1, 5))
def test_a_write_that_failed_halfway_is_finished_by_the_next(tmp_path, monkeypatch, target, failing):
    def after(folder, failing):
        for name in "a.jpg", "a.txt", "b.jpg", "b.txt":
            writer(folder)(f"set/{name}", name)
        calls = []

        def fsync(file):
            calls.append(file)
            if len(calls) == failing:
                raise OSError("No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        if failing:
            with pytest.raises(InputError, match="No space"):
                write_back(folder / "set", folder / target, {0: "one", 1: "two"})
        write_back(folder / "set", folder / target, {0: "one", 1: "two"})
        return contents(folder)

    assert after(tmp_path / "broken", failing) == after(tmp_path / "unbroken", None)


def test_another_file_in_the_way_is_kept(make, tmp_path, capsys):
    write_back(make("x.csv", "a.jpg,one"), make("y.csv", "my taxes"), {0: "two"})
    assert contents(tmp_path) == {"x.csv": b"a.jpg,one", "y.csv": b"a.jpg,two", "y.csv.bak": b"my taxes"}
    assert "y.csv.bak" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a.jpg metadata.csv", "b.jpg metadata.csv"),
        ("a.jpg metadata.csv", "more/b.jpg more/b.txt"),
        ("a.jpg a.txt", "a.png a.txt"),
    ],
)
def test_another_data_sets_photos_do_not_lose_their_captions(make, tmp_path, ours, theirs):
    for folder, names in ("val", ours), ("out", theirs):
        for name in names.split():
            make(f"{folder}/{name}", f"file_name,text\n{names.split()[0]},{folder}")
    with pytest.raises(InputError, match="would lose its caption"):
        check(tmp_path / "val", tmp_path / "out")


def test_the_old_copy_of_a_photo_that_was_renamed_is_named(make, tmp_path, capsys):
    make("set/new.jpg"), make("out/old.jpg"), make("out/old.txt", "one")
    write_back(tmp_path / "set", tmp_path / "out", {0: "one"})
    assert "which stay: old.jpg" in capsys.readouterr().err


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_folder_of_links_to_the_input_is_not_taken_for_a_copy(make, tmp_path, link):
    source, target = tmp_path / "set", tmp_path / "out"
    target.mkdir()
    link(make("set/a.jpg"), target / "a.jpg")
    check(source, target)
    with pytest.raises(InputError, match="a.jpg under another name"):  # it would stay, though its row is dropped
        check(source, target, drops=True)
    link(make("set/a.txt"), target / "a.txt")
    with pytest.raises(InputError, match="a.txt under another name"):
        check(source, target)


def test_in_place_a_link_stays_a_link(make, tmp_path):
    real, link = make("x.csv", "a.jpg,one"), tmp_path / "link.csv"
    link.symlink_to(real)
    write_back(link, link, {0: "two"})
    assert link.is_symlink() and real.read_text() == "a.jpg,two"


@pytest.mark.parametrize("failing", [1, 2])
def test_a_full_disk_loses_nothing(make, tmp_path, monkeypatch, failing):
    path, calls = make("x.csv", "a.jpg,one"), []

    def fsync(file):
        calls.append(file)
        if len(calls) == failing:
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match="No space"):
        write_back(path, path, {0: "two"})
    assert list(contents(tmp_path).values()) == [b"a.jpg,one"] * failing


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("x.csv", "nowhere/x.csv", "no such folder"),
        ("x.csv", "set", "is not a file"),
        ("x.csv", "x.json", "keeps the layout"),
        ("x.csv", "set/a.jpg", "keeps the layout"),
        ("set", "x.csv", "is a file"),
        ("set", "new.csv", "as a folder"),
        ("set", "set/fixed", "inside the other"),
        ("set", ".", "inside the other"),
        ("set", "other", "another photo"),
    ],
)
def test_a_target_that_cannot_be_right_is_refused_before_any_work(make, tmp_path, source, target, message):
    make("x.csv", "a.jpg,one"), make("set/a.jpg", "dog"), make("other/a.jpg", "a cat")
    with pytest.raises(InputError, match=message):
        check(tmp_path / source, tmp_path / target)


# Nothing is written on a guess


@pytest.mark.parametrize(
    ("photo", "stray"),
    [("images/a.jpg", "captions/A.txt"), ("a.jpg", "a.en.txt"), ("a.jpg", "a.tags"), ("a.jpg", "text/a.jpg.caption")],
)
def test_a_photo_whose_caption_may_be_in_another_file_fails_and_the_copy_keeps_that_file(make, tmp_path, photo, stray):
    make(f"in/{photo}"), make(f"in/{stray}", "A cat."), make("in/z.jpg")
    failed, blank = read(tmp_path / "in", lenient=True)
    assert f"its caption may be in {tmp_path / 'in' / stray}" in failed.problem and not blank.problem
    assert not any(row.problem for row in read(tmp_path / "in", caption_column="none"))
    write_back(tmp_path / "in", tmp_path / "out", {1: "A dog."})
    assert contents(tmp_path / "out") == contents(tmp_path / "in") | {"z.txt": b"A dog.\n"}


def test_a_table_of_captions_is_not_passed_over_but_numbers_and_facts_are(make, tmp_path):
    make("a.jpg"), make("labels/a.txt", "0 0.5 1e-3 0.2 0.2")
    make("a.json", '{"camera": "Canon"}'), make("ab.txt", "Hi")
    assert read(tmp_path)[0].problem is None
    make("captions.csv", "image,caption\na.jpg,A cat.")
    with pytest.raises(InputError, match="may be in .*captions.csv"):
        read(tmp_path, lenient=True)


@pytest.mark.parametrize("split", ["", "train/"])
def test_a_copy_has_each_photo_that_a_row_found(make, tmp_path, split):
    names = ["3f2a9c", "d.ppm", "real/a.jpg", "linked/a.jpg", ".hidden/b.jpg"]
    make(f"in/{split}metadata.csv", "file_name,text\n" + "".join(f"{name},A cat.\n" for name in names))
    (tmp_path / f"in/{split}linked").symlink_to("real")
    for name in names[:3] + names[4:]:
        make(f"in/{split}{name}", name)
    write_back(tmp_path / "in", tmp_path / "out", {0: "A dog."})
    for name in names:
        assert (tmp_path / f"out/{split}{name}").read_text() == name.replace("linked", "real")
    make(f"out/{split}3f2a9c", "another")
    with pytest.raises(InputError, match="3f2a9c: is another photo"):
        write_back(tmp_path / "in", tmp_path / "out", {})


@pytest.mark.parametrize(("linked", "written"), [("a.txt", ""), ("a.json", ""), ("x.csv", "x.csv"), ("more", "")])
def test_in_place_nothing_outside_is_changed_through_a_link(make, tmp_path, linked, written):
    for folder in "orig", "work":
        for name in "a.jpg", "a.txt", "a.json", "x.csv", "more/b.jpg":
            if folder == "orig" or not name.startswith(linked):
                make(f"{folder}/{name}", "a.jpg,one")
    (tmp_path / "work" / linked).symlink_to(tmp_path / "orig" / linked)
    before, work = contents(tmp_path), tmp_path / "work" / written
    with pytest.raises(InputError, match=f"is a link to .*orig.{linked}"):
        write_back(work, work, {0: "two"})
    assert contents(tmp_path) == before
    write_back(work, tmp_path / f"new{written}", {0: "two"})
    assert givens(tmp_path / f"new{written}")[0] == "two"
