"""The review page's main job in Firefox, which gives each local file a storage of its own.

It needs selenium, and Firefox and geckodriver on PATH.
"""

import shlex
import shutil
from pathlib import Path

import pytest
from made_up import folder_of, sidecars, write_page

QUIET = {
    "app.update.auto": False,
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "toolkit.telemetry.enabled": False,
}


@pytest.fixture
def firefox(tmp_path, monkeypatch):
    webdriver = pytest.importorskip("selenium.webdriver", reason="the test in Firefox needs `pip install selenium`")
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("the test in Firefox needs it and geckodriver on PATH")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SE_OFFLINE", "true")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    for name, value in (QUIET | downloads | {"browser.download.alwaysOpenPanel": False}).items():
        options.set_preference(name, value)
    options.set_preference("security.fileuri.strict_origin_policy", True)  # as users have it, and the driver doesn't
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1200, 900)
        yield browser


def test_a_review_goes_on_after_writing_back_and_moves_to_another_page_by_its_export(firefox, command):
    from selenium.webdriver import ActionChains, Keys
    from selenium.webdriver.support.wait import WebDriverWait

    def find(selector):
        return firefox.find_element("css selector", selector)

    def press(*keys):
        ActionChains(firefox).send_keys(*keys).perform()

    def wait_for(condition):
        WebDriverWait(firefox, 30, 0.1).until(lambda _: condition())

    def write_back():
        export.unlink(missing_ok=True)
        press("x")
        wait_for(lambda: export.exists() and export.stat().st_size)
        press(Keys.ESCAPE)
        assert command("sample.py", *shlex.split(find("#intro .command code").text)[2:])[2] == 0

    folder = folder_of(Path("pets"), dict(a="A cat.", b="A dog.", c="A cat and a dog.", d="A cat.", e=None))
    firefox.get(write_page("--input pets --html review.html"))
    export = Path(find(".file").get_property("textContent"))
    press("wnare")  # c.png comes first, with its two edits
    find("article.current img").click()
    press(" Aré", Keys.ENTER)
    firefox.refresh()
    assert find("#count").text.startswith("1 left of 5") and find("article img").get_property("naturalWidth") == 64
    write_back()
    done = dict(a="A dog.", b="A dog.", c="A dog and a dog.", d="A dog. Aré")
    assert sidecars(folder) == done

    folder_of(folder, {"0": "A cat."})
    firefox.get(write_page("--input pets --html review.html"))
    assert find("#count").text.startswith("2 left of 6")
    press("2na")
    write_back()
    assert sidecars(folder) == done | {"0": "An otter.", "e": "a beach"}

    firefox.get(write_page("--input pets --html other.html"))
    assert find("#count").text.startswith("6 left") and "in Firefox" in find("#fresh").text
    find("#file").send_keys(str(export.resolve()))
    wait_for(lambda: find("#count").text == "No row is left of 6")
