"""The pages show metrics as the registry describes them. Results are scripted, without Ray."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from dropworks.tasks import METRICS
from dropworks_service.auth import login_links
from tests.support.sweeps import Stage, runs_of, small_sweep


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("changes", "shown", "axis"),
    [
        ({}, "25.00%", "Error"),
        ({"unit": "number", "direction": "higher"}, "0.2500", "Error (higher is better)"),
    ],
)
def test_units_and_directions_come_from_the_registry(
    page, service, client, monkeypatch, changes, shown, axis
):
    monkeypatch.setitem(METRICS, "error", replace(METRICS["error"], **changes))
    sweep = client.submit(small_sweep([1, 8], seeds=[0, 1]))
    stage = Stage(service, lambda spec: 0.25 / spec["dropout"]["samples"])
    stage.drain()
    assert stage.driver(sweep).request("POST", "/conclude").json()
    page.goto(login_links.link(service.url, service.settings.admin_token()))
    expect(page.get_by_role("cell", name=shown).first).to_be_visible()

    page.goto(runs_of(client, sweep)[0].links.page)
    expect(page.locator("#figures")).to_contain_text("Validation error")
    expect(page.locator("#figures")).to_contain_text(shown)
    expect(page.locator('figure[data-name="error"] .ytitle')).to_have_text(axis)

    page.goto(sweep.get().links.page)
    expect(page.locator("#ranking")).to_contain_text(shown)
    expect(page.get_by_role("region", name="Verdict")).to_contain_text(shown)
    curves = page.locator('figure[data-name="val_error-by-epochs"]')
    expect(curves.locator(".legendtext")).to_have_count(2)
