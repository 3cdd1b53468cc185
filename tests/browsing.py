"""Fixtures and steps for the tests of the review page, in Chromium."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from made_up import judged, picture

from decap.english import text
from decap.result import CHANGED, MISMATCH, UNJUDGED, Result
from decap.review import page
from decap.review.page import Entry
from noise import REPLACE, Edit

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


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


def export_of(tab):
    """The file that the page exports to."""
    return Path(tab.evaluate("data.file"))


def captions(tab):
    """What an export would hold, without making one."""
    return dict(tab.evaluate("inOrder.filter((row) => row.decision).map((row) => [row.row, entryOf(row).caption])"))


def states(tab):
    return tab.evaluate("inOrder.map(stateOf).join(' ')")


def write_back(tab, command, *flags):
    """Export, and run the command that the page gives, with any more flags."""
    export(tab)
    _, errors, status = command("sample.py", *shlex.split(tab.text_content("#intro .command code"))[2:], *flags)
    assert status == 0
    return errors


def bring_in(tab, path, answer):
    with tab.expect_file_chooser() as chooser:
        tab.click("#import")
    chooser.value.set_files(path)
    tab.locator("#message", has_text=answer).wait_for()
    tab.evaluate("say('')")


def take_offer(tab, of):
    tab.locator("#offers p", has_text=of).get_by_role("button").click()


def photo_width(tab, row):
    return card(tab, row).locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")
