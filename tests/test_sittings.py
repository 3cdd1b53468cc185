"""Decisions that last, and stay with their data set: the review page in Chromium, over several sittings."""

import json
import random
import re
import shutil
import subprocess
import sys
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
    export_of,
    only_tab,
    press,
    show,
    states,
    tab,
    take_offer,
    write_back,
)
from made_up import folder_of, picture, sidecars, write_page

from decap import dataset
from decap.files import records
from decap.review import identity, written

ROOT = Path(__file__).resolve().parent.parent


def test_decisions_outlast_writing_back_new_rows_and_new_names(tab, command):
    folder = folder_of(Path("pets"), dict(a="A cat.", b="A dog.", c="A cat naps.", d=None, e="A cat. Teh end."))
    tab.goto(write_page("--input pets --html review.html"))
    assert re.fullmatch(r"\w+/pets #\w{6} – DECap review", tab.title()) and tab.is_visible("#fresh")
    press(tab, "a r 2 j r a")
    write_back(tab, command)
    first = export_of(tab).rename("first.json")
    assert sidecars(folder) == dict(a="A dog.", b="A dog.", c="An otter naps.", d="a beach", e="A cat. Teh end.")

    folder = folder_of(folder.rename("animals"), {"0": "A cat."})
    for suffix in ".png", ".txt":
        (folder / f"b{suffix}").rename(folder / f"z{suffix}")
    (folder / "e.txt").write_text("A cat. The end.")
    tab.goto(write_page("--input animals --html other.html"))
    assert captions(tab) == {} and not tab.is_visible("#fresh")
    take_offer(tab, "/pets")
    assert states(tab) == "undecided written written written undecided rejected"
    assert tab.get_attribute("article.current", "data-row") == "1"
    press(tab, "a a")  # which passes over a.png, although it has a suggestion again
    assert states(tab) == "accepted written written written accepted rejected"

    click(tab, 2, "Type")  # a change of mind, after the first was written back
    press(tab, "Backspace ! Enter")
    write_back(tab, command)
    done = {"0": "A dog.", "a": "A dog!", "c": "An otter naps.", "d": "a beach", "e": "A dog. The end.", "z": "A dog."}
    assert sidecars(folder) == done
    assert "0 changed" in write_back(tab, command)
    errors = command("sample.py", "--input", folder, "--reviewed", first, "--other-data-set", "--write-back", folder)[1]
    assert sidecars(folder) == done and errors.count("is skipped") == 2

    tab.evaluate("localStorage.clear()")  # another browser
    tab.goto(write_page("--input animals --html other.html"))
    bring_in(tab, export_of(tab), "Imported 6")
    assert states(tab) == "written written written written written rejected"


def test_a_page_can_change_what_its_own_export_wrote(tab, command):
    folder = folder_of(Path("pets"), dict(a="A cat."))
    tab.goto(write_page("--input pets --html review.html"))
    for keys, caption in ("a", "A dog."), ("c 2", "An otter."), ("r", "A cat."):
        press(tab, keys)
        write_back(tab, command)
        assert sidecars(folder) == dict(a=caption)


def test_a_withdrawn_decision_makes_the_export_stale_and_the_next_one_undoes_it(tab, command):
    before = dict(a="A cat.", b="A cat naps.", c="A cat runs.")
    folder = folder_of(Path("pets"), before | dict(d=None))
    tab.goto(write_page("--input pets --html review.html"))
    press(tab, "a a a a")
    write_back(tab, command)
    assert tab.inner_text("#unexported") == "" and sidecars(folder)["d"] == "a beach"
    press(tab, "u u")
    tab.reload()
    assert tab.inner_text("#unexported") == "Export out of date: 2 rows changed" and tab.is_visible("#stale")
    assert re.findall(r"(\w).png\) gets", write_back(tab, command)) == ["c", "d"]
    assert sidecars(folder) == dict(a="A dog.", b="A dog naps.", c="A cat runs.", d="") and not tab.is_visible("#stale")

    tab.goto(write_page("--input pets --html review.html"))  # a later page can withdraw one too
    click(tab, 1, "Clear")
    assert "Goes back to\nA cat." in re.sub("\n+", "\n", card(tab, 1).inner_text())
    export(tab)
    tab.evaluate("localStorage.clear()")  # and so can another browser
    tab.reload()
    bring_in(tab, export_of(tab), "Imported 4")
    assert states(tab) == "undecided written undecided undecided"
    click(tab, 2, "Clear")
    write_back(tab, command)
    assert sidecars(folder) == before | dict(d="")


