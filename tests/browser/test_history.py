"""The pages that need no training, on a server without Ray."""

import csv

import pytest
from playwright.sync_api import expect

from dropworks.spec import ExperimentSpec
from dropworks_service.auth import login_links
from tests.support.servers import small

MARKUP = "<img src=x onerror=alert(1)> & co"


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def page(service, page):
    page.goto(login_links.link(service.url, service.settings.admin_token()))
    return page


def names(page):
    return page.locator("td.wide > a")


def test_the_history_is_filtered_ordered_paged_and_exported(page, service, client, refusals):
    expect(page.get_by_text("No experiments yet")).to_be_visible()
    for samples in (2, 16, 1, 8):
        client.submit(small(name=f"m{samples}", dropout={"samples": samples}))
    page.goto(f"{service.url}/?page_size=2")
    expect(names(page)).to_have_text(["m8", "m1"])

    page.keyboard.press("/")
    page.keyboard.type("spec.dropout.samples >= 2\n")
    expect(names(page)).to_have_text(["m8", "m16"])
    page.get_by_role("link", name="Samples").click()
    expect(names(page)).to_have_text(["m2", "m8"])
    page.get_by_role("link", name="Next").click()
    expect(names(page)).to_have_text(["m16"])
    page.get_by_role("button", name="Previous").click()
    expect(names(page)).to_have_text(["m2", "m8"])

    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["name"] for row in rows] == ["m2", "m8", "m16"]

    refusals.add(422)
    page.get_by_label("Filter").fill("name = 'm2' and spec.dropout.sample = 2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'spec.dropout.samples'")
    assert page.evaluate("document.activeElement.selectionStart") == len("name = 'm2' and ")


def test_users_text_stays_text_and_a_narrow_page_does_not_scroll_sideways(page, service, client):
    id = client.submit(small(name=MARKUP, tags=["<b>tag"])).id
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/queue", f"/experiments/{id}"):
        page.goto(service.url + path)
        expect(page.get_by_text(MARKUP).first).to_be_visible()
        expect(page.locator("main img, main b")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_waiting_experiment_is_paused_resumed_cancelled_and_deleted(
    page, service, client, refusals
):
    address = f"{service.url}/experiments/{client.submit(small()).id}"
    page.goto(address)
    expect(page.get_by_text("Waiting to train")).to_be_visible()
    for action, status in (("Pause", "paused"), ("Resume", "queued")):
        page.get_by_role("button", name=action).click()
        expect(page.locator(".facts .status")).to_have_text(status)
    for action in ("Cancel", "Delete"):
        page.get_by_role("button", name=action, exact=True).click()
        page.get_by_role("button", name=f"{action} it").click()
    expect(page.get_by_text("No experiments yet")).to_be_visible()

    refusals.add(404)
    page.goto(address)
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()


def test_a_sweep_without_results_says_so_until_it_is_cancelled(page, service, client):
    sweep = client.submit({"base": small(), "space": {"dropout.samples": {"values": [1, 8]}}})
    page.goto(f"{service.url}/sweeps/{sweep.id}")
    expect(page.get_by_label("Verdict")).to_contain_text("No verdict yet")
    expect(page.locator("figure")).to_have_count(0)
    sweep.cancel()
    expect(page.get_by_label("Verdict")).to_contain_text("No verdict:")


def test_a_copy_submits_the_same_spec(page, service, http):
    dropout = {"method": "malicious", "schedule": {"kind": "periodic", "rho": "1%"}}
    spec = small(name='a: "b" # c', tags=["null", "1e3"], dropout=dropout, optimizer={"lr": 1e-7})
    original = http.post("/experiments", json=spec).json()
    page.goto(f"{service.url}/submit?experiment={original['id']}")
    page.get_by_role("button", name="Submit experiment").click()
    page.wait_for_url("**/experiments/*")
    copy, _ = http.get("/experiments").json()["items"]
    assert copy["spec"] == original["spec"]


def test_a_bad_spec_is_explained_by_field_and_kept(page, service, refusals):
    refusals.add(422)
    text = "dataset: {name: digits}\ntraining: {epochs: 0}\ndropout: {sample: 8}"
    page.goto(f"{service.url}/submit")
    page.get_by_label("Spec").fill(text)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#problems li button")).to_have_text(["dropout.sample", "training.epochs"])
    page.get_by_role("button", name="training.epochs").click()
    page.keyboard.type("seed")
    page.reload()
    expect(page.get_by_label("Spec")).to_have_value(text.replace("epochs", "seed"))


def test_the_reference_describes_routes_and_specs(page, service):
    page.goto(f"{service.url}/docs")
    page.locator("summary", has_text="Submit Experiment").click()
    page.get_by_role("link", name="ExperimentSpec").first.click()
    fields = page.locator("#ExperimentSpec[open] td:first-child code")
    expect(fields).to_have_text(list(ExperimentSpec.model_fields))


def test_a_token_logs_in_at_the_page_that_was_asked_for(page, service, client, refusals):
    refusals.add(401)
    page.get_by_role("button", name="Log out").click()
    page.goto(f"{service.url}/queue")
    page.get_by_label("Token").fill(client.create_token("laptop").token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing runs or waits")).to_be_visible()
    expect(page.locator(".account")).to_contain_text("laptop")
    assert page.evaluate("document.cookie") == ""

    client.revoke_token("laptop")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
