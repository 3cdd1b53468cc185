"""The review page, driven in Chromium as a user would. The results are made up, so no model is loaded."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from decap import text
from decap.cli import InputError
from decap.result import CHANGED, KEPT, MISMATCH, UNJUDGED, Doubt, Result
from decap.retyping import retype
from decap.review import page
from decap.review.page import Entry
from noise import DELETE, INSERT, REPLACE, Edit

ROOT = Path(__file__).resolve().parent.parent
FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


def judged(caption, suspicion=0.1, edits=(), doubts=None):
    """A careful edit's result. `doubts` is {at: alternatives}, the most doubted first."""
    start = text.words(caption)
    found = []
    for rank, (at, alternatives) in enumerate((doubts or {}).items(), 1):
        found.append(Doubt(at, start[at - 1], suspicion / rank, alternatives.split()))
    found.sort(key=lambda doubt: doubt.at)
    if not edits:
        return Result(start, [], caption, suspicion, KEPT, found)
    return Result(start, [list(edits)], retype(caption, [edits]), suspicion, CHANGED, found)


def picture(path, size=(64, 48), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "teal").save(path, **options)
    return path


def alone(caption, **how):
    return [Entry(1, "a.jpg", caption, None, judged(caption, **how))]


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


@pytest.fixture
def tab(browser):
    """A tab with empty storage. A script error, or a request to a network, fails the test."""
    context = browser.new_context(viewport={"width": 1200, "height": 900})
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith(("http", "ws")) and faults.append(request.url))
    yield context.new_page()
    context.close()
    assert not faults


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
    assert download.value.suggested_filename == "decisions.json"
    if path:
        download.value.save_as(path)
    return json.loads(download.value.path().read_bytes())


def captions(tab):
    return {decision["row"]: decision["caption"] for decision in export(tab)}


def bring_in(tab, path, answer):
    with tab.expect_file_chooser() as chooser:
        tab.click("#import")
    chooser.value.set_files(path)
    tab.locator("#message", has_text=answer).wait_for()


def photo_width(tab, row):
    return card(tab, row).locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_the_whole_job_gives_the_sheet_back_with_only_the_decided_captions_changed(tab, show, entries, tmp_path):
    lines = ["id;image;caption;licence", *(f"00{e.row};{e.image};{e.original};CC BY" for e in entries)]
    sheet = "\ufeff" + "\r\n".join(lines) + "\r\n"
    (tmp_path / "in.csv").write_bytes(sheet.encode())
    show(entries)

    press(tab, "a 2")  # the proposal for row 3, and an alternative for row 2
    click(tab, 4, "Reject")
    click(tab, 5, "Accept")
    click(tab, 1, "Type")
    tab.keyboard.type(" Café!")
    press(tab, "Enter")
    tab.reload()
    assert tab.inner_text("#count") == "2 left of 7"
    export(tab, tmp_path / "decisions.json")

    flags = "--input in.csv --reviewed decisions.json --write-back out.csv"
    subprocess.run([sys.executable, ROOT / "sample.py", *flags.split()], cwd=tmp_path, check=True)
    sheet = sheet.replace("A bus in town.", "A bird in a tree.").replace("A cat runs", "An otter runs")
    sheet = sheet.replace("5.jpg;;", "5.jpg;a beach;").replace("talk.", "talk. Café!")
    assert (tmp_path / "out.csv").read_bytes() == sheet.encode()


