"""--reviewed and the command that the page gives for it. No browser is needed."""

import json
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from made_up import folder_of, picture, sidecars

from decap.files import records
from decap.review import identity, reviewing
from decap.review.identity import Source


@pytest.fixture
def apply(command, tmp_path, monkeypatch):
    """Writes entries back in place, and gives (standard error, exit status or message)."""
    monkeypatch.chdir(tmp_path)

    def run(entries, source, *flags):
        Path("decisions.json").write_text(json.dumps(entries))
        return command("sample.py", "--input", source, "--reviewed", "decisions.json", "--write-back", source, *flags)[
            1:
        ]

    return run


def exported(source, captions, column=None, of_0_3=False):
    """The page's export of {row: caption}."""
    source = Path(source)
    rows = records.read(source, None, column, lenient=True)
    photos = records.find_photos(rows, source if source.is_dir() else Path())
    nths = identity.nths((row.image_id, row.column) for row in rows)
    entries = []
    for number, caption in captions.items():
        row = rows[number - 1]
        entry = dict(row=number, image=row.image_id, original=row.given, caption=caption, earlier=[])
        photo = identity.content_of(photos.get(row.image_id))
        entries.append(entry | dict(photo=photo, column=row.column, nth=nths[number - 1]))
        if not of_0_3:
            others = [(nth, other) for nth, other in zip(nths, rows) if other.image_id == row.image_id]
            beside = [[nth, identity.fingerprint(other.given)] for nth, other in others if other is not row]
            entries[-1] |= dict(data_set=identity.data_set_of(source), beside=beside)
    return entries


def test_another_folders_export_is_refused(apply):
    first, second = (folder_of(Path(name), dict.fromkeys("1234")) for name in ("first", "second"))
    entries = exported(first, {1: "A cat.", 2: "A dog."})
    _, message = apply(entries, second)
    assert "decisions.json" in message and "another photo" in message and sidecars(second) == {}
    assert apply(entries, first)[1] == 0 and sidecars(first) == {"1": "A cat.", "2": "A dog."}


@pytest.mark.parametrize("keys", [slice(None), slice(4)], ids=["today's", "0.2's"])
def test_a_pngs_decision_is_not_for_a_jpg(apply, keys):
    folder = folder_of(Path("set"), {"1": None})
    [entry] = exported(folder, {1: "A cat."})
    (folder / "1.png").unlink()
    picture(folder / "1.jpg")
    assert "Nothing was written" in apply([dict(list(entry.items())[keys])], folder)[1] and sidecars(folder) == {}


def test_one_columns_export_is_not_for_another(apply):
    Path("in.csv").write_text("image,alt,long\na.png,,\n")
    entries = exported("in.csv", {1: "A cat."}, "alt")
    assert "under 'alt', not 'long'" in apply(entries, "in.csv", "--caption-column", "long")[1]
    assert apply(entries, "in.csv", "--caption-column", "alt")[1] == 0
    assert Path("in.csv").read_text() == "image,alt,long\na.png,A cat.,\n"


def test_a_list_of_photos_takes_its_export_again_after_it_has_gained_a_column(apply):
    Path("in.csv").write_text("image\na.png\nb.png\n")
    entries = exported("in.csv", {1: "A cat.", 2: "A dog."})
    assert apply(entries[:1], "in.csv")[1] == apply(entries, "in.csv")[1] == 0
    assert Path("in.csv").read_text() == "image,caption\na.png,A cat.\nb.png,A dog.\n"


@pytest.mark.parametrize("keys", [slice(None), slice(4)], ids=["today's", "0.2's"])
def test_a_write_that_stopped_halfway_is_finished_and_a_third_run_writes_nothing(apply, keys):
    folder = folder_of(Path("set"), dict(a="A cat.", b=None, c="A cat.\nA hat."))
    entries = exported(folder, {1: "A dog.", 2: "A beach.", 3: "A dog.\nIt naps."})
    entries = [dict(list(entry.items())[keys]) for entry in entries]
    assert apply(entries[:1], folder)[1] == apply(entries, folder)[1] == 0
    assert sidecars(folder) == dict(a="A dog.", b="A beach.", c="A dog. It naps.\nA hat.")
    before = sorted(folder.iterdir())
    errors, status = apply(entries, folder)
    assert status == 0 and "0 changed" in errors and sorted(folder.iterdir()) == before


