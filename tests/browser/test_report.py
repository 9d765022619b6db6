"""A sweep's report, from the link on its page to the file in a browser. Results are scripted."""

import pytest
from playwright.sync_api import expect

from dropworks_service.auth import login_links
from tests.support.classifiers import HOSTILE, Classifiers
from tests.support.sweeps import small_sweep

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_the_report_opens_from_a_file_and_asks_for_nothing(browser, service, client, tmp_path):
    sweep = client.submit(small_sweep([1, 2, 4, 8], epochs=20, seeds=[0, 1, 2], name=HOSTILE))
    file = Classifiers(service).concluded(sweep).report(tmp_path / "report.html")
    requests, messages = [], []
    with browser.new_context(offline=True) as context:
        context.on("request", lambda request: requests.append(request.url))
        context.on("console", lambda message: messages.append(message.text))
        page = context.new_page()
        page.goto(file.as_uri())
        expect(page.get_by_role("heading", level=1)).to_have_text("Use samples=8")
        expect(page.locator("#ranking .recommended")).to_contain_text("samples=8")
        expect(page.locator("#differences circle")).to_have_count(4)
        expect(page.locator("#curves polygon")).to_have_count(12)
        expect(page.locator(".confusion tbody tr").last).to_contain_text(HOSTILE)
        assert page.title() == f"{HOSTILE} · Dropworks"
        confirmed = page.locator("#differences line.interval").first.bounding_box()
        margin = page.locator("#differences .margin").first.bounding_box()
        assert confirmed["x"] + confirmed["width"] < margin["x"]
#        page.screenshot(path="/tmp/work/report-1.png", full_page=True)  # SHOT
        page.set_viewport_size({"width": 375, "height": 700})
#        page.screenshot(path="/tmp/work/report-2.png", full_page=True)  # SHOT
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert (requests, messages) == ([file.as_uri()], [])
    assert file.stat().st_size < 100_000