def test_the_most_suspect_come_first_and_each_row_says_what_it_is(tab, show, entries):
    show(entries)
    assert listed(tab) == [3, 2, 4, 1, 5, 6, 7]
    statuses = "mismatch changed changed kept written unjudged failed"
    assert tab.locator(".badge").all_inner_texts() == statuses.split()
    assert card(tab, 2).locator("mark").all_inner_texts() == ["cat"]
    assert card(tab, 2).locator(".fresh").all_inner_texts() == ["dog"]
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
    assert export(tab) == [
        {"row": 2, "image": "2.jpg", "original": "A cat runs, fast.", "caption": "A dog runs, fast."},
        {"row": 3, "image": "3.jpg", "original": "A bus in town.", "caption": "A bus in town."},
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
        ("A red Cat.", dict(edits=TAN_DOG, doubts={3: "dog"}), "2", "A tan Cat."),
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


def test_picks_add_up_across_a_reload_and_a_click_chooses_the_word(tab, show):
    show(alone("A red cat.", doubts={3: "dog", 2: "tan"}))
    click(tab, 1, "dog")
    tab.reload()
    tab.locator("mark", has_text="red").click()
    click(tab, 1, "tan")
    assert captions(tab) == {1: "A tan dog."}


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
    press(tab, "e ControlOrMeta+a")
    tab.keyboard.type("a jar")  # each letter is also a key of the page
    tab.reload()
    assert captions(tab) == {3: "a jar"}


def test_undo_takes_back_one_step_at_a_time(tab, show, entries):
    show(entries)
    press(tab, "a r e h i Enter k c Shift+A")
    assert tab.inner_text("#count") == "0 left of 7"
    press(tab, "u")
    assert captions(tab) == {3: "A bird in a tree.", 2: "A cat runs, fast."}
    press(tab, "u")
    assert captions(tab)[4] == "A blue car.hi"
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


def test_decisions_stay_with_their_data_set(tab, show, entries, tmp_path):
    written = entries[4].result
    first = [Entry(1, "1.jpg", "", picture(tmp_path / "first" / "1.jpg"), written)]
    second = [Entry(1, "1.jpg", "", picture(tmp_path / "second" / "1.jpg"), written)]
    show(first)
    press(tab, "a")
    show(second)
    assert captions(tab) == {}
    first[0].result = Result([], [], "another model's words", status=CHANGED)
    show(first)
    assert captions(tab) == {1: "a beach"}


def test_two_tabs_keep_each_others_decisions(tab, show, entries):
    show(entries)
    other = tab.context.new_page()
    other.goto(tab.url)
    click(other, 2, "Accept")
    tab.locator("#count", has_text="6 left").wait_for()
    click(tab, 4, "Accept")
    assert set(captions(tab)) == {2, 4}


def test_a_browser_that_cannot_save_says_so_and_still_exports(tab, show, entries):
    tab.add_init_script("Storage.prototype.setItem = () => { throw new DOMException('full', 'QuotaExceededError') }")
    show(entries)
    assert not tab.is_visible("#unsaved")
    press(tab, "a")
    assert tab.is_visible("#unsaved") and captions(tab) == {3: "A bird in a tree."}


def test_an_export_imports_again_and_any_other_file_is_refused_whole(tab, show, entries, tmp_path):
    show(entries)
    press(tab, "r 2")
    file = tmp_path / "decisions.json"
    saved = export(tab, file)
    press(tab, "u u")
    bad = {
        "not JSON": "[{",
        "not a list": "{}",
        "entry 2": json.dumps([saved[0], None]),
        "row 3": json.dumps([saved[0], saved[1] | {"original": "Another caption."}]),
        "row 99": json.dumps([saved[0] | {"row": 99}]),
    }
    for answer, content in bad.items():
        (tmp_path / "bad.json").write_text(content)
        bring_in(tab, tmp_path / "bad.json", answer)
    assert captions(tab) == {}
    bring_in(tab, file, "Imported 2")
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
    assert export(tab) == [
        {"row": 1, "image": name, "original": odd, "caption": odd.replace("cat", "dog")},
        {"row": 2, "image": name, "original": odd, "caption": odd},
    ]
    assert "\x1b" not in (tmp_path / "review.html").read_text("utf-8")


def test_a_long_list_draws_only_the_rows_near_the_window(tab, show):
    result = judged("A cat.", 0.9, [Edit(REPLACE, 2, "dog")])
    show([Entry(row, f"{row}.jpg", "A cat.", None, result) for row in range(1, 3001)])
    press(tab, "a " * 25 + "End")
    card(tab, 3000).wait_for()
    assert len(listed(tab)) <= 60
    press(tab, "a")  # row 26 is out of sight, so this only selects one that is in sight
    assert tab.inner_text("#count").startswith("2,975 left")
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
    assert Image.open(io.BytesIO(jpeg)).size == (225, 300)
    assert b"secret" not in jpeg and not broken


def test_a_page_that_cannot_be_finished_leaves_the_old_one(tmp_path, entries, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    (tmp_path / "review.html").write_text("old")
    monkeypatch.setattr(page, "_write_photos", full_disk)
    with pytest.raises(InputError, match="No space"):
        page.write(tmp_path / "review.html", entries, "")
    assert (tmp_path / "review.html").read_text() == "old"