def test_a_caption_that_the_file_cannot_hold_is_named_and_the_others_are_written(apply):
    Path("in.csv").write_text('image,caption\na.png,A cat.\nb.png,A cat.\nc.png,"open\nd.png,A cat.\n')
    errors, _ = apply(exported("in.csv", {1: "A dog.", 2: '["a dog", "a cat"]', 3: "Shut.", 4: "A fox."}), "in.csv")
    assert Path("in.csv").read_text() == 'image,caption\na.png,A dog.\nb.png,A cat.\nc.png,"open\nd.png,A fox.\n'
    assert "row 2 (b.png)" in errors and "line 4" in errors and "2 failed" in errors

    folder = folder_of(Path("set"), dict(a="A cat.", b="one\ntwo\n"))
    errors, _ = apply(exported(folder, {1: "A dog.", 2: "three", 3: "---"}), folder)
    assert sidecars(folder) == dict(a="A dog.", b="three\ntwo") and "row 3 (b.png)" in errors


def test_a_decision_without_a_row_is_named_and_the_others_are_written(apply):
    folder = folder_of(Path("set"), dict.fromkeys("abcd", "A cat."))
    entries = exported(folder, dict.fromkeys([1, 2, 3, 4], "A dog."))
    (folder / "a.png").unlink()
    (folder / "b.txt").write_text("A cow.")
    shutil.copy(picture(Path("new.png")), folder / "c.png")
    errors, status = apply(entries, folder)
    assert status == 0 and sidecars(folder) == dict(a="A cat.", b="A cow.", c="A cat.", d="A dog.")
    causes = "(a.png) is about a photo that", "(b.png) no longer holds", "(c.png) was reviewed with another photo"
    assert all(cause in errors for cause in causes)


def test_without_its_photos_or_with_namesakes_about_a_sheet_goes_by_names(apply):
    photo = picture(Path("photos/a.png"))
    Path("in.csv").write_text("image,caption\na.png,A cat.\n")
    [entry] = exported("in.csv", {1: "A dog."})
    assert entry["photo"]
    other = picture(Path("others/a.png"))
    assert apply([entry], "in.csv")[1] == 0 and "A dog." in Path("in.csv").read_text()
    assert "another photo" in apply([entry], "in.csv", "--images", "others")[1]
    photo.unlink()
    other.unlink()
    assert apply([entry | dict(original="A dog.", caption="A fox.")], "in.csv")[1] == 0
    assert "A fox." in Path("in.csv").read_text()


@pytest.mark.parametrize("given", ["", "A photo."])
def test_without_photos_to_compare_only_this_data_sets_export_is_taken(apply, given):
    sheet = f"image,caption\n1.png,{given}\n"
    for name in "first", "second":
        Path(name).mkdir()
        Path(name, "in.csv").write_text(sheet)
    [entry] = exported("first/in.csv", {1: "A cat."})
    for photo in None, "0" * 16:
        _, message = apply([entry | dict(photo=photo)], "second/in.csv")
        assert "another data set" in message and Path("second/in.csv").read_text() == sheet
    assert apply([entry], "first/in.csv")[1] == 0 and "A cat." in Path("first/in.csv").read_text()
    status = apply([entry], "second/in.csv", "--other-data-set")[1]
    if given:
        assert status == 0 and "A cat." in Path("second/in.csv").read_text()
    else:
        assert "--images" in status and Path("second/in.csv").read_text() == sheet


def test_a_moved_data_set_takes_its_export_only_when_asked_to(apply):
    folder = folder_of(Path("set"), dict(a="A cat.", b=None, c=None))
    entries = exported(folder, dict.fromkeys([1, 2, 3], "A dog."))
    entries[2]["photo"] = None
    moved = folder.rename("moved")
    assert "add --other-data-set" in apply(entries, moved)[1] and sidecars(moved) == dict(a="A cat.")
    errors, status = apply(entries, moved, "--other-data-set")
    assert status == 0 and "(c.png) has no caption" in errors and sidecars(moved) == dict(a="A dog.", b="A dog.")