@pytest.mark.parametrize("keys", ["a x Escape u", "r"], ids=["withdrawn", "rejected"])
def test_a_fix_that_the_user_has_typed_into_the_sheet_is_not_taken_back(tab, command, keys):
    sheet, line = Path("in.csv"), "--input in.csv --html review.html"
    sheet.write_text(f"image,caption\n{picture(Path('a.png'))},A cat.\n")
    tab.goto(write_page(line))
    press(tab, keys)
    sheet.write_text(fixed := "image,caption\na.png,A dog.\n")
    assert "row 1 (a.png) stays 'A dog.'" in write_back(tab, command, "--write-back", sheet)
    assert sheet.read_text() == fixed
    old = export_of(tab).rename("old.json")

    tab.goto(write_page(line))  # nor by a later page, or an import there
    assert export(tab) == []
    tab.evaluate("localStorage.clear()")
    tab.reload()
    bring_in(tab, old, "Left out 1 row")
    assert export(tab) == []
    take_offer(tab, "before the captions were changed")  # unless it is asked for
    write_back(tab, command, "--write-back", sheet)
    assert sheet.read_text() == "image,caption\na.png,A cat.\n"


def test_clearing_a_decision_that_the_user_has_carried_out_leaves_the_caption(tab, command):
    folder = folder_of(Path("pets"), dict(a="A cat."))
    tab.goto(write_page("--input pets --html review.html"))
    press(tab, "a x Escape")
    folder_of(folder, dict(a="A dog."))
    tab.goto(write_page("--input pets --html review.html"))
    press(tab, "c")
    write_back(tab, command)
    assert states(tab) == "undecided" and sidecars(folder) == dict(a="A dog.")


@pytest.mark.parametrize("same_run", [True, False])
def test_a_rejected_edit_that_was_written_without_a_review_is_undone(tab, command, same_run):
    folder = folder_of(Path("pets"), dict(a="A cat.", b="A cat naps.", c="A cat runs."))
    tab.goto(write_page("--input pets --html review.html" + " --write-back pets" * same_run))
    with written.noting(folder, folder, records.read(folder), {0: "A dog.", 1: "A dog naps.", 2: "A dog runs."}):
        folder_of(folder, dict(a="A dog.", b="A dog naps.", c="A dog runs."))
    assert tab.is_visible("#applied") == same_run == ("stays written" in card(tab, 3).inner_text())
    press(tab, "r a")
    assert "skipped" not in write_back(tab, command)
    assert sidecars(folder) == dict(a="A cat.", b="A dog naps.", c="A dog runs.")


@pytest.mark.parametrize("keys, state", [("a r", "rejected"), ("a", "undecided")])
def test_of_identical_rows_each_keeps_its_decision_when_they_are_written_back_and_sorted(tab, command, keys, state):
    picture(Path("a.png"))
    Path("in.csv").write_text("image,caption\na.png,A cat.\na.png,A cat.\n")
    line = "--input in.csv --html review.html"
    tab.goto(write_page(line))
    press(tab, keys)
    write_back(tab, command)
    assert Path("in.fixed.csv").read_text() == "image,caption\na.png,A dog.\na.png,A cat.\n"
    Path("in.csv").write_text(sheet := "image,caption\na.png,A cat.\na.png,A dog.\n")
    write_back(tab, command)
    assert Path("in.fixed.csv").read_text() == sheet
    tab.goto(write_page(line))
    assert states(tab) == f"{state} written"
    click(tab, 1, "otter")
    tab.reload()
    assert captions(tab) == {1: "An otter.", 2: "A dog."}


