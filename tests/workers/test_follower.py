import io
from itertools import cycle

import pytest

from dropworks.protocol import JOB_VARIABLE
from dropworks.schemas import Status
from dropworks_service import experiments
from dropworks_service.queue import states
from dropworks_workers import follower
from tests.support.proxy import Answer
from tests.support.servers import small


@pytest.mark.timeout(60)
def test_a_follower_sits_out_a_balancers_answers(service, client, proxy, new_job, monkeypatch):
    """A sweep's driver is a follower too, and all of its calls take the same connection."""
    id = client.submit(small()).id
    with service.database.write() as connection:
        row = states.move(connection, experiments.get(connection, id), Status.FAILED, "diverged")
    monkeypatch.setenv(JOB_VARIABLE, new_job("follower", work=row).model_dump_json())
    monkeypatch.setattr("os.nice", lambda _: None)
    answers = cycle([Answer(404), Answer(429), Answer(200), None])
    proxy.intercept = lambda _: next(answers)

    with pytest.raises(SystemExit):
        follower.main(log := io.StringIO())
    assert "Failed: diverged" in log.getvalue()
    assert [request.path for request in proxy.requests] == ["/worker/events"] * 4
