"""A sweep's answer on its page, and in its report. Results are scripted, without Ray."""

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
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert (requests, messages) == ([file.as_uri()], [])
    assert file.stat().st_size < 100_000


def test_a_sweeps_page_shows_the_answer_and_links_to_its_files(page, service, client):
    document = small_sweep(seeds=[0, 1, 2], objective="val_brier")
    sweep = Classifiers(service, lambda spec: 9).concluded(client.submit(document))
    page.goto(login_links.link(service.url, service.settings.admin_token()))
    page.goto(f"{service.url}/sweeps")
    expect(page.get_by_role("cell", name="equivalent")).to_be_visible()
    page.goto(sweep.get().links.page)
    verdict = page.locator(".verdict.equivalent")
    expect(verdict).to_contain_text("Recommendedsamples=1")
    expect(verdict).to_contain_text("Test brier when ignoring the input0.6667")
    expect(page.get_by_role("columnheader", name="Test brier")).to_be_visible()
    for name, suffix in (("Download report", "html"), ("Download model", "safetensors")):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        assert download.value.suggested_filename.endswith(suffix)
        assert download.value.path().stat().st_size > 0


def test_ticked_confirmation_runs_are_compared_with_the_first_as_baseline(page, service, client):
    sweep = Classifiers(service).concluded(client.submit(small_sweep([1, 8], seeds=[0, 1])))
    confirming = sweep.comparison().verdict.confirmation.experiment_ids
    searched = sweep.comparison().baseline.experiment_ids
    page.goto(login_links.link(service.url, service.settings.admin_token()))
    for id in (*confirming[:2], *searched):
        page.locator(f"input[value={id}]").check()
    page.get_by_role("button", name="Compare 4").click()
    rows = page.locator("#ranking tbody tr")
    expect(rows).to_contain_text(["samples=8baseline", "samples=1"])
    expect(page.locator("#ranking")).not_to_contain_text("incomplete")
    expect(page.locator("#ranking")).to_contain_text("compared unpaired")
