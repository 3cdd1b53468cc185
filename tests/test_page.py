"""The review page, driven in Chromium as a user would. But for one test, the results are made up."""

import base64
import io
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from made_up import alone, deleted, folder_of, judged, picture, replaced, sidecars, write_page
from PIL import ExifTags, Image

from decap import dataset
from decap.cli import InputError
from decap.english import text
from decap.result import CHANGED, MISMATCH, UNJUDGED, Result
from decap.review import identity, page
from decap.review.page import Entry
from noise import DELETE, INSERT, REPLACE, Edit

ROOT = Path(__file__).resolve().parent.parent
FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
RELEASE = "c08631a"  # 0.2


@pytest.fixture
def entries(tmp_path):
    """A row of each kind. By suspicion, they are rows 3, 2, 4, 1, 5, 6 and 7."""
    cat = judged("A cat runs, fast.", 0.9, [Edit(REPLACE, 2, "dog")], {2: "dog otter"})
    other = Result(text.words("A bus in town."), [], "A bus in town.", 0.99, MISMATCH, proposal="A bird in a tree.")
    car = judged("A red car.", 0.85, [Edit(REPLACE, 2, "blue")], {2: "blue green"})
    written = Result(["x", "y"], [[Edit(REPLACE, 1, "a"), Edit(REPLACE, 2, "beach")]], "a beach", status=CHANGED)
    tags = Result(["1girl", "solo"], [], "1girl, solo", 1.0, UNJUDGED)
    rows = [
        ("Two men talk.", judged("Two men talk.", doubts={2: "women"})),
        ("A cat runs, fast.", cat),
        ("A bus in town.", other),
        ("A red car.", car),
        ("", written),
        ("1girl, solo", tags),
    ]
    made = []
    for row, (original, result) in enumerate(rows, 1):
        made.append(Entry(row, f"{row}.jpg", original, picture(tmp_path / f"{row}.jpg"), result))
    return [*made, Entry(7, "gone.jpg", "A lost photo.", None, None, "gone.jpg: no such photo")]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the page's tests need `pip install playwright`")
    found = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    if not any(found):
        pytest.skip("the page's tests need Chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, found)), args=FLAGS.split())


@pytest.fixture(scope="module")
def only_tab(browser):
    """One for all tests, as opening a tab takes longer than most of them."""
    context = browser.new_context()
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith(("http", "ws")) and faults.append(request.url))
    tab = context.new_page()
    tab.set_default_timeout(20_000)
    tab.on("dialog", lambda dialog: dialog.accept())
    return tab, faults


@pytest.fixture
def tab(only_tab, tmp_path, monkeypatch):
    """A tab with empty storage. A script error, or a request to a network, fails the test."""
    tab, faults = only_tab
    monkeypatch.chdir(tmp_path)
    tab.set_viewport_size({"width": 1200, "height": 900})
    yield tab
    for other in tab.context.pages[1:]:
        other.close()
    tab.evaluate("location.protocol === 'file:' && localStorage.clear()")
    found, faults[:] = faults[:], []
    assert not found


@pytest.fixture
def show(tab, tmp_path):
    def run(entries, command="decap sample --reviewed decisions.json"):
        page.write(tmp_path / "review.html", entries, command)
        tab.goto((tmp_path / "review.html").as_uri())

    return run


def press(tab, keys):
    for key in keys.split():
        tab.keyboard.press(key)


def card(tab, row):
    return tab.locator(f'article[data-row="{row}"]')


def click(tab, row, label):
    card(tab, row).get_by_role("button", name=label, exact=True).click()


def listed(tab):
    return tab.locator("article").evaluate_all("cards => cards.map(card => Number(card.dataset.row))")


def export(tab, path=None):
    with tab.expect_download() as download:
        tab.click("#export")
    press(tab, "Escape")
    download.value.save_as(path or download.value.suggested_filename)
    return json.loads(download.value.path().read_bytes())


def captions(tab):
    """What an export would hold, without making one."""
    return dict(tab.evaluate("inOrder.filter((row) => row.decision).map((row) => [row.row, entryOf(row).caption])"))


def states(tab):
    return tab.evaluate("inOrder.map(stateOf).join(' ')")


def write_back(tab, command):
    """Export, and run the command that the page gives."""
    export(tab)
    _, errors, status = command("sample.py", *shlex.split(tab.text_content("#intro .command code"))[2:])
    assert status == 0
    return errors


def bring_in(tab, path, answer):
    with tab.expect_file_chooser() as chooser:
        tab.click("#import")
    chooser.value.set_files(path)
    tab.locator("#message", has_text=answer).wait_for()
    tab.evaluate("say('')")


