import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import need

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


# Playwright holds this thread's event loop, which other modules' tests may need.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need({"Chromium": program})
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser


@pytest.fixture
def refusals():
    """The HTTP statuses that a test provokes. Chromium logs each as an error."""
    return set()


@pytest.fixture
def page(browser, refusals):
    """A page on which any other error, or a request beyond loopback, fails the test."""
    errors, urls = [], []

    def note(line):
        # Ray's pages, whose routes follow a #, log each probe for a service that isn't there.
        if line.type == "error" and "/#/" not in line.page.url:
            errors.append(line.text)

    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", note)
        context.on("weberror", lambda failure: errors.append(failure.error.stack))
        context.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
        yield context.new_page()
    provoked = re.compile(f"responded with a status of ({'|'.join(map(str, refusals))}) ")
    assert [error for error in errors if not provoked.search(error)] == []
    assert {urlsplit(url).hostname for url in urls if not url.startswith("data:")} == {"127.0.0.1"}