def test_another_data_sets_decisions_on_the_same_photos_are_only_offered(tab):
    first, second = Path("x.csv"), Path("y.csv")
    for sheet in first, second:
        sheet.write_text(f"image,caption\n{picture(Path('a.png'))},A cat.\n")
    pages = [write_page(f"--input {each} --html {i}.html") for i, each in enumerate([first, second])]
    tab.goto(pages[0])
    press(tab, "e ! Enter")
    tab.goto(pages[1])
    assert export(tab) == [] and "Row 1: A dog.!" in tab.inner_text("#offers")
    take_offer(tab, first.name)
    assert captions(tab) == {1: "A dog.!"}
    press(tab, "u")
    assert export(tab) == [] and tab.is_visible("#offers button")
    click(tab, 1, "Accept")
    assert [entry["caption"] for entry in export(tab)] == ["A dog."] and not tab.is_visible("#offers button")
    tab.goto(pages[0])
    assert captions(tab) == {1: "A dog.!"}


@pytest.mark.parametrize("name", ["captions.csv", "data/photos"])
def test_two_data_sets_of_one_name_go_from_their_pages_to_their_own_files(tab, command, name):
    def lay_out(root, first, second):
        folder_of(Path(root, "data/photos"), dict(a=first, b=second))
        rows = f"\ufeffimage,caption\r\ndata/photos/a.png,{first}\r\ndata/photos/b.png,{second}\r\n"
        if name == "captions.csv":
            folder_of(Path(root, "data/photos"), dict(a="", b=""))
            Path(root, name).write_bytes(rows.encode())

    def files(root):
        found = [file for file in Path(root).rglob("*.*") if file.suffix != ".bak"]
        return {file.relative_to(root): file.read_bytes() for file in found}

    for root in "v1", "v2", "before":
        lay_out(root, "A cat.", "A cat naps.")
    tabs = {"v1": tab, "v2": tab.context.new_page()}
    for (root, each), keys in zip(tabs.items(), ["a r", "r 2"]):
        each.goto(write_page(f"--input {root}/{name} --images {root}/data/photos --html {root}.html"))
        press(each, keys)
        export(each)
    assert tab.title() != tabs["v2"].title() and export_of(tab) != export_of(tabs["v2"])

    flags = "--input", f"v1/{name}", "--write-back", f"v1/{name}"
    message = command("sample.py", *flags, "--reviewed", export_of(tabs["v2"]))[2]
    assert export_of(tab).name in message and "--other-data-set" in message and files("v1") == files("before")
    tabs["v2"].once("dialog", lambda dialog: dialog.dismiss())
    bring_in(tabs["v2"], export_of(tab), "Nothing imported")

    for root, wanted in {"v1": ("A dog.", "A cat naps."), "v2": ("A cat.", "An otter naps.")}.items():
        write_back(tabs[root], command, "--write-back", f"{root}/{name}")
        lay_out("after", *wanted)
        assert files(root) == files("after")


