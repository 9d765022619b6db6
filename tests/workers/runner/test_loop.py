"""A runner's loop, on a thread of this process, with a real server and real training."""

from itertools import cycle

import httpx
import pytest

from dropworks.client import ApiError
from dropworks.plugins import registry
from dropworks.plugins.description import source_key
from dropworks.protocol import token_key
from dropworks_workers.runner import loop
from tests.support.plugins import plugin_file
from tests.support.proxy import Answer
from tests.support.records import untimed
from tests.support.runners import working
from tests.support.servers import log_of, small, until


def ended(handle, runner):
    until(lambda: runner.done() or not handle.get().status.active, timeout=60)
    state = handle.get()
    return state.status, state.attempt, [metrics.epoch for metrics in handle.metrics()]


@pytest.mark.parametrize("foreign", [[408, 429], [404, 401, 200]])
def test_no_answer_of_a_proxy_costs_a_claim_or_a_report(service, client, proxy, config, foreign):
    answers = cycle([None, *map(Answer, foreign)])
    proxy.intercept = lambda _: next(answers)
    handles = [client.submit(small(training={"epochs": 5})) for _ in range(2)]
    with working(service, config) as runner:
        for handle in handles:
            assert ended(handle, runner) == ("succeeded", 1, [1, 2, 3, 4, 5])


def test_a_report_that_can_never_pass_ends_the_attempt_with_the_cause(
    service, client, proxy, config
):
    answers = iter([None, Answer(413)])
    proxy.intercept = lambda _: next(answers, None)
    handle = client.submit(small())
    with working(service, config) as runner:
        assert ended(handle, runner) == ("succeeded", 2, [1, 2])
    assert f"a report did not get through: {proxy.url}/worker answered with HTTP 413" in log_of(
        handle
    )


def test_a_runner_that_the_server_refuses_fails_with_the_cause(service, config):
    service.storage.write(token_key(config.id), b"another server's")
    with pytest.raises(ApiError, match="own Ray Jobs"):
        loop.work(config)


def test_work_waits_for_the_storage_at_no_cost_and_then_goes_on(service, client, http, config):
    def storage_is_healthy():
        return httpx.get(f"{service.url}/healthz").json()["storage"]

    service.settings.max_retries = 0
    service.storage.write("experiments", b"A file is in the way of the folder.")
    handles = [client.submit(small()) for _ in range(2)]
    with working(service, config) as runner:
        # A probe succeeds here, so the runner tries again, after a pause.
        until(lambda: runner.done() or log_of(handles[0]).count("was stopped") >= 2)
        assert "to the storage" in log_of(handles[0])
        until(lambda: not storage_is_healthy())
        until(lambda: "dropworks_storage_up 0.0" in http.get(f"{service.url}/metrics").text)
        assert handles[1].get().attempt == 0

        service.storage.delete("experiments")
        for handle in handles:
            status, _, epochs = ended(handle, runner)
            assert (status, epochs) == ("succeeded", [1, 2])
        assert storage_is_healthy()


def test_gpu_memory_is_freed_once_there_is_no_work_and_not_before(
    service, client, proxy, config, monkeypatch
):
    handles, freed = [client.submit(small()) for _ in range(2)], []

    def free_gpu_memory():
        freed.append([handle.get().status for handle in handles])

    monkeypatch.setattr(loop, "free_gpu_memory", free_gpu_memory, raising=False)
    with working(service, config):
        until(lambda: sum(request.path.endswith("/claim") for request in proxy.requests) > 3)
    assert freed == [["succeeded", "succeeded"]]


def test_a_failing_plugin_fails_its_experiment_at_once_and_leaves_the_runner_fit(
    service, client, config, tmp_path
):
    def submit(*edits):
        client.add_plugins(plugin_file(tmp_path, *edits))
        handle = client.submit(small(model={"name": "tiny"}, dropout={"method": "jitter"}))
        del registry.by_hash[handle.get().spec["plugins"][0]["sha256"]]  # as on another machine
        return handle

    def in_forward(line):
        return "        return features", f"        {line}\n        return features"

    here = tmp_path / "only on the user's machine"
    here.touch()
    spoil = "torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False)"
    before = client.submit(small())
    failing = {
        "FileNotFoundError": submit(("import torch\n", f"import torch; open({str(here)!r})\n")),
        "ValueError: a\\x00\\ud800": submit(in_forward(r"raise ValueError('a\0\ud800')")),
        "SystemExit: 3": submit(in_forward(f"{spoil}; raise SystemExit(3)")),
    }
    lost = submit()
    service.storage.write(source_key(lost.get().spec["plugins"][0]["sha256"]), b"damaged")
    healthy = submit(("import torch\n", f"import torch; {spoil}\n"))
    after = client.submit(small())
    here.unlink()
    with working(service, config) as runner:
        for cause, handle in failing.items():
            assert ended(handle, runner) == ("failed", 1, [])
            assert cause in log_of(handle)
            assert 'my_work.py", line' in log_of(handle)
            assert "dropworks/training" not in log_of(handle)
        assert ended(lost, runner) == ("failed", 1, [])
        assert "missing or damaged" in log_of(lost)
        assert ended(healthy, runner) == ended(after, runner) == ("succeeded", 1, [1, 2])
    assert untimed(*after.metrics()) == untimed(*before.metrics())
