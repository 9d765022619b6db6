"""Requests that Schemathesis makes up from our own OpenAPI, valid or not, never get a 5xx.

For a longer search, set FUZZ_EXAMPLES to the number of requests for each operation and mode.
"""

import os
import random
from collections import Counter

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

from dropworks_service.database.tables import EpochRow
from tests.support import histories
from tests.support.servers import small

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "8"))


def draw(operation, mode):
    cases = []

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=[*HealthCheck])
    @given(operation.as_strategy(generation_mode=mode))
    def keep(case):
        cases.append(case)

    keep()
    return cases


@pytest.fixture(scope="module")
def cases():
    """Drawing takes longer than sending, so both engines get the same ones."""
    return []


def test_no_request_gets_a_server_error(database, service, client, http, cases):
    histories.fill(database, rows := list(histories.rows(20)))
    histories.fill(database, histories.curve(rows[0]["id"], 3), EpochRow)
    sweep = client.submit({"base": small(), "space": {"dropout.samples": {"values": [1, 2]}}})
    real = {"experiments": [row["id"] for row in rows], "sweeps": [sweep.pause().id]}
    if not cases:
        schema = schemathesis.openapi.from_dict(http.get(f"{service.url}/openapi.json").json())
        # Without Ray, health is rightly 503.
        for operation in schema.exclude(path="/healthz").get_all_operations():
            for mode in schemathesis.GenerationMode:
                cases += draw(operation.ok(), mode)

    pick, statuses, failures = random.Random(0).choice, Counter(), []
    headers = {"Authorization": http.headers["Authorization"]}
    # Reads come first, while nothing is queued whose events would never end.
    for case in sorted(
        cases, key=lambda case: ["GET", "POST", "PUT", "DELETE"].index(case.method.upper())
    ):
        if "{id}" in case.path and pick([True, True, False]):
            case.path_parameters["id"] = pick(real[case.path.split("/")[3]])
        response = case.call(service.url, headers=headers, timeout=10)
        statuses[response.status_code] += 1
        if response.status_code >= 500:
            failures.append(case.as_curl_command())
    assert failures == []
    assert {200, 201, 204, 404, 409, 422} <= set(statuses), statuses