def test_copies_of_a_photo_and_of_a_caption_each_have_their_own_decision(tab, command):
    shutil.copy(picture(Path("a.png")), "copy.png")
    Path("in.csv").write_text("image,caption\na.png,A cat.\na.png,A cat.\ncopy.png,A cat.\na.png,A dog.\n")
    line = "--input in.csv --html review.html"
    tab.goto(write_page(line))
    press(tab, "j a 2")
    for _ in range(2):
        write_back(tab, command)
        assert Path("in.fixed.csv").replace("in.csv").read_text().split("\n")[1:5] == [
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
    export(tab, "other.json")
    tab.goto(write_page("--input first --prefix ohwx --html review.html"))
    bring_in(tab, "other.json", "Nothing imported")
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
        beside = [[rng.choice([1, 2, 3]), rng.choice("xyz")]]
        return dict(enumerate(it._replace(captions=rng.sample("xyz", captions), beside=beside) for it in made))

    cases = [(some(3), some(1)) for _ in range(300)]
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


def release(commit, *files):
    """Runs code on the files of an earlier release."""
    archive = subprocess.run(["git", "archive", commit, *files], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this needs the git history, for an earlier release's code")
    Path("release").mkdir()
    subprocess.run(["tar", "x", "-C", "release"], input=archive.stdout, check=True)
    opening = f"import sys; sys.path = {['release', 'release/tests', *sys.path[2:]]}"
    return lambda code: subprocess.run([sys.executable, "-S", "-c", f"{opening}\n{code}"], check=True)


def test_what_was_decided_on_a_page_of_release_0_3_is_offered_and_its_export_opens(tab, command):
    old_code = release("4a7f4a9", "*.py", "decap", "tests/made_up.py")
    wrapped = "A cat with the stripes of\na zebra, beside\na cat."  # three rows then, and one now
    folder = folder_of(Path("pets"), dict(a=wrapped, b="A cat.", c="A cat naps."))
    old_code(
        "import made_up; assert 'release' in made_up.flags.__file__; made_up.write_page('--input pets --html a.html')"
    )
    tab.goto(Path("a.html").resolve().as_uri())
    press(tab, "a 2 j r e ! Enter a")
    assert "data_set" not in export(tab, "old.json")[0]

    decided = "A dog with the stripes of\na zebra, beside\nan otter.\nA cat.\nA dog naps.!"
    tab.goto(write_page("--input pets --html review.html"))
    assert captions(tab) == {}
    take_offer(tab, "DECap 0.3, for this data set")
    assert "\n".join(captions(tab).values()) == decided
    press(tab, "u")
    bring_in(tab, "old.json", re.compile(r"Imported . decisions.$"))
    assert "\n".join(captions(tab).values()) == decided
    for _ in range(2):
        _, errors, status = command("sample.py", *"--input pets --reviewed old.json --write-back pets".split())
        assert status == 0 and "skipped" not in errors and "\n".join(sidecars(folder).values()) == decided


OLD_PAGE = """
from pathlib import Path
import records
from result import Result
from review import page
assert "release" in page.__file__
rows = records.read(Path("pets"), lenient=True)
entries = []
for number, row in enumerate(rows, 1):
    result = Result([], [], row.given.replace("cat", "fox"), status="changed")
    entries.append(page.Entry(number, row.image_id, row.given, Path("pets", row.image_id), result))
page.write(Path("review.html"), entries, "")
"""


def test_what_was_decided_on_a_page_of_release_0_2_is_there_and_its_export_opens(tab, command):
    old_code = release("c08631a", "*.py", "review")
    layout = "😀 A cat sits.\n\nThe cat is grey.\n\nA cat naps."  # three rows then, and one now
    folder = folder_of(Path("pets"), {"a": layout, "a-masklabel": None, "b": "A cat.", "c": "A cat runs.", "d": "Hi."})
    old_code(OLD_PAGE)
    tab.goto(Path("review.html").resolve().as_uri())
    for name, nth, label in ("a", 0, "Accept"), ("a", 2, "Accept"), ("b", 0, "Reject"), ("c", 0, "Accept"):
        cards = tab.locator("article", has=tab.get_by_text(f"{name}.png", exact=True))
        cards.nth(nth).get_by_role("button", name=label).click()
    assert "column" not in export(tab, "old.json")[0]

    decided = {1: layout.replace("A cat", "A fox"), 2: "A cat.", 3: "A fox runs."}
    tab.goto(write_page("--input pets --html review.html"))
    assert captions(tab) == {}
    take_offer(tab, "DECap 0.2")
    assert captions(tab) == decided and tab.get_attribute("article.current", "data-row") == "4"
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
    assert export(tab) == saved and tab.get_attribute("article.current", "data-row") == "4"
    assert "Edited" in card(tab, 2).inner_text() and "Original kept" in card(tab, 3).inner_text()
