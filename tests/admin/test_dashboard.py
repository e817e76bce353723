import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

import kpipe
from kpipe_admin import create_app
from tests.admin.conftest import TOKEN
from tests.bed.waiting import wait_until

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        pytest.skip("install Chromium (Debian: apt install chromium)")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=OFFLINE)
        yield browser.new_page()
        browser.close()


def test_an_operator_finds_the_stuck_record_and_acts_from_the_keyboard(site, page):
    mended = threading.Event()

    def store(n):
        if n < 2 and not mended.is_set():
            raise (kpipe.Reject if n else TimeoutError)(MARKUP)
        site.seen.append(n)

    def press(name, within=page):
        within.get_by_role("button", name=name, exact=True).press("Enter")

    def confirm(preview):
        expect(page.get_by_role("dialog")).to_contain_text(preview)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")

    stream = site.stream().with_retry(10_000, 0.1).with_dead_letter_topic(site.kafka.topic())
    handles = site.start(stream, store, instances=2)
    site.kafka.produce(site.topic, range(10), partition=lambda n: n % 2, key=MARKUP)
    wait_until(lambda: site.committed() == {0: 0, 1: 5})
    url = site.serve(create_app(site.fleet, token=TOKEN))
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request.url))

    page.goto(url)
    page.get_by_label("Admin token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("That token was not accepted.")
    page.goto(f"{url}/#token={TOKEN}")
    expect(page.locator("#findings")).to_contain_text(f"{site.topic}[0]@0 is unsettled")
    assert TOKEN not in page.url
    for part in ("#findings", "#partitions", "#keys", "#letters"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("#instances tbody tr")).to_have_count(2)
    expect(page.locator("#lag")).to_have_text("5")
    expect(page.locator("canvas")).to_have_count(2)

    page.set_viewport_size({"width": 360, "height": 740})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)

    mended.set()
    press("Replay")
    confirm("kpipe.Reject in store")
    expect(page.locator("#letters-outcome")).to_contain_text("republished 1 letter")
    wait_until(lambda: sorted(site.seen) == list(range(10)))

    press("Pause")
    expect(page.locator("#findings")).to_contain_text("Paused by an operator")
    assert [handle.health().state for handle in handles] == ["paused"] * 2
    page.get_by_label("Workers each").fill("3")
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("Workers, ")
    assert [handle.metrics().concurrency for handle in handles] == [3, 3]

    press("Stop")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#outcome")).to_be_empty()
    press("Preview")
    confirm("to run again")
    expect(page.locator("#outcome")).to_contain_text("moved")
    assert site.committed() == {0: 0, 1: 0}

    assert not faults
    assert all(request.startswith(url) for request in requests)
