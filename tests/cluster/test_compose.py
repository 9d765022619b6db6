import httpx
import pytest

from tests.cluster.compose import ROOT
from tests.support.servers import addresses

SECRETS = {
    "POSTGRES_PASSWORD": "the-password",
    "DROPWORKS_TOKEN": "the-admins-token",
    "DROPWORKS_RAY_TOKEN": "rays-token",
}
NODES = ("ray-head", "cpu-worker", "gpu-worker")


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(services, missing):
    with pytest.raises(ValueError, match=f"{missing} is missing"):
        services(**{name: value for name, value in SECRETS.items() if name != missing})


def test_every_service_is_checked_restarted_and_published_on_loopback_only(services):
    found = services(**SECRETS)
    assert set(found) == {"postgres", "api", *NODES}
    assert all(each["healthcheck"]["test"] and each["volumes"] for each in found.values())
    assert {each["restart"] for each in found.values()} == {"unless-stopped"}
    ports = [port for each in found.values() for port in each.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2


def test_rays_nodes_can_neither_reach_the_database_nor_act_as_the_admin(services):
    found = services(**SECRETS)
    for node in map(found.get, NODES):
        assert not node["networks"].keys() & found["postgres"]["networks"].keys()
        assert "the-password" not in str(node)
        assert "the-admins-token" not in str(node)


def test_workers_scale_and_the_gpu_worker_is_off_until_asked_for(services):
    for variables, replicas in [({}, [1, 0]), ({"CPU_WORKERS": "3", "GPU_WORKERS": "1"}, [3, 1])]:
        found = services(**SECRETS, **variables)
        assert [found[name]["deploy"]["replicas"] for name in NODES[1:]] == replicas


def test_the_image_is_given_what_the_package_is_built_from_and_no_more():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    let_in = {line.removeprefix("!") for line in lines if line.startswith("!")}
    packages = {path.parts[-3] for path in ROOT.glob("*/dropworks*/py.typed")}
    assert "*" in lines
    assert let_in == {"pyproject.toml", "constraints.txt", "README.md", *packages}


def test_the_services_stay_on_loopback_and_ray_asks_for_its_token(stack):
    processes = [process for each in stack.containers.values() for process in each.processes()]
    assert addresses(processes) == {"127.0.0.1"}

    jobs = stack.ray.base_url.join("/api/jobs/")
    assert httpx.get(jobs, trust_env=False).status_code == 401
    shown = stack.ray.get(jobs).raise_for_status().text
    shown += "".join(log.read_text() for log in stack.folder.glob("*.log"))
    for secret in (stack.password, stack.token, stack.ray_token, stack.s3.secret):
        assert secret not in shown
