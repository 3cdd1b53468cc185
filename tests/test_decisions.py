"""--reviewed, the command that the page gives for it, and the outcomes that the page is given. No browser is needed."""

import json
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from made_up import deleted, folder_of, judged, picture, replaced, sidecars

from decap.english import text
from decap.files import records
from decap.review import choices, identity, reviewing
from decap.review.page import Source
from noise import INSERT, Edit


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


def exported(source, captions, column=None):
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
    entries = exported(folder, {1: "A dog.", 2: "A beach.", 3: "A dog\nnaps."})
    entries = [dict(list(entry.items())[keys]) for entry in entries]
    assert apply(entries[:1], folder)[1] == apply(entries, folder)[1] == 0
    assert sidecars(folder) == dict(a="A dog.", b="A beach.", c="A dog naps.\nA hat.")
    before = sorted(folder.iterdir())
    errors, status = apply(entries, folder)
    assert status == 0 and "0 changed" in errors and sorted(folder.iterdir()) == before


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


@pytest.mark.parametrize(
    "change", [dict(photo=[]), dict(nth="1"), dict(earlier=[[]]), dict(column=None), dict(image=1)]
)
def test_a_malformed_entry_refuses_the_file(apply, change):
    folder = folder_of(Path("set"), dict(a="A cat.", b="A cat."))
    good, bad = exported(folder, {1: "A dog.", 2: "A dog."})
    assert "entry 2" in apply([good, bad | change], folder)[1] and set(sidecars(folder).values()) == {"A cat."}


@pytest.mark.parametrize("seed", range(12))
def test_decisions_find_their_rows_among_copies_after_moves_and_twice_is_as_once(apply, seed):
    rng = random.Random(seed)
    for name in "abcd":
        picture(Path(f"{name}.png"))
    shutil.copy("a.png", "copy.png")
    rows = [[f"{rng.choice([*'abc', 'copy'])}.png", rng.choice(["A cat.", "A dog.", ""])] for _ in range(10)]

    def sheet():
        return "image,caption\n" + "".join(f"{name},{caption}\n" for name, caption in rows)

    Path("in.csv").write_text(sheet())
    decided = {number: rng.choice(["A cat.", "A dog.", "A fox."]) for number in rng.sample(range(1, 11), 6)}
    entries = exported("in.csv", dict(sorted(decided.items())))
    chosen = [(rows[number - 1], caption) for number, caption in decided.items()]
    rows.insert(rng.randrange(10), ["d.png", "A cat."])
    rows.sort(key=lambda row: row[0], reverse=seed % 2)
    Path("in.csv").write_text(sheet())

    for row, caption in chosen:
        row[1] = caption
    for _ in range(2):
        errors, status = apply(entries, "in.csv")
        assert (status, Path("in.csv").read_text()) == (0, sheet()) and "skipped" not in errors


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


def test_the_export_is_named_after_the_data_set_in_a_way_that_browsers_keep():
    names = ["", "photos", ".my set: é?.csv (alt)"]
    expected = ["decisions.json", "photos.decisions.json", "my-set-é-csv-alt.decisions.json"]
    assert [Source(name).export_name() for name in names] == expected


# Outcomes


def outcome(caption, spots, chosen):
    parts = text.WORD.split(caption)
    for spot, choice in reversed(list(zip(spots, chosen))):
        parts[spot["start"] : spot["end"]] = dict(spot["outcomes"])[choice]
    return "".join(parts)


def test_a_comma_that_is_mended_elsewhere_goes_with_its_edit():
    caption = "A cat, which is grey, naps by a red door."
    result = judged(caption, edits=deleted(3, 4) + replaced(9, "blue"))
    result.caption = "A cat grey naps by a blue door."
    assert outcome(caption, choices.spots(caption, result), "10") == "A cat grey naps by a red door."


def test_a_run_of_doubted_words_has_a_limited_number_of_outcomes():
    caption = "the " * 30
    spots = choices.spots(caption, judged(caption, doubts=dict.fromkeys(range(1, 31), "a an one")))
    assert max(len(spot["outcomes"]) for spot in spots) <= 200 and spots[0]["doubts"][0]["words"]


@pytest.mark.parametrize("seed", range(8))
def test_all_edits_give_the_suggestion_none_the_original_and_any_choice_the_right_articles(seed):
    rng = random.Random(seed)
    nouns = "cat owl red old hour bus".split()
    for _ in range(15):
        x = [word for _ in range(4) for word in (rng.choice(["a", "the", "by"]), *rng.sample(nouns, 2))]
        x = [dict((e.at, e.word) for e in text.article_edits(x, range(13))).get(at, w) for at, w in enumerate(x, 1)]
        gaps = [rng.choice([" ", " ", ", ", ".\n\n"]) if at % 3 == 0 else " " for at in range(1, 13)]
        caption = "".join(word + gap for word, gap in zip(x, gaps)).capitalize()
        edits = []
        for at in rng.sample([2, 3, 5, 6, 8, 9, 11, 12], 3):
            if at % 3 == 2:
                edits += rng.choice([deleted(at, at), replaced(at, rng.choice(nouns))])
            else:
                edits.append(Edit(INSERT, at, "too"))
        result = judged(caption, edits=edits, doubts=dict.fromkeys(rng.sample([2, 3, 5, 6, 8, 9], 3), "elk fox"))
        result.edits.append(text.article_edits(text.words(result.caption), range(16)))
        result.caption = choices.retype(caption, result.edits)

        spots = choices.spots(caption, result)
        for taken, expected in ("0", caption), ("1", result.caption):
            chosen = [",".join(taken * len(spot["edits"]) + "0" * len(spot["doubts"])) for spot in spots]
            assert outcome(caption, spots, chosen) == expected
        for spot in spots:
            for i, doubt in enumerate(spot["doubts"], len(spot["edits"])):
                picked = [parts for choice, parts in spot["outcomes"] if choice.split(",")[i] == "1"]
                assert picked and all("elk" in text.words("".join(parts)) for parts in picked), (caption, doubt)
        for _ in range(10):
            words = text.words(outcome(caption, spots, [rng.choice(spot["outcomes"])[0] for spot in spots]))
            assert text.article_edits(words, range(20)) == [], (caption, words)