def photo_width(tab, row):
    return card(tab, row).locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_the_whole_job_gives_the_sheet_back_with_only_the_decided_captions_changed(tab, show, entries, command):
    lines = ["id;image;caption;licence", *(f"00{e.row};{e.image};{e.original};CC BY" for e in entries)]
    sheet = "\ufeff" + "\r\n".join(lines) + "\r\n"
    Path("in.csv").write_bytes(sheet.encode())
    for entry in entries:
        entry.column = "caption"
    show(entries)

    press(tab, "a 2")  # the proposal for row 3, and an alternative for row 2
    click(tab, 4, "Reject")
    click(tab, 5, "Accept")
    click(tab, 1, "Type")
    tab.keyboard.type(" Café!")
    press(tab, "Enter")
    tab.reload()
    assert tab.inner_text("#count") == "2 left of 7"
    export(tab)

    assert command("sample.py", *"--input in.csv --reviewed decisions.json --write-back out.csv".split())[2] == 0
    sheet = sheet.replace("A bus in town.", "A bird in a tree.").replace("A cat runs", "An otter runs")
    sheet = sheet.replace("5.jpg;;", "5.jpg;a beach;").replace("talk.", "talk. Café!")
    assert Path("out.csv").read_bytes() == sheet.encode()


def test_the_most_suspect_come_first_and_each_row_says_what_it_is(tab, show, entries):
    show(entries)
    assert listed(tab) == [3, 2, 4, 1, 5, 6, 7]
    statuses = "mismatch changed changed kept written unjudged failed"
    assert tab.locator(".badge").all_inner_texts() == statuses.split()
    assert card(tab, 2).locator("mark").all_inner_texts() == ["cat"]
    assert card(tab, 2).locator("ins").all_inner_texts() == ["dog"]
    assert "no such photo" in card(tab, 7).inner_text() and "suspect" not in card(tab, 6).inner_text()
    assert photo_width(tab, 2) == 64
    assert "decap sample --reviewed decisions.json" in tab.inner_text("#intro")
    show(entries, command="")
    assert "run:" not in tab.inner_text("#intro")


def test_without_suspicions_the_most_edited_come_first(tab, show):
    steps = [[Edit(DELETE, 3)], [Edit(INSERT, 0, "oh"), Edit(REPLACE, 2, "dog")]]
    still = Result(["a", "cat"], [[], []], "a cat")
    edited = Result(["a", "cat", "cat"], steps, "oh a dog", status=CHANGED)
    show([Entry(1, "a.jpg", "a cat", None, still), Entry(2, "b.jpg", "a cat cat", None, edited)])
    assert listed(tab) == [2, 1] and tab.locator(".pass").count() == 0
    press(tab, "t")
    tab.locator(".pass").first.wait_for()
    passes = [line.split() for line in tab.locator(".pass").all_inner_texts()]
    assert passes[0] == "Step 1 a KEEP cat KEEP cat DELETE".split()
    assert passes[1] == "Step 2 [START] INSERT oh a KEEP cat REPLACE dog".split()


def test_the_export_lists_decided_rows_only_and_says_what_it_leaves_out(tab, show, entries):
    show(entries)
    press(tab, "r a")
    shared = {"column": "", "nth": 1, "earlier": []}
    photos = [identity.content_of(entry.photo) for entry in entries]
    assert export(tab) == [
        dict(
            row=2, image="2.jpg", original="A cat runs, fast.", caption="A dog runs, fast.", photo=photos[1], **shared
        ),
        dict(row=3, image="3.jpg", original="A bus in town.", caption="A bus in town.", photo=photos[2], **shared),
    ]
    assert re.search("changes 1 caption of 7.*leaves out 2 suggestions", tab.text_content("#summary"))


A_CAT = [Edit(REPLACE, 1, "a"), Edit(REPLACE, 2, "cat")]
TAN_DOG = [Edit(REPLACE, 2, "tan"), Edit(REPLACE, 3, "dog")]


