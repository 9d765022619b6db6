from concurrent.futures import ThreadPoolExecutor

import pytest

from dropworks.client import ApiError
from tests.support.servers import small

JSON = {"Content-Type": "application/json"}


def test_yaml_is_stored_with_every_default_filled_in(http):
    body = "name: no\ndataset: {name: digits}\noptimizer: {lr: 1e-3}"
    response = http.post("/experiments", content=body)
    assert response.status_code == 201
    found = http.get(f"/experiments/{response.json()['id']}").json()
    assert (found["name"], found["status"], found["owner"]) == ("no", "queued", "admin")
    assert found["spec"]["optimizer"]["lr"] == 0.001
    assert found["spec"]["resources"] == {"workers": 1, "cpus_per_worker": 4, "gpus_per_worker": 0}


def test_a_bad_spec_gets_a_problem_document_and_nothing_is_stored(http):
    bodies = {
        '"optimizer": {"lr": NaN}': "optimizer.lr",
        '"optimizer": {"lr": 1e999}': "optimizer.lr",
        '"name": "a", "name": "b"': "name",
        '"trainig": {}': "trainig",
        '"resources": {"gpus_per_worker": 99}': "resources.gpus_per_worker",
        '"resources": {"workers": 99, "gpus_per_worker": 1}': "resources",
    }
    for fault, field in bodies.items():
        body = '{"dataset": {"name": "digits"}, ' + fault + "}"
        response = http.post("/experiments", content=body, headers=JSON)
        assert response.status_code == 422
        assert response.headers["content-type"] == "application/problem+json"
        assert response.json()["errors"][0]["field"] == field
    assert "the cluster has 4 CPUs and 0 GPUs" in response.json()["detail"]
    assert http.get("/experiments").json()["items"] == []


def test_an_idempotency_key_makes_one_experiment_and_refuses_another_body(client):
    with ThreadPoolExecutor(4) as pool:
        ids = pool.map(lambda _: client.submit(small(), idempotency_key="k").id, range(4))
        assert len(set(ids)) == 1
    with pytest.raises(ApiError, match="Idempotency-Key") as refusal:
        client.submit(small(name="other"), idempotency_key="k")
    assert refusal.value.status == 422
    assert len(list(client.experiments())) == 1


def test_32_parallel_clients_see_no_error(client):
    def session(number):
        handle = client.submit(small(name=f"n{number}"))
        steps = handle.pause(), handle.resume(), handle.get(), handle.cancel()
        client.queue()
        return [state.status for state in steps]

    with ThreadPoolExecutor(32) as pool:
        histories = list(pool.map(session, range(32)))
    assert histories == [["paused", "queued", "queued", "cancelled"]] * 32


def test_the_queue_says_who_waits_for_what(client):
    first, second = (client.submit(small(resources={"cpus_per_worker": 3})) for _ in range(2))
    third, urgent = client.submit(small()), client.submit(small(priority=5))
    found = [(entry.id, entry.position, entry.status_reason) for entry in client.queue().items]
    assert found == [
        (urgent.id, 1, "waiting for its runner to start"),
        (first.id, 2, "waiting for its runner to start"),
        (second.id, 3, "waiting for 3 CPUs to come free"),
        (third.id, 4, f"waiting behind {second.id}, which is ahead in the queue"),
    ]
    assert third.get().status_reason == found[3][2]


def test_what_the_status_does_not_allow_is_a_conflict(client, http):
    handle = client.submit(small())
    path = f"/experiments/{handle.id}"
    for refused in (http.delete(path), http.get(f"{path}/model"), http.post(f"{path}/fork")):
        assert refused.status_code == 409
    handle.pause()
    assert handle.cancel().status == handle.cancel().status == "cancelled"
    for action in ("pause", "resume"):
        assert http.post(f"{path}/{action}").status_code == 409
    handle.delete()
    assert http.get(path).status_code == 404


def test_a_stream_goes_on_after_the_last_event_received(client, http):
    handle = client.submit(small())
    handle.pause()
    path = f"/experiments/{handle.id}/events"
    first = http.get(path).text
    handle.cancel()
    last_id = first.split("id: ")[-1].partition("\n")[0]
    second = http.get(path, headers={"Last-Event-ID": last_id}).text
    assert "Paused: " in first
    assert "Paused: " not in second
    assert "Cancelled: " in second


def test_a_name_that_no_data_set_has_is_refused_at_submission(client):
    with pytest.raises(ApiError, match=r"dataset\.name: .*did you mean 'digits'") as refusal:
        client.submit(small(dataset={"name": "digts"}))
    assert refusal.value.status == 422
    assert not list(client.experiments())
