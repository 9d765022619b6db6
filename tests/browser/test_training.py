"""Real training, followed in the pages and in the Ray dashboard."""

import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.servers import endless, small, until

SPEC = """
name: from the browser
dataset: {name: digits}
model: {name: mlp}
dropout: {method: malicious}
training: {epochs: 100000}
resources: {cpus_per_worker: 1}
"""
MARKUP = '<a href="/queue">x</a> &lt;'


@pytest.fixture(scope="module")
def sweep(shared_server):
    space = {"dropout.samples": {"values": [1, 4]}, "dropout.ratios": {"values": [0.3, 0.8]}}
    spec = {"name": "seen in the browser", "base": small(), "space": space, "seeds": [0, 1]}
    return shared_server.client.submit(spec).wait()


@pytest.fixture(scope="module")
def link(shared_server):
    return shared_server.command("token", "--link").stdout.strip()


@pytest.fixture
def page(server, page, link):
    page.goto(link)
    return page


def plot(page, name):
    return page.locator(f'figure[data-name="{name}"]')


def test_a_submitted_experiment_grows_its_curves_and_can_be_paused_and_forked(page, server):
    page.get_by_role("link", name="New experiment").click()
    page.get_by_label("Spec").fill(SPEC)
    page.get_by_role("button", name="Submit experiment").click()
    expect(page.get_by_role("heading", name="from the browser")).to_be_visible()
    titles = page.locator("figcaption h2")
    expect(titles).to_contain_text(["Loss", "Error", "Units that malicious dropout dropped"])

    def drawn():
        return plot(page, "loss").locator(".js-plotly-plot").evaluate("plot => plot.data[0].y")

    first = drawn()
    until(lambda: len(drawn()) > len(first))
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".facts .status")).to_have_text("paused")
    address = page.url.replace("/experiments", "/api/v1/experiments")
    losses = [
        epoch["train_loss"] for epoch in server.http.get(f"{address}/metrics").json()["items"]
    ]
    until(lambda: drawn() == losses)

    page.get_by_role("button", name="Fork").click()
    page.get_by_label("Changes").fill(f"{{name: forked, training: {{epochs: {len(losses) + 2}}}}}")
    page.get_by_role("button", name="Fork it").click()
    expect(page.get_by_role("link", name="Download model")).to_be_visible()
    expect(page.get_by_label("Log", exact=True)).to_contain_text("Result")
    assert drawn()[:-2] == losses
    server.http.post(f"{address}/cancel")


def test_a_sweep_shows_its_verdict_and_figures_which_can_be_saved(page, server, sweep):
    comparison = server.http.get(f"/api/v1/sweeps/{sweep.id}/comparison").json()
    page.keyboard.press("s")
    page.get_by_role("link", name=sweep.name).click()
    expect(page.get_by_label("Verdict")).to_contain_text(comparison["verdict"]["sentence"])
    means = [f"{row['mean']:.2%}" for row in comparison["items"]]
    expect(page.locator("#ranking td:nth-child(3)")).to_contain_text(means)
    expect(plot(page, "intervals").locator(".xerror")).to_have_count(4)
    expect(plot(page, "differences").locator(".point")).to_have_count(3)
    expect(plot(page, "val_error-by-seconds").locator(".scatterlayer .js-fill")).to_have_count(4)
    curves = plot(page, "val_error-by-epochs").locator(".js-plotly-plot")
    low, high = curves.evaluate("plot => plot.layout.yaxis.range")
    assert 0 < min(row["mean"] for row in comparison["items"]) - low < (high - low) / 10
    by_samples = plot(page, "val_error-by-dropout.samples")
    expect(by_samples.locator(".legendtext")).to_have_text(["ratios=0.3", "ratios=0.8"])

    page.get_by_label("Metric").select_option("Training loss")
    with page.expect_download() as download:
        plot(page, "train_loss-by-epochs").get_by_role("button", name="PNG").click()
    image = Image.open(io.BytesIO(download.value.path().read_bytes()))
    assert image.size == (1440, 840)
    assert len(image.getcolors(10**6)) > 100


def test_ticked_experiments_are_compared_and_labels_stay_text_in_plots(page, server, sweep):
    def relabel(route):
        comparison = route.fetch().json()
        next(row for row in comparison["items"] if not row["is_baseline"])["label"] = MARKUP
        route.fulfill(json=comparison)

    page.route("**/api/v1/comparison?*", relabel)
    page.goto(f"{server.url}/?filter=sweep_id = '{sweep.id}'")
    for samples in (4, 1):
        page.get_by_label(f"samples={samples} ratios=0.8 seed=0").check()
    page.get_by_role("button", name="Compare 2").click()
    expect(page.locator("#ranking tr", has_text="samples=4")).to_contain_text("baseline")
    expect(plot(page, "intervals").locator(".ytick", has_text=MARKUP)).to_be_visible()
    expect(plot(page, "val_error-by-epochs").locator(".legendtext").last).to_have_text(MARKUP)
    expect(page.locator("figure a")).to_have_count(0)


def test_the_ray_dashboard_has_each_job_under_its_name_with_its_result(page, server, sweep):
    diverging = small(name="diverges", optimizer={"name": "sgd", "lr": 1e6})
    specs = endless(name="is cancelled"), small(name="succeeds"), diverging
    cancelled, succeeded, failed = map(server.client.submit, specs)
    until(cancelled.metrics)
    server.until_job_is(cancelled, "RUNNING")
    cancelled.cancel()
    jobs = [
        (server.client.sweep(sweep.id), "SUCCEEDED", "vs baseline"),
        (cancelled, "STOPPED", "epoch"),
        (succeeded, "SUCCEEDED", "Result (epoch 2)"),
        (failed, "FAILED", "training diverged"),
    ]
    for handle, status, _ in jobs:  # the dashboard reads a Job's log once, when its page opens
        server.until_job_is(handle, status)

    page.goto(succeeded.get().links.page)
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Ray dashboard").click()
    ray = popup.value
    assert ray.url == succeeded.get().links.dashboard
    ray.get_by_role("textbox", name="Token").fill(server.command("token", "--ray").stdout.strip())
    ray.get_by_role("button", name="Submit").click()
    expect(ray.get_by_role("main")).to_contain_text("Result (epoch 2)")
    ray.get_by_role("link", name="Jobs").first.click()
    for handle, status, _ in jobs:
        name = handle.get().name
        row = ray.get_by_role("row").filter(has=ray.get_by_role("cell", name=name, exact=True))
        ray.get_by_role("textbox", name="Name").fill(name)
        expect(row).to_contain_text(status)
    for handle, _, result in jobs:
        links = handle.get().links
        ray.goto(links.dashboard)
        expect(ray.get_by_text(links.dashboard.rpartition("/")[2]).first).to_be_visible()
        expect(ray.get_by_role("main")).to_contain_text(result)
        log = server.ray_job(handle, "/logs")["logs"].splitlines()
        # Ray adds two lines of its own at the start.
        assert log[2:-3] == [line.text for line in handle.logs()]
        assert log[-1] == links.page


def test_the_link_that_serve_prints_holds_no_token(server):
    log = server.log.read_text()
    assert re.search(rf"{server.url}/login\?code=\S+", log)
    assert server.token not in log
