import pytest

from dropworks.client import ApiError, Client
from tests.support.servers import small


def test_the_homes_token_does_not_go_to_an_address_that_was_merely_given(service, monkeypatch):
    monkeypatch.setenv("DROPWORKS_HOME", str(service.settings.home))
    with pytest.raises(ApiError, match="Send `Authorization"):
        Client(service.url).queue()


def test_the_history_is_paged_through_and_ids_can_be_cut_short(client, monkeypatch):
    monkeypatch.setattr("dropworks.client.client.MAX_PAGE_SIZE", 2)
    ids = [client.submit(small()).id for _ in range(5)]
    assert [run.id for run in client.experiments()] == ids[::-1]
    assert client.experiment(ids[0][:9]).id == ids[0]
