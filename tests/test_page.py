"""The review page, driven in Chromium as a user would. The results are made up."""

import base64
import io
import re
from pathlib import Path

import pytest
from browsing import (  # noqa: F401
    bring_in,
    browser,
    captions,
    card,
    click,
    entries,
    export,
    listed,
    only_tab,
    photo_width,
    press,
    show,
    states,
    tab,
    take_offer,
    write_back,
)
from made_up import alone, deleted, judged, picture, proposing, replaced
from PIL import ExifTags, Image

from decap.cli import InputError
from decap.english import text
from decap.result import CHANGED, MISMATCH, Result
from decap.review import identity, page
from decap.review.page import Entry
from noise import DELETE, INSERT, REPLACE, Edit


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

    assert (
        command(
            "sample.py", *"--input in.csv --reviewed decisions.json --write-back out.csv".split(), "--other-data-set"
        )[2]
        == 0
    )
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
    shared = {"column": "", "nth": 1, "earlier": [], "data_set": ""}
    photos = [identity.content_of(entry.photo) for entry in entries]
    assert export(tab) == [
        dict(
            row=2, image="2.jpg", original="A cat runs, fast.", caption="A dog runs, fast.", photo=photos[1], **shared
        ),
        dict(row=3, image="3.jpg", original="A bus in town.", caption="A bus in town.", photo=photos[2], **shared),
    ]
    assert re.search(
        "changes 1 caption of 7.*leaves 5 rows undecided, 2 with a suggestion", tab.text_content("#summary")
    )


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


def test_escape_leaves_the_search_box_with_its_words_and_its_rows(tab, show, entries):
    show(entries)
    press(tab, "/ c a r Escape a")
    assert tab.input_value("#search") == "car" and listed(tab) == [4] == list(captions(tab))


def test_all_that_was_accepted_can_be_cleared_after_a_reload_but_for_typed_work(tab, show, entries):
    show(entries)
    press(tab, "e ! Enter Shift+A")
    tab.reload()
    tab.select_option("#status", "changed")
    tab.get_by_role("button", name="Clear all shown").click()
    assert sorted(captions(tab)) == [1, 3, 5, 6, 7]
    tab.select_option("#status", "")
    press(tab, "Shift+C")
    assert captions(tab) == {3: "A bird in a tree.!"}


# Proposals


@pytest.fixture
def unsure(entries):
    """Rows 8 to 10 have only a proposal, one beside a sure edit, and a caption from scratch that is in doubt."""
    both = proposing("A red owl in a hat.", deleted(4, 6), replaced(2, "tan"), {2: "tan", 6: "cap"})
    return [
        *entries,
        Entry(8, "8.jpg", "A cat naps.", None, proposing("A cat naps.", replaced(2, "owl"), doubts={2: "owl"})),
        Entry(9, "9.jpg", "A red owl in a hat.", None, both),
        Entry(10, "10.jpg", "", None, Result([], [], "a wave", 0.6, CHANGED)),
    ]


def test_accepting_all_takes_only_what_is_sure(tab, show, unsure):
    show(unsure)
    assert listed(tab)[:6] == [3, 2, 4, 9, 8, 10] and "60% suspect" in card(tab, 10).inner_text()
    assert card(tab, 10).locator(".badge").inner_text() == "written, in doubt"
    press(tab, "Shift+A")
    decided = captions(tab)
    assert decided[9] == "A tan owl in a hat." and decided[5] == "a beach" and not {3, 8, 10} & set(decided)
    tab.select_option("#status", "proposal")
    assert listed(tab) == [9, 8] and tab.is_disabled("#accept-all")
    tab.select_option("#status", "mismatch")
    tab.click("#accept-all")
    assert captions(tab)[3] == "A bird in a tree."


def test_a_proposal_is_taken_by_a_tick_or_a_key_and_accept_alone_leaves_it(tab, show, unsure):
    show(unsure)
    tab.select_option("#status", "proposal")
    ticks = tab.locator(".proposal .tick")
    assert [tick.get_attribute("aria-pressed") for tick in ticks.all()] == ["false", "false"]
    press(tab, "a a")
    assert captions(tab) == {9: "A tan owl in a hat.", 8: "A cat naps."}
    press(tab, "u u")
    ticks.first.click()
    press(tab, "a p")
    assert captions(tab) == {9: "A tan owl.", 8: "An owl naps."} and "Proposal accepted" in card(tab, 8).inner_text()
    card(tab, 9).locator(".edits .tick").click()
    assert captions(tab)[9] == "A red owl."


def test_the_export_and_the_header_count_alike(tab, show, unsure):
    show(unsure)
    press(tab, "a x")
    kinds = "5 with a suggestion, 2 with a proposal"
    assert tab.inner_text("#count") == f"9 left of 10, {kinds}" and f"9 rows undecided, {kinds}." in tab.inner_text(
        "#summary"
    )


def test_a_pick_on_a_mismatch_waits_until_the_original_is_in_bold(tab, show):
    [entry] = alone("A bus in town.", doubts={2: "bird"})
    entry.result.status, entry.result.proposal = MISMATCH, "A bird in a tree."
    show([entry])
    press(tab, "1 o")
    assert captions(tab) == {} and tab.locator(".words").count() == 0
    press(tab, "r 1")
    assert captions(tab) == {1: "A bird in town."}


