"""What the client makes of answers that a proxy, or some other server, gives."""

from urllib.parse import urlsplit

import pytest

from dropworks.client import ApiError, Client, Unreachable
from tests.support.proxy import Answer, Proxy

GATEWAYS_PROBLEM = b'{"title": "Forbidden", "status": 403, "detail": "No route"}'
FOREIGN = [Answer(404), Answer(200), Answer(302), Answer(403, GATEWAYS_PROBLEM, "application/json")]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def proxy(service):
    with Proxy(urlsplit(service.url).port) as proxy:
        yield proxy


@pytest.fixture
def client(service, proxy):
    with Client(proxy.url, service.settings.admin_token(), patience=60) as client:
        yield client


def answer_next(proxy, answers):
    left = iter(answers)
    proxy.intercept = lambda _: next(left, None)


def test_a_wrong_address_is_told_at_the_first_answer(client, proxy):
    for answer in FOREIGN:
        answer_next(proxy, [answer])
        words = f"{proxy.url} answered with HTTP {answer.status} .* check the address"
        with pytest.raises(Unreachable, match=words):
            client.queue()


def test_a_proxy_is_sat_out_when_it_is_busy_or_the_address_is_known_to_be_right(client, proxy):
    for answers in ([Answer(408), Answer(429)], FOREIGN):
        answer_next(proxy, answers)
        assert client.queue().waiting == 0

    answer_next(proxy, [Answer(413)])
    with pytest.raises(Unreachable, match="HTTP 413"):
        client.queue()
    proxy.requests.clear()
    with pytest.raises(ApiError, match="There is no experiment"):
        client.transport.request("GET", "/api/v1/experiments/e00000000000")
    assert len(proxy.requests) == 1
