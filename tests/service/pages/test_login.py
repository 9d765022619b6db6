import re
import time
from contextlib import contextmanager

import httpx
import pytest
from sqlalchemy import update

from dropworks_service.auth import login_links
from dropworks_service.database.tables import SessionRow
from dropworks_service.pages.rendering import PLOTLY_URL
from dropworks_service.pages.routes import PAGES
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.support.servers import small

QUEUE = "/api/v1/queue"
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def visitor(service):
    with httpx.Client(base_url=service.url, verify=False) as visitor:
        yield visitor


@contextmanager
def another(tmp_path, **settings):
    with running(ServerSettings(home=tmp_path / "other", **settings), trains=False) as service:
        yield service


def link(service):
    return login_links.link(service.url, service.settings.admin_token())


@sqlite_only
def test_pages_and_their_files_need_a_login_and_are_confined(service, visitor):
    paths = [*PAGES, "/static/api.js", PLOTLY_URL, "/openapi.json"]
    assert {visitor.get(path).status_code for path in paths} == {401}
    assert {visitor.get(path).status_code for path in ("/login", "/login/base.css")} == {200}
    visitor.get(link(service))
    assert {visitor.get(path).status_code for path in paths} == {200}
    assert "immutable" in visitor.get(PLOTLY_URL).headers["cache-control"]
    for path in (*PAGES, "/login"):
        policy = visitor.get(path).headers["content-security-policy"]
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


@sqlite_only
def test_neither_the_link_nor_the_cookie_is_a_token(service, visitor):
    cookie = visitor.get(link(service)).headers["set-cookie"]
    assert service.settings.admin_token() not in link(service) + cookie
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    for secret in (*visitor.cookies.values(), link(service).partition("=")[2]):
        assert visitor.get(QUEUE, headers={"Authorization": f"Bearer {secret}"}).status_code == 401
    assert visitor.post("/api/v1/tokens/x", headers={"Origin": service.url}).status_code == 403


@sqlite_only
def test_an_old_altered_or_foreign_link_is_refused(service, visitor, monkeypatch):
    with monkeypatch.context() as patch:
        earlier = time.time() - login_links.MINUTES * 60 - 1
        patch.setattr(time, "time", lambda: earlier)
        old = link(service)
    prolonged = re.sub(r"=\d+", "=9999999999", old)
    for url in (
        old,
        prolonged,
        login_links.link(service.url, "another"),
        "/login?code=é",
        "/login?code=",
    ):
        answer = visitor.get(url)
        assert (answer.status_code, "expired" in answer.text) == (401, True)
    assert not visitor.cookies


def test_a_session_is_its_tokens_in_every_process_until_that_is_revoked(
    visitor, client, database_url, tmp_path
):
    visitor.post("/login", data={"token": f" {client.create_token('laptop').token}\n"})
    with another(tmp_path, database_url=database_url) as second:
        url, origin = f"{second.url}/api/v1/experiments", {"Origin": second.url}
        assert visitor.post(url, json=small(), headers=origin).json()["owner"] == "laptop"
        client.revoke_token("laptop")
        assert visitor.get(url).status_code == visitor.get(QUEUE).status_code == 401


def test_a_session_ends_at_logout_and_with_age(service, visitor):
    visitor.get(link(service))
    copy = dict(visitor.cookies)
    visitor.post("/logout", headers={"Origin": service.url})
    assert not visitor.cookies
    assert httpx.get(service.url + QUEUE, cookies=copy, verify=False).status_code == 401

    visitor.get(link(service))
    with service.database.write() as connection:
        connection.execute(update(SessionRow).values(expires_at=time.time() - 60))
    assert visitor.get(QUEUE).status_code == 401


@sqlite_only
def test_two_servers_on_one_host_keep_their_own_sessions(service, visitor, tmp_path):
    with another(tmp_path, token=service.settings.admin_token()) as other:
        visitor.get(link(service))
        assert visitor.get(other.url + QUEUE).status_code == 401
        visitor.get(link(other))
        assert visitor.get(QUEUE).status_code == visitor.get(other.url + QUEUE).status_code == 200
        visitor.post(f"{other.url}/logout", headers={"Origin": other.url})
        assert visitor.get(QUEUE).status_code == 200


@sqlite_only
def test_a_write_with_a_cookie_must_come_from_the_servers_own_pages(service, visitor):
    visitor.get(link(service))
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        for path in ("/api/v1/experiments", "/logout"):
            assert visitor.post(path, json=small(), headers=headers).status_code == 403
    assert visitor.get("/api/v1/experiments").json()["items"] == []


@sqlite_only
def test_the_form_leads_only_to_this_server_and_repeats_no_token(service, visitor):
    refused = visitor.post("/login", data={"token": "dw_mistyped", "next": '/"><i>'})
    assert refused.status_code == 401
    assert "dw_mistyped" not in refused.text
    assert "<i>" not in refused.text
    away = ["//a.example", "/\\a.example", "/\t/a.example", "https://a.example"]
    for wanted, reached in ({"/?filter=x": "/?filter=x"} | dict.fromkeys(away, "/")).items():
        form = {"token": service.settings.admin_token(), "next": wanted}
        assert visitor.post("/login", data=form).headers["location"] == reached


@sqlite_only
def test_an_unknown_address_gets_a_page_in_a_browser_and_a_problem_elsewhere(visitor):
    assert "no page" in visitor.get("/nowhere", headers={"Accept": "text/html"}).text
    assert visitor.get("/nowhere").json()["status"] == 404
