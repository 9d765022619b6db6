"""The pages behind nginx, below a path that the proxy strips or keeps."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from dropworks.client import Client
from dropworks_service.auth import login_links
from dropworks_service.queue import cluster
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.support.homes import silent_ray
from tests.support.programs import need
from tests.support.servers import free_port, small, until

NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port};
    location {prefix}/ {{ proxy_pass {target}; proxy_set_header Host $http_host; }}
    location / {{ return 410; }}
  }}
}}
"""


@contextmanager
def nginx(folder, **values):
    need({"nginx": shutil.which("nginx")})
    (folder / "nginx.conf").write_text(NGINX.format(**values))

    def listens():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", values["port"])):
            return True

    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(listens)
            yield
        finally:
            process.terminate()


@pytest.fixture(
    params=[("/lab/dropworks", "/"), ("/lab/dropworks", ""), ("/experiments", "/")],
    ids=["stripped", "kept", "like-a-page"],
)
def service(request, tmp_path):
    """Its Ray never answers, so what is submitted stays queued."""
    (prefix, strip), port, inner = request.param, free_port(), free_port()
    url = f"http://127.0.0.1:{port}{prefix}"
    with (
        silent_ray() as ray,
        running(ServerSettings(home=tmp_path, url=url, ray_address=ray), port=inner) as service,
        nginx(tmp_path, port=port, prefix=prefix, target=f"http://127.0.0.1:{inner}{strip}"),
    ):
        with service.database.write() as connection:
            cluster.saw_ray(connection, Capacity((Node(4, 0),)), "head", None)
        yield service


@pytest.fixture
def client(service):
    with Client(service.url, service.settings.admin_token()) as client:
        yield client


def stays_below(page, url):
    addresses = page.evaluate("[...document.links].map((link) => link.href)")
    assert [each for each in [page.url, *addresses] if not each.startswith(f"{url}/")] == []


def test_a_whole_visit_stays_below_the_prefix(service, client, page, refusals):
    url, requested = service.url, []
    refusals.update((401, 404))
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{url}/submit?example=experiment")
    stays_below(page, url)
    page.get_by_label("Token").fill(service.settings.admin_token())
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Submit experiment").click()
    expect(page.locator(".facts .status")).to_have_text("queued")
    [first] = client.experiments()
    assert page.url == first.links.page
    assert [cookie["path"] for cookie in page.context.cookies()] == [urlsplit(url).path]

    client.experiment(first.id).pause()  # Only the event stream tells the page.
    expect(page.locator(".facts .status")).to_have_text("paused")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".facts .status")).to_have_text("queued")
    stays_below(page, url)

    space = {"dropout.samples": {"values": [1, 4]}}
    sweep = client.submit({"name": "below", "base": small(), "space": space})
    for name, content in [("Queue", first.name), ("API", "ExperimentSpec"), ("Sweeps", "below")]:
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(page.get_by_role("main")).to_contain_text(content)
        expect(page.locator("[aria-current=page]")).to_have_text(name)
        stays_below(page, url)
    page.get_by_role("link", name="below").click()
    expect(page.locator(".facts")).to_contain_text(sweep.id)
    stays_below(page, url)
    plotly = page.locator("meta[name=plotly]").get_attribute("content")
    assert page.evaluate("async (path) => (await fetch(path)).status", plotly) == 200

    page.goto(url)
    expect(page.get_by_role("link", name=first.name)).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert first.id in download.value.path().read_text()
    page.goto(f"{url}/queue/")
    assert page.url == f"{url}/queue"
    page.goto(f"{url}/nowhere")
    page.get_by_role("link", name="Go to the experiments").click()
    page.get_by_role("button", name="Log out").click()
    expect(page).to_have_url(f"{url}/login")
    assert page.context.cookies() == []
    page.goto(login_links.link(url, service.settings.admin_token()))
    expect(page.get_by_role("link", name=first.name)).to_be_visible()
    assert [each for each in requested if not each.startswith(url)] == []

    # Runners and the host's own commands come past the proxy.
    with Client(service.settings.url_file.read_text(), service.settings.admin_token()) as direct:
        assert direct.experiment(first.id).get().links.page == first.links.page
