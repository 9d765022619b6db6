import re

import httpx
import pytest
from sqlalchemy import select

from dropworks.client import ApiError, Client
from dropworks.protocol import Shape
from dropworks.spec.documents import MAX_BYTES
from dropworks_service.database.tables import TokenRow
from dropworks_service.queue import jobs
from tests.support.servers import small


def test_every_documented_route_but_health_needs_a_token(service, http):
    paths = http.get(f"{service.url}/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
    assert len(paths) > 15
    with httpx.Client(base_url=service.url, verify=False) as stranger:
        for path, methods in paths.items():
            for method in methods:
                for headers in ({}, {"Authorization": "Bearer dw_guessed"}):
                    response = stranger.request(method, re.sub("{.*?}", "x", path), headers=headers)
                    assert (response.status_code == 401) == (path != "/healthz"), path
                    assert "dw_guessed" not in response.text


def test_a_named_token_owns_its_work_is_stored_hashed_and_can_be_revoked(service, client):
    secret = client.create_token("lab").token
    with Client(service.url, secret) as lab:
        assert lab.submit(small()).get().owner == "lab"
        with pytest.raises(ApiError, match="Only the server's own token"):
            lab.create_token("spare")
        client.revoke_token("lab")
        with pytest.raises(ApiError, match="revoked"):
            lab.queue()
    with service.database.read() as connection:
        assert secret not in repr(connection.execute(select(TokenRow)).all())
    assert service.settings.token_file.stat().st_mode & 0o077 == 0


def test_a_runners_token_opens_its_own_routes_only(service, http):
    with service.database.write() as connection:
        _, token = jobs.add(connection, "runner", shape=Shape(workers=1, cpus=1, gpus=0))
    runner = {"Authorization": f"Bearer {token}"}
    assert http.get("/experiments", headers=runner).status_code == 401
    assert http.post(f"{service.url}/worker/claim").status_code == 401
    assert http.post(f"{service.url}/worker/retire", json={}, headers=runner).status_code == 204


def test_other_sites_and_foreign_hosts_are_refused(service, http):
    def post(**headers):
        return http.post("/experiments", json=small(), headers=headers).status_code

    assert post(Origin="https://elsewhere.example") == post(Origin="null") == 403
    assert post(Origin="http://127.0.0.1:1") == 403
    assert post(Host="elsewhere.example") == post(Host="localhost.elsewhere.example") == 400
    assert post(Origin=service.url) == post(Host="localhost:9") == 201


def test_input_past_a_limit_is_refused(http):
    chunked = (b"#" * 4096 for _ in range(MAX_BYTES // 4096 + 1))
    assert http.post("/experiments", content=b"#" * (MAX_BYTES + 1)).status_code == 413
    assert http.post("/experiments", content=chunked).status_code == 413
    assert "20 levels" in http.post("/experiments", content=b"[" * 1000).json()["detail"]
    assert "1000" in http.get("/experiments?page_size=1001").json()["detail"]


def test_prometheus_counts_experiments_and_requests(service, client, http):
    client.submit(small())
    text = http.get(f"{service.url}/metrics").text
    assert 'dropworks_experiments{status="queued"} 1.0' in text
    assert 'dropworks_request_seconds_count{handler="submit_experiment",status="201"} 1.0' in text