@pytest.mark.parametrize(
    "caption, how, keys, expected",
    [
        ("An  Elephant (wet) runs!", dict(doubts={3: "dry"}), "1", "An  Elephant (dry) runs!"),
        ("An elephant runs.", dict(doubts={2: "man ox"}), "1", "A man runs."),
        ("Cats run.", dict(doubts={1: "dogs"}), "1", "Dogs run."),
        ("An owl sits.", dict(edits=A_CAT, doubts={2: "cat ape"}), "2", "An ape sits."),
        ("A red cat, a hat.", dict(doubts={5: "apple", 2: "old"}), "1 ArrowLeft 1", "An old cat, an apple."),
        ("A red cat.", dict(edits=TAN_DOG, doubts={3: "dog fox"}), "2", "A tan fox."),
        ("A red cat.", dict(edits=TAN_DOG, doubts={3: "dog"}), "r 1", "A red dog."),
        ("A cat sits.", dict(edits=[Edit(INSERT, 1, "big")], doubts={2: "owl"}), "1", "A big owl sits."),
        ("A red cat.", dict(edits=[Edit(DELETE, 2)], doubts={2: "orange"}), "1", "An orange cat."),
        ("😀 A cat’s toy.", dict(doubts={3: "ball"}), "1 a", "😀 A cat’s ball."),
        ("A cat sits. " * 100, dict(doubts={299: "owl", 2: "dog"}), "1", "A cat sits. " * 99 + "An owl sits. "),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_picked_word_keeps_the_rest_of_the_caption_and_mends_the_article(tab, show, caption, how, keys, expected):
    show(alone(caption, **how))
    press(tab, keys)
    assert captions(tab) == {1: expected}


def test_picks_add_up_across_a_reload_an_export_and_an_import(tab, show):
    show(alone("A red cat in a hat.", doubts={3: "dog", 2: "tan", 6: "cap"}))
    click(tab, 1, "dog")
    tab.reload()
    tab.locator("mark", has_text="red").click()
    click(tab, 1, "tan")
    export(tab)
    tab.evaluate("localStorage.clear()")
    tab.reload()
    bring_in(tab, "decisions.json", "Imported 1")
    tab.locator("mark", has_text="hat").click()
    click(tab, 1, "cap")
    assert captions(tab) == {1: "A tan dog in a cap."}


PARAGRAPHS = "A red owl sits on a fence, wearing a small hat, at dusk.\r\n\r\nTwo old men wave. It rains."
THREE_EDITS = [*replaced(1, "an"), *deleted(2, 2), *deleted(8, 11), *replaced(15, "young women")]


def test_a_phrase_is_one_edit_that_can_be_taken_alone(tab, show):
    show(alone(PARAGRAPHS, edits=THREE_EDITS, doubts={9: "", 10: "", 16: "women girls"}))
    gone = [phrase.strip(", ") for phrase in tab.locator(".original del").all_inner_texts()]
    assert gone == ["A red", "wearing a small hat", "old men"]
    assert tab.locator(".offer ins").all_inner_texts() == ["An", "young women"] and tab.locator(".cut").count() == 1
    ticks = tab.locator(".edits button")
    ticks.nth(1).click()
    assert captions(tab) == {1: PARAGRAPHS.replace(" wearing a small hat,", "")}
    press(tab, "w ArrowLeft w")
    assert captions(tab) == {1: PARAGRAPHS.replace("A red", "An")}
    ticks.nth(2).click()
    press(tab, "2")
    assert captions(tab) == {1: PARAGRAPHS.replace("A red", "An").replace("old men", "young girls")}
    assert [tick.get_attribute("aria-pressed") for tick in ticks.all()] == ["true", "false", "true"]
    press(tab, "r 2")  # the rejected edits stay rejected
    assert captions(tab) == {1: PARAGRAPHS.replace("men", "girls")}
    press(tab, "e Shift+Enter O K Enter")
    assert captions(tab) == {1: PARAGRAPHS.replace("men", "girls") + "\r\nOK"}


def test_a_prefix_is_never_marked_and_a_pick_never_touches_it(tab, show):
    caption = "style a, Cats run."
    show([Entry(1, "a.jpg", caption, None, judged(caption, doubts={3: "owls", 1: "kind"}), prefix="style a,")])
    assert tab.locator("mark").all_inner_texts() == ["Cats"]
    press(tab, "1")
    assert captions(tab) == {1: "style a, Owls run."}


def test_a_control_word_does_not_shift_the_marks(tab, show):
    result = judged("A red cat runs.", doubts={3: "dog"})
    result.status = CHANGED
    show([Entry(1, "a.jpg", "A cat runs.", None, result)])
    assert tab.locator("mark").all_inner_texts() == ["cat"]
    press(tab, "1")
    assert captions(tab) == {1: "A red dog runs."}


def test_typing_is_kept_at_every_key_can_be_cancelled_and_never_blanks_a_caption(tab, show, entries):
    show(entries)
    press(tab, "e x Escape")
    assert captions(tab) == {}
    press(tab, "e ControlOrMeta+a Delete Enter")
    assert "Type a caption" in tab.inner_text("#message") and captions(tab) == {}
    press(tab, "Escape e ControlOrMeta+a")
    tab.keyboard.type("a jar")  # each letter is also a key of the page
    tab.reload()
    assert captions(tab) == {3: "a jar"}


def test_undo_takes_back_one_step_at_a_time(tab, show, entries):
    show(entries)
    press(tab, "a r e h i Enter k k c Shift+A")
    assert tab.inner_text("#count") == "No row is left of 7"
    press(tab, "u")
    assert captions(tab) == {3: "A bird in a tree.", 4: "A blue car.hi"}
    press(tab, "u")
    assert captions(tab)[2] == "A cat runs, fast."
    press(tab, "Control+z u a")  # undo goes back to the row, so it can be decided again
    assert captions(tab) == {3: "A bird in a tree.", 2: "A dog runs, fast."}
    press(tab, "u u u")
    tab.reload()
    assert captions(tab) == {}


def test_filters_and_search_choose_the_rows_that_are_decided_together(tab, show, entries):
    show(entries)
    tab.select_option("#status", "changed")
    assert listed(tab) == [2, 4]
    press(tab, "r")
    tab.click("#accept-all")  # which passes over the row just rejected
    assert captions(tab) == {2: "A cat runs, fast.", 4: "A blue car."}
    tab.select_option("#status", "")
    press(tab, "d")
    assert listed(tab) == [3, 1, 5, 6, 7]
    press(tab, "d Shift+R")
    assert listed(tab) == [4] and captions(tab)[4] == "A red car."
    tab.select_option("#decision", "")
    for search, rows in {"BIRD town": [3], "gone.jpg": [7], ".*": []}.items():
        tab.fill("#search", search)
        assert listed(tab) == rows
    press(tab, "Enter a n Shift+A")
    assert tab.is_visible("#none") and len(captions(tab)) == 2


def test_search_goes_by_whole_words_without_accents_and_by_row_number(tab, show):
    texts = {1: "A woman.", 2: "A man by the Rivière.", 3: "Bus 103.", 103: "A cat.", 1030: "A mango."}
    show([Entry(row, "x.jpg", caption, None, judged(caption)) for row, caption in texts.items()])
    for search, rows in {"man": [2], "riviere": [2], "CÂT": [103], "103": [103, 3], "ang": [1030]}.items():
        tab.fill("#search", search)
        assert listed(tab) == rows, search
    assert "parts of words" in tab.inner_text("#shown")


# Only what was meant


def test_typed_work_is_replaced_only_by_typing_or_undo(tab, show, entries):
    show(entries)
    press(tab, "a a")
    export(tab)
    press(tab, "k e ControlOrMeta+a")
    tab.keyboard.type("An otter runs, fast.")  # which is also what a pick gives
    press(tab, "Enter k 1 r c w")
    assert "You typed this" in tab.inner_text("#message") and card(tab, 2).locator(".choices").count() == 0
    tab.select_option("#decision", "edited")
    press(tab, "Shift+A Shift+R")
    bring_in(tab, "decisions.json", "Kept 1 caption that you typed")
    assert captions(tab)[2] == "An otter runs, fast."
    click(tab, 2, "Type")
    click(tab, 2, "Start from the original")
    click(tab, 2, "Save")
    assert states(tab).split()[1] == "rejected"


def test_an_open_box_gets_the_letters_wherever_a_click_has_left_the_focus(tab, show, entries):
    show(entries)
    card(tab, 3).get_by_role("button", name="Type").dblclick()
    tab.keyboard.type(" A")
    for beside in card(tab, 3).locator("img"), card(tab, 2).locator(".about"), tab.locator("h1"):
        beside.click()
        tab.keyboard.type("Ar")
    assert captions(tab) == {3: "A bird in a tree. AArArAr"}
    card(tab, 3).get_by_role("button", name="Cancel").dblclick()
    assert captions(tab) == {}


def test_no_shortcut_acts_in_a_list_and_a_held_key_acts_once(tab, show, entries):
    show(entries)
    tab.focus("#status")
    press(tab, "r Shift+R e x")
    assert captions(tab) == {} and tab.locator("textarea, dialog[open]").count() == 0
    press(tab, "Escape")
    for key in "a", "e", "Enter":
        for _ in range(4):
            tab.keyboard.down(key)
        tab.keyboard.up(key)
    assert captions(tab) == {3: "A bird in a tree.", 2: "A dog runs, fast."}


def test_after_going_back_what_is_shown_is_what_is_decided(tab, show, entries):
    show(entries)
    tab.select_option("#status", "changed")
    tab.goto("about:blank")
    tab.go_back()
    rows = {"changed": [2, 4], "": [1, 2, 3, 4, 5, 6, 7]}[tab.input_value("#status")]
    tab.click("#reject-all")
    assert sorted(listed(tab)) == sorted(captions(tab)) == rows


@pytest.mark.parametrize("width", [1200, 400])
def test_after_the_wheel_a_key_decides_the_row_in_view(tab, show, entries, width):
    tab.set_viewport_size({"width": width, "height": 800})
    show(entries)
    distance = card(tab, 3).locator(".captions").evaluate("box => box.getBoundingClientRect().bottom - 60")
    tab.mouse.move(100, 400)
    tab.mouse.wheel(0, distance)  # the first row's caption is now under the header, but not all of its card
    tab.wait_for_function("far => scrollY >= far - 1", arg=distance)
    press(tab, "a")
    assert list(captions(tab)) == [2]


@pytest.mark.parametrize("width", [1200, 400])
def test_the_photo_stays_in_view_beside_a_long_caption_and_a_click_enlarges_it(tab, show, tmp_path, width):
    tab.set_viewport_size({"width": width, "height": 700})
    caption = "A cat sits in the sun by the door. " * 60
    photo = picture(tmp_path / "a.jpg", (2000, 1500))
    show([Entry(1, "a.jpg", caption, photo, judged(caption, edits=replaced(2, "dog")))])
    tab.locator(".offer").evaluate("caption => caption.scrollIntoView({block: 'center'})")
    box = tab.locator("figure").bounding_box()
    assert box["y"] >= tab.locator("header").bounding_box()["height"] - 1 and 240 < box["height"] <= 700 - box["y"]
    assert photo_width(tab, 1) == 1280
    tab.mouse.dblclick(box["x"] + 50, box["y"] + 50)
    assert tab.locator("#zoom img").bounding_box()["width"] > width - 20


def test_the_page_says_what_is_left_to_decide_and_to_export(tab, show, entries):
    show(entries)
    press(tab, "a r")
    tab.reload()
    assert tab.inner_text("#unexported") == "2 decisions not exported"
    export(tab)
    tab.reload()
    assert tab.inner_text("#unexported") == ""
    press(tab, "Shift+R")
    assert tab.inner_text("#unexported") == "5 decisions not exported"
    assert tab.inner_text("#count") == "No row is left of 7"


def test_a_page_to_look_at_takes_photos_as_bytes_and_no_decisions(tab, entries, tmp_path):
    entries[1].photo = entries[1].photo.read_bytes()
    page.write(tmp_path / "look.html", entries, "", ["9 rows", "<b>2 shards"], read_only=True)
    tab.goto((tmp_path / "look.html").as_uri())
    press(tab, "a r j 1 w e x Shift+A")
    assert tab.locator("#about p").all_inner_texts() == ["9 rows", "<b>2 shards"] and photo_width(tab, 2) == 64
    assert tab.evaluate("localStorage.length") == tab.locator("textarea, dialog[open], .actions").count() == 0
    assert not tab.is_visible("#export") and not tab.is_visible("#accept-all")


# Decisions that last


def test_decisions_outlast_writing_back_new_rows_and_new_names(tab, command):
    folder = folder_of(Path("pets"), dict(a="A cat.", b="A dog.", c="A cat naps.", d=None, e="A cat. Teh end."))
    tab.goto(write_page("--input pets --html review.html"))
    assert tab.title() == "pets – DECap review" and tab.is_visible("#fresh")
    press(tab, "a r 2 j r a")
    write_back(tab, command)
    first = Path("pets.decisions.json").rename("first.json")
    assert sidecars(folder) == dict(a="A dog.", b="A dog.", c="An otter naps.", d="a beach", e="A cat. Teh end.")

    folder = folder_of(folder.rename("animals"), {"0": "A cat."})
    for suffix in ".png", ".txt":
        (folder / f"b{suffix}").rename(folder / f"z{suffix}")
    (folder / "e.txt").write_text("A cat. The end.")
    tab.goto(write_page("--input animals --html other.html"))
    assert states(tab) == "undecided written written written undecided rejected" and not tab.is_visible("#fresh")
    press(tab, "a a")  # which passes over a.png, although it has a suggestion again
    assert states(tab) == "accepted written written written accepted rejected"

    click(tab, 2, "Type")  # a change of mind, after the first was written back
    press(tab, "Backspace ! Enter")
    write_back(tab, command)
    done = {"0": "A dog.", "a": "A dog!", "c": "An otter naps.", "d": "a beach", "e": "A dog. The end.", "z": "A dog."}
    assert sidecars(folder) == done
    assert "0 changed" in write_back(tab, command)
    errors = command("sample.py", "--input", folder, "--reviewed", first, "--write-back", folder)[1]
    assert sidecars(folder) == done and errors.count("is skipped") == 2

    tab.evaluate("localStorage.clear()")  # another browser
    tab.goto(write_page("--input animals --html other.html"))
    bring_in(tab, "animals.decisions.json", "Imported 6")
    assert states(tab) == "written written written written written rejected"


def test_a_page_can_change_what_its_own_export_wrote(tab, command):
    folder = folder_of(Path("pets"), dict(a="A cat."))
    tab.goto(write_page("--input pets --html review.html"))
    for keys, caption in ("a", "A dog."), ("c 2", "An otter."), ("r", "A cat."):
        press(tab, keys)
        write_back(tab, command)
        assert sidecars(folder) == dict(a=caption)


def test_copies_of_a_photo_and_of_a_caption_each_have_their_own_decision(tab, command):
    shutil.copy(picture(Path("a.png")), "copy.png")
    Path("in.csv").write_text("image,caption\na.png,A cat.\na.png,A cat.\ncopy.png,A cat.\na.png,A dog.\n")
    line = "--input in.csv --html review.html --write-back in.csv"
    tab.goto(write_page(line))
    press(tab, "j a 2")
    for _ in range(2):
        write_back(tab, command)
        assert Path("in.csv").read_text().split("\n")[1:5] == [
            *["a.png,A cat.", "a.png,A dog.", "copy.png,An otter.", "a.png,A dog."]
        ]
    tab.goto(write_page(line))
    assert states(tab) == "undecided written written undecided"


def test_a_decision_stays_while_its_photo_is_lost_and_restored(tab):
    Path("in.csv").write_text("image,caption\na.png,A cat.\nb.png,A cat.\nc.png,A cat.\n")
    line = "--input in.csv --html review.html"
    for names, keys in ("ac", "a j e ! Enter"), ("bc", ""), ("abc", ""):
        for name in "abc":
            picture(Path(f"{name}.png")) if name in names else Path(f"{name}.png").unlink(missing_ok=True)
        tab.goto(write_page(line))
        press(tab, keys)
        assert captions(tab) == {1: "A dog.", 2: "A cat.!"}


def test_decisions_do_not_leak_to_other_photos_columns_or_prefixes(tab):
    for name in "first", "second":
        folder_of(Path(name), {"1": None, "2": "A cat."})
    Path("in.csv").write_text("image,alt,long\nfirst/1.png,,\nlost.png,,\n")
    Path("other.csv").write_text("image,alt\nsecond/1.png,\nlost.png,\n")
    visits = {
        "first --prefix ohwx": "undecided undecided",
        "second --prefix ohwx": "undecided undecided",
        "first --prefix sks": "undecided accepted",  # a prefix plays no part in the second caption
        "in.csv --caption-column alt": "undecided undecided",
        "in.csv --caption-column long": "undecided undecided",
        "other.csv --caption-column alt": "undecided undecided",
    }
    for flags, expected in visits.items():
        tab.goto(write_page(f"--input {flags} --html review.html"))
        assert states(tab) == expected, flags
        press(tab, "Shift+A")
    export(tab)
    tab.goto(write_page("--input first --prefix ohwx --html review.html"))
    bring_in(tab, "other-csv-alt.decisions.json", "Nothing imported")
    assert captions(tab) == {1: "ohwx a beach", 2: "A dog."}


def test_the_page_and_the_command_match_decisions_to_rows_alike(tab, show):
    show([])
    odd = [" a\r\n\tb ", "é😀\udcff\xa0", ""]
    assert tab.evaluate("texts => JSON.parse(texts).map(fingerprint)", json.dumps(odd)) == [
        *map(identity.fingerprint, odd)
    ]
    rng = random.Random(0)

    def some(captions):
        fields = ["p", "q", None], "cd", [""], "ab", [1, 2]
        made = [identity.Identity(*map(rng.choice, fields)) for _ in range(6)]
        return dict(enumerate(it._replace(captions=rng.sample("xyz", captions)) for it in made))

    cases = [(some(2), some(1)) for _ in range(300)]
    sent = [[[{"row": n, "identity": it._asdict()} for n, it in side.items()] for side in case] for case in cases]
    script = "cases => JSON.parse(cases).map((case_) => [...match(...case_)].map(([row, it]) => [it.row, row.row]))"
    found = [dict(pairs) for pairs in tab.evaluate(script, json.dumps(sent))]
    assert found == [identity.match(*case) for case in cases] and sum(map(len, found)) > 300


def test_two_tabs_keep_each_others_decisions_even_through_undo(tab, show, entries):
    show(entries)
    click(tab, 2, "Accept")
    other = tab.context.new_page()
    other.goto(tab.url)
    click(other, 2, "otter")
    click(other, 4, "Reject")
    tab.locator("#count", has_text="5 left").wait_for()
    tab.click("#undo")
    assert "another tab" in tab.inner_text("#message")
    tab.reload()
    assert captions(tab) == {2: "An otter runs, fast.", 4: "A red car."}


def test_full_storage_is_told_loses_nothing_and_can_be_freed(tab, show, entries):
    show(entries)
    press(tab, "a")
    tab.evaluate("""() => {
        for (let size = 2 ** 22, i = 0; size >= 1; i++) {
            try { localStorage.setItem(`decap-review-${i}`, "x".repeat(size)) } catch { size /= 2 }
        }
    }""")
    assert not tab.is_visible("#unsaved")
    press(tab, "a")
    assert tab.is_visible("#unsaved") and len(export(tab)) == 2
    tab.click("#forget")
    assert not tab.is_visible("#unsaved")
    tab.reload()
    assert captions(tab) == {3: "A bird in a tree.", 2: "A dog runs, fast."}


OLD_PAGE = """
import sys
from pathlib import Path
sys.path.insert(0, "release")
from decap.files import records
from decap.result import Result
from decap.review import page
assert "release" in page.__file__
rows = records.read(Path("pets"), lenient=True)
entries = []
for number, row in enumerate(rows, 1):
    result = Result([], [], row.given.replace("cat", "fox"), status="changed")
    entries.append(page.Entry(number, row.image_id, row.given, Path("pets", row.image_id), result))
page.write(Path("review.html"), entries, "")
"""


def test_what_was_decided_on_a_page_of_release_0_2_is_there_and_its_export_opens(tab, command):
    archive = subprocess.run(["git", "archive", RELEASE, "*.py", "review"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this needs the git history, for release 0.2's code")
    Path("release").mkdir()
    subprocess.run(["tar", "x", "-C", "release"], input=archive.stdout, check=True)
    layout = "😀 A cat sits.\n\nThe cat is grey.\n\nA cat naps."  # three rows then, and one now
    folder = folder_of(Path("pets"), {"a": layout, "a-masklabel": None, "b": "A cat.", "c": "A cat runs.", "d": "Hi."})
    subprocess.run([sys.executable, "-S", "-c", f"import sys; sys.path += {sys.path[2:]}\n{OLD_PAGE}"], check=True)
    tab.goto(Path("review.html").resolve().as_uri())
    for name, nth, label in ("a", 0, "Accept"), ("a", 2, "Accept"), ("b", 0, "Reject"), ("c", 0, "Accept"):
        cards = tab.locator("article", has=tab.get_by_text(f"{name}.png", exact=True))
        cards.nth(nth).get_by_role("button", name=label).click()
    assert "column" not in export(tab, "old.json")[0]

    decided = {1: layout.replace("A cat", "A fox"), 2: "A cat.", 3: "A fox runs."}
    tab.goto(write_page("--input pets --html review.html"))
    assert captions(tab) == decided
    click(tab, 2, "Clear")
    tab.reload()
    assert list(captions(tab)) == [1, 3]
    bring_in(tab, "old.json", "Imported 3")
    assert captions(tab) == decided
    for _ in range(2):
        assert command("sample.py", *"--input pets --reviewed old.json --write-back pets".split())[2] == 0
        assert sidecars(folder) == dict(a=decided[1], b="A cat.", c="A fox runs.", d="Hi.")
    tab.goto(write_page("--input pets --html review.html"))
    assert states(tab) == "written rejected written undecided"


def test_three_sittings_ask_no_row_twice_and_lose_no_decision(tab, command, ask, shapes):

    pictures = {row.image_id: row.caption for row in dataset.toy("shapes", shapes / "shapes") if row.split == "test"}
    waiting = list(pictures.items())[:10]
    folder = Path("shapes")
    folder.mkdir()

    def add(name, caption):
        source, right = waiting.pop()
        shutil.copy(shapes / "shapes" / source, folder / f"{name}.png")
        if caption:
            (folder / f"{name}.txt").write_text(caption(right))

    def wrong(caption):
        return re.sub("circle|square|triangle", lambda m: "square" if m[0] == "circle" else "circle", caption, count=1)

    for name, caption in zip("bcdefghi", [wrong] * 5 + [str, None, None]):
        add(name, caption)
    asked, meant = [], {}
    for sitting, keys in enumerate(["are", "rae", "aeraaaa"]):
        assert ask("--input", folder, "--html", "review.html", "--cache-dir", "cache", "--caution", 0.3)[2] == 0
        tab.goto(Path("review.html").resolve().as_uri())
        for key in keys:
            if "No row is left" in tab.inner_text("#count"):
                break
            row = tab.locator("article.current")
            name = row.locator(".name").inner_text().removesuffix(".png")
            offer = row.locator(".offered").inner_text()
            asked.append(name)
            meant[name] = {"a": offer, "e": f"{offer}!", "r": sidecars(folder).get(name)}[key]
            press(tab, "e ! Enter" if key == "e" else key)
        assert "skipped" not in write_back(tab, command)
        now = sidecars(folder)
        assert {name: now.get(name) for name in meant} == meant
        if sitting < 2:
            gone = asked[-2]
            del meant[gone]
            for file in folder.glob(f"{gone}.*"):
                file.unlink()
            add(f"a{sitting}", wrong)  # which moves every other row
    assert sorted(asked) == ["a0", "a1", *"bcdefghi"] and len(meant) == 8
    assert "No row is left of 8" in tab.inner_text("#count")
    assert {"written", "rejected", "accepted", "edited"} == set(states(tab).split())


def test_an_export_imports_again_and_says_what_it_skips(tab, show, entries, tmp_path):
    show(entries)
    press(tab, "r 2")
    file = tmp_path / "decisions.json"
    saved = export(tab, file)
    press(tab, "u u")
    bad = {
        "not JSON": "[{",
        "not a list": "{}",
        "entry 2": json.dumps([saved[0], None]),
        "none of its decisions": json.dumps([saved[0] | {"photo": "0" * 16}]),
    }
    for answer, content in bad.items():
        (tmp_path / "bad.json").write_text(content)
        bring_in(tab, tmp_path / "bad.json", answer)
    assert captions(tab) == {}
    (tmp_path / "more.json").write_text(json.dumps([*saved, saved[0] | {"row": 9, "image": "x.jpg", "photo": None}]))
    bring_in(tab, "more.json", re.compile(r"Imported 2.*Skipped.*row 9 \(x.jpg\)"))
    assert export(tab) == saved
    assert "Edited" in card(tab, 2).inner_text() and "Original kept" in card(tab, 3).inner_text()


def test_users_text_stays_text(tab, show, tmp_path):
    odd = "</div></script><!-- <img src=x onerror=\"document.title='run'\"> &amp; $style \\ \x1b[31m\0\r\n\u2028 cat"
    name = "<b>\x1b[2J\udcff.jpg"
    at = len(text.words(odd))
    result = judged(odd, 0.9, [Edit(REPLACE, at, "dog")], {at: "dog <i>"})
    show([Entry(1, name, odd, None, result), Entry(2, name, odd, None, None, odd)], command=odd)
    assert card(tab, 1).locator(".original").text_content() == tab.text_content("#intro .command code") == odd
    press(tab, "t a r")
    assert tab.title() == "DECap review" and tab.locator("img").count() == 0
    found = [(entry["image"], entry["original"], entry["caption"]) for entry in export(tab)]
    assert found == [(name, odd, odd.replace("cat", "dog")), (name, odd, odd)]
    assert "\x1b" not in (tmp_path / "review.html").read_text("utf-8")


def test_a_long_list_draws_only_the_rows_near_the_window(tab, show):
    result = judged("A cat.", 0.9, [Edit(REPLACE, 2, "dog")])
    show([Entry(row, f"{row}.jpg", "A cat.", None, result) for row in range(1, 3001)])
    press(tab, "a " * 25 + "End")
    card(tab, 3000).wait_for()
    assert len(listed(tab)) <= 60
    tab.wait_for_function("() => current.row === 3000 && isInView(current)")
    press(tab, "a")
    assert len(captions(tab)) == 26 and max(captions(tab)) == 3000
    tab.reload()
    assert tab.get_attribute("article.current", "data-row") == "26"
    assert 0 < card(tab, 26).bounding_box()["y"] < 200


def test_a_narrow_window_needs_no_sideways_scrolling(tab, show, entries):
    tab.set_viewport_size({"width": 340, "height": 700})
    entries[1].image = "long" * 60
    show([*entries, Entry(8, "a.jpg", "w" * 200, None, judged("w" * 200, doubts={1: "v" * 80}))], command="c" * 200)
    click(tab, 2, "Accept")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 340
    assert captions(tab) == {2: "A dog runs, fast."}


def test_past_the_limit_photos_are_referred_to_by_path(tab, show, entries, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_HELD", 5)
    entries[1].photo = picture(tmp_path / "50% é" / "a #1?.jpg", (900, 600))
    show(entries)
    assert photo_width(tab, 2) == 900
    assert 'id="photo-0"' not in (tmp_path / "review.html").read_text("utf-8")


def test_a_small_copy_is_enlarged_from_the_file(tab, show, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_PIXELS", 1)
    show([Entry(1, "a.jpg", "A cat.", picture(tmp_path / "a.jpg", (900, 600)), judged("A cat."))])
    assert photo_width(tab, 1) == 512
    press(tab, "z")
    tab.wait_for_function("() => document.querySelector('#zoom img').naturalWidth === 900")


def test_a_photo_is_held_once_small_upright_and_without_its_metadata(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret place"
    photo = picture(tmp_path / "a.jpg", (1600, 1200), exif=exif, comment="secret note")
    assert photo.read_bytes().count(b"secret") == 2
    (tmp_path / "broken.jpg").write_text("no photo")
    entries = [Entry(row, "a.jpg", "A cat.", photo, judged("A cat.")) for row in (1, 2, 3)]
    page.write(tmp_path / "review.html", [*entries, Entry(4, "broken.jpg", "", tmp_path / "broken.jpg", None)], "")

    held, broken = re.findall(r'id="photo-\d+">(.*)</script>', (tmp_path / "review.html").read_text("utf-8"))
    jpeg = base64.b64decode(held)
    assert Image.open(io.BytesIO(jpeg)).size == (960, 1280)
    assert b"secret" not in jpeg and not broken


def test_a_page_that_cannot_be_finished_leaves_the_old_one(tmp_path, entries, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    (tmp_path / "review.html").write_text("old")
    monkeypatch.setattr(page, "_write_photos", full_disk)
    with pytest.raises(InputError, match="No space"):
        page.write(tmp_path / "review.html", entries, "")
    assert (tmp_path / "review.html").read_text() == "old"