def test_two_exports_that_0_4_gave_one_name_each_go_to_their_own_data_set(apply, command):
    picture(Path("a.png"))
    exports = {"v1": "in-csv.decisions.json", "v2": "in-csv.decisions (1).json"}
    for time, (name, export) in enumerate(exports.items()):
        Path(name).mkdir()
        Path(name, "in.csv").write_text("image,caption\na.png,A cat.\n")
        Path(export).write_text(json.dumps(exported(f"{name}/in.csv", {1: name})))
        os.utime(export, (time, time))
    for name in exports:
        for export in exports.values():
            flags = "--input", f"{name}/in.csv", "--images", ".", "--write-back", f"{name}/in.csv"
            assert (command("sample.py", *flags, "--reviewed", export)[2] == 0) == (export == exports[name])
        assert Path(name, "in.csv").read_text() == f"image,caption\na.png,{name}\n"


def taking_back(entry, caption):
    """The entry of a row that is rejected, after an export that gave it this caption."""
    earlier = [identity.fingerprint(entry["original"]), identity.fingerprint(caption)]
    return entry | dict(caption=entry["original"], earlier=earlier)


def test_a_caption_is_taken_back_only_while_it_is_of_our_writing(apply, command):
    sheet = Path("in.csv")
    before, fixed = (f"image,caption\na.png,A {word}.\n" for word in ("cat", "dog"))
    sheet.write_text(before)
    [accepted] = exported(sheet, {1: "A dog."})
    rejected = taking_back(accepted, "A dog.")

    def is_taken_back():
        errors, status = apply([rejected], sheet)
        assert status == 0 and "row 1 (a.png)" in errors and sheet.read_text() in (before, fixed)
        return sheet.read_text() == before

    apply([accepted], sheet)
    sheet.write_text(fixed)  # saved again, as after an edit of another row
    assert is_taken_back()
    sheet.write_text(fixed)  # now typed
    assert not is_taken_back()

    for is_moved in False, True:  # a copy of ours
        sheet.write_text(before)
        apply([accepted], sheet, "--write-back", "copy.csv")
        Path("copy.csv").replace(sheet) if is_moved else sheet.write_text(fixed)
        assert is_taken_back() == is_moved


@pytest.mark.parametrize(
    "given, name, is_taken",
    [
        ("A cat.", "in-csv.decisions.json", True),
        ("A cat.", "mine.json", True),
        ("A cat.", "other-csv.decisions.json", False),
        ("", "in-csv.decisions.json", False),
    ],
)
def test_without_photos_an_export_of_0_3_must_fit_by_its_captions_and_its_name(apply, command, given, name, is_taken):
    Path("in.csv").write_text(f"image,caption\n1.png,{given}\n")
    Path(name).write_text(json.dumps(exported("in.csv", {1: "A dog."}, of_0_3=True)))
    status = command("sample.py", "--input", "in.csv", "--reviewed", name, "--write-back", "in.csv")[2]
    assert (status == 0) == is_taken == ("A dog." in Path("in.csv").read_text())


def test_an_export_that_the_browser_has_saved_a_later_one_beside_is_refused(apply):
    folder = folder_of(Path("set"), dict(a="A cat."))
    later = Path("decisions (1).json")
    later.write_text("[]")
    os.utime(later, (2**32, 2**32))
    assert later.name in apply(exported(folder, {1: "A dog."}), folder)[1] and sidecars(folder) == dict(a="A cat.")
    os.utime(later, (0, 0))
    assert "decisions.json is a later" in apply(exported(folder, {1: "A dog."}), folder, "--reviewed", later)[1]
    assert apply(exported(folder, {1: "A dog."}), folder)[1] == 0


def test_a_copy_of_a_photo_does_not_get_the_decision_of_one_that_was_changed_elsewhere(apply):
    folder = folder_of(Path("set"), dict(a="A cat.", b="A cat.", c="A cat."))
    shutil.copy(folder / "a.png", folder / "b.png")
    entries = exported(folder, {1: "A dog.", 3: "A dog."})
    (folder / "a.txt").write_text("A cow.")
    assert apply(entries, folder)[1] == 0 and sidecars(folder) == dict(a="A cow.", b="A cat.", c="A dog.")