WORDS_IN_SIGHT = """() => [...rows[0].card.querySelectorAll(".original")].flatMap((caption) => {
    const walker = document.createTreeWalker(caption, NodeFilter.SHOW_TEXT), range = new Range(), seen = [];
    for (let node; (node = walker.nextNode()); ) {
        range.selectNode(node);
        const { left, right, top, bottom } = range.getBoundingClientRect();
        const isClear = (y) => caption.contains(document.elementFromPoint((left + right) / 2, y));
        if (isClear(top + 1) && isClear(bottom - 1)) seen.push(node.data);
    }
    return seen;
})"""


@pytest.mark.parametrize("key", ["PageDown", "Space"])
def test_on_a_phone_paging_shows_each_word_of_a_long_row_and_its_proposal_can_be_taken(tab, show, key):
    tab.set_viewport_size({"width": 375, "height": 667})
    words = [f"word{first}{second}" for first in "abcdefg" for second in "abcdefghij"]
    caption = " ".join(words)
    result = proposing(caption, replaced(70, "dog"), replaced(1, "cat"))
    show([Entry(row, "a.jpg", caption, None, result) for row in (1, 2)])
    seen = set()
    for _ in range(6):
        seen.update(tab.evaluate(WORDS_IN_SIGHT))
        press(tab, key)
    assert seen >= set(words)
    tab.evaluate(
        "() => scrollBy(0, document.querySelector('.proposal').getBoundingClientRect().top - textTop(current))"
    )
    press(tab, "p")
    assert captions(tab) == {1: result.proposal}


def test_a_doubted_word_is_taken_out_with_one_tick_and_put_back_with_another(tab, show):
    caption = "A red room with a toilet, sink, and shower."
    show(alone(caption, edits=replaced(2, "blue"), doubts={9: "tub", 2: "blue"}))
    tab.locator("mark", has_text="shower").click()
    tab.get_by_role("button", name="Take it out").click()
    assert captions(tab) == {1: "A blue room with a toilet and sink."}
    tab.reload()
    tab.locator("mark", has_text="shower").click()
    press(tab, "1")
    assert captions(tab) == {1: "A blue room with a toilet, sink, and tub."}
    press(tab, "o o")
    assert captions(tab) == {1: caption.replace("red", "blue")}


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


@pytest.mark.parametrize("which, row", [("#status", 2), ("#decision", 3)])
def test_after_choosing_from_a_list_a_key_decides_the_row_and_leaves_the_filter(tab, show, entries, which, row):
    show(entries)
    tab.focus(which)
    press(tab, "ArrowDown")
    chosen = tab.input_value(which)
    press(tab, "a")
    assert tab.input_value(which) == chosen != "" and list(captions(tab)) == [row]


def test_a_held_key_acts_once(tab, show, entries):
    show(entries)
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
    assert tab.inner_text("#unexported") == "Export out of date: 5 rows changed"
    assert tab.inner_text("#count") == "No row is left of 7"


def test_a_page_to_look_at_takes_photos_as_bytes_and_no_decisions(tab, entries, tmp_path):
    entries[1].photo = entries[1].photo.read_bytes()
    entries[3].row = 1  # of another shard
    page.write(tmp_path / "look.html", entries, "", ["9 rows", "<b>2 shards"], read_only=True)
    tab.goto((tmp_path / "look.html").as_uri())
    press(tab, "a r j 1 w e x Shift+A")
    assert tab.locator("#about p").all_inner_texts() == ["9 rows", "<b>2 shards"] and photo_width(tab, 2) == 64
    assert tab.evaluate("localStorage.length") == tab.locator("textarea, dialog[open], .actions").count() == 0
    assert listed(tab)[:4] == [3, 2, 1, 1] and card(tab, 2).locator(".about").inner_text().count("row") == 1
    assert not tab.is_visible("#export") and not tab.is_visible("#accept-all")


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


@pytest.mark.parametrize("width, height, sentences", [(640, 700, 1), (640, 700, 12), (360, 560, 4)])
def test_in_a_narrow_window_the_box_and_the_data_sets_name_are_in_view(tab, show, tmp_path, width, height, sentences):
    tab.set_viewport_size({"width": width, "height": height})
    caption = "A cat sits in the sun by the door. " * sentences
    result = judged(caption, edits=replaced(2, "dog"))
    show([Entry(row, "a.jpg", caption, picture(tmp_path / "a.jpg"), result) for row in (1, 2)])
    card(tab, 1).locator(".actions").evaluate(
        "line => scrollBy(0, line.getBoundingClientRect().top - innerHeight * 0.6)"
    )
    click(tab, 1, "Type")
    box, photo = tab.locator("textarea").bounding_box(), card(tab, 1).locator("figure").bounding_box()
    assert photo["y"] + photo["height"] <= box["y"] and box["y"] + box["height"] <= height
    assert tab.is_visible("h1") and tab.locator("h1").bounding_box()["y"] >= 0


def test_past_the_limit_photos_are_referred_to_by_path(tab, show, entries, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_HELD", 5)
    entries[1].photo = picture(tmp_path / "50% é" / "a #1?.jpg", (900, 600))
    show(entries)
    assert photo_width(tab, 2) == 900
    assert 'id="photo-0"' not in (tmp_path / "review.html").read_text("utf-8")


def test_a_page_that_has_loaded_shows_its_photos_without_waiting_for_a_timer(tab, show, entries):
    show(entries)
    other = tab.context.new_page()
    other.add_init_script("window.setTimeout = () => 0")
    other.goto(tab.url)
    assert (
        other.evaluate("[...document.querySelectorAll('article img')].map((image) => image.naturalWidth)") == [64] * 6
    )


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