@pytest.mark.parametrize("of_0_3", [False, True])
def test_a_rejected_row_does_not_get_its_twins_edit_after_sorting(apply, of_0_3):
    picture(Path("a.png"))
    Path("in.csv").write_text("image,caption\na.png,A dog.\na.png,A dog.\n")
    entries = exported("in.csv", {1: "A fox.", 2: "A dog."}, of_0_3=of_0_3)
    assert apply(entries, "in.csv")[1] == 0 and Path("in.csv").read_text().endswith("A fox.\na.png,A dog.\n")
    Path("in.csv").write_text(sheet := "image,caption\na.png,A dog.\na.png,A fox.\n")
    errors, status = apply(entries, "in.csv")
    assert (status, Path("in.csv").read_text()) == (0, sheet) and "skipped" not in errors


@pytest.mark.parametrize(
    "change",
    [
        dict(data_set=1),
        dict(beside=[[1]]),
        dict(photo=[]),
        dict(nth="1"),
        dict(earlier=[[]]),
        dict(column=None),
        dict(image=1),
    ],
)
def test_a_malformed_entry_refuses_the_file(apply, change):
    folder = folder_of(Path("set"), dict(a="A cat.", b="A cat."))
    good, bad = exported(folder, {1: "A dog.", 2: "A dog."})
    assert "entry 2" in apply([good, bad | change], folder)[1] and set(sidecars(folder).values()) == {"A cat."}


@pytest.mark.parametrize("seed", range(12))
def test_decisions_find_their_rows_among_copies_and_once_written_no_order_changes_them(apply, seed):
    rng = random.Random(seed)
    for name in "abcd":
        picture(Path(f"{name}.png"))
    shutil.copy("a.png", "copy.png")
    rows = [[f"{rng.choice([*'abc', 'copy'])}.png", rng.choice(["A cat.", "A dog.", ""])] for _ in range(10)]

    def sheet():
        return "image,caption\n" + "".join(f"{name},{caption}\n" for name, caption in rows)

    Path("in.csv").write_text(sheet())
    decided = {number: rng.choice(["A cat.", "A fox.", rows[number - 1][1]]) for number in rng.sample(range(1, 11), 6)}
    entries = exported("in.csv", dict(sorted(decided.items())))
    chosen = [(rows[number - 1], caption) for number, caption in decided.items()]
    rows.insert(rng.randrange(10), ["d.png", "A cat."])
    rows.sort(key=lambda row: row[0], reverse=seed % 2)
    Path("in.csv").write_text(sheet())

    for row, caption in chosen:
        row[1] = caption
    for _ in range(4):
        errors, status = apply(entries, "in.csv")
        assert (status, Path("in.csv").read_text()) == (0, sheet()) and "skipped" not in errors
        rng.shuffle(rows)
        Path("in.csv").write_text(sheet())


# The page's command


@pytest.mark.parametrize(
    "word, in_cmd",
    [
        ("a.csv", "a.csv"),
        ("Bob's set (é) & co", '"Bob\'s set (é) & co"'),
        ("C:\\my photos\\a.csv", '"C:\\my photos\\a.csv"'),
        ("D:\\", '"D:\\\\"'),
        ("%PATH% $HOME", '""^%"PATH"^%" $HOME"'),
        ('the "alt" `text`!', '"the ""alt"" `text`!"'),
    ],
)
def test_a_name_is_quoted_for_the_shell_in_use(word, in_cmd):
    assert reviewing._quoted(word, on_windows=True) == in_cmd
    quoted = reviewing._quoted(word, on_windows=False)
    assert subprocess.run(f"printf %s {quoted}", shell=True, capture_output=True).stdout.decode() == word
    assert shlex.split(quoted) == [word]


def test_the_title_and_the_exports_name_tell_data_sets_apart_in_a_way_that_browsers_keep():
    source = Source(".my set: é?.csv (alt)", "/data/v1/.my set: é?.csv", "5d1b07c2e94a")
    assert source.title() == "v1/.my set: é?.csv (alt) #5d1b07"
    assert source.export_name() == "v1-my-set-é-csv-alt.5d1b07.decisions.json"
    assert (Source().title(), Source().export_name()) == ("", "decisions.json")
