"""What the server does with plugins. Their source here would fail if anything ran it."""

import hashlib
import json
from contextlib import contextmanager

import httpx
import pytest

from dropworks.client import ApiError, Client
from dropworks.plugins.description import Plugin
from dropworks.spec import SpecError
from dropworks_service import plugins
from dropworks_service.errors import Forbidden
from dropworks_service.experiments.forks import changed_spec
from tests.support.servers import small

NET = {"kind": "model", "name": "net", "description": "Mine.", "settings": {"ratios": [0.2]}}
WIDTH = {"width": {"type": "number", "default": 1.0}}
NOISE = {"kind": "method", "name": "noise", "settings": WIDTH}
POINTS = {"kind": "dataset", "name": "points"}
MINE = small(model={"name": "net"}, dropout={"method": "noise"}, dataset={"name": "points"})
FORGED = [NET | {"file": "other.py", "sha256": "f" * 64}]


def put(http, *described, file="work.py", version=1, **options):
    body = {"source": f"raise SystemExit({version})\n", "plugins": described}
    return http.put(f"/plugins/{file}", json=body, **options)


def sha256(version):
    return hashlib.sha256(f"raise SystemExit({version})\n".encode()).hexdigest()


def versions(spec):
    return {each["name"]: each["sha256"] for each in spec["plugins"]}


@contextmanager
def refused(status, message):
    with pytest.raises(ApiError, match=message) as caught:
        yield
    assert caught.value.status == status


def test_an_edited_file_replaces_its_definitions_and_every_source_stays(http, client, service):
    assert put(http, *FORGED, NOISE).status_code == 200
    assert {(each.file, each.sha256) for each in client.plugins()} == {("work.py", sha256(1))}
    put(http, NET, POINTS, version=2)
    assert [(each.name, each.sha256) for each in client.plugins()] == [
        ("points", sha256(2)),
        ("net", sha256(2)),
    ]
    with refused(404, "net comes from work.py"):
        client.remove_plugins("net")
    with refused(404, "did you mean 'work.py'"):
        client.remove_plugins("work")
    client.remove_plugins("some/folder/work.py")
    assert client.plugins() == []
    for version in (1, 2):
        source = service.storage.read(f"plugins/{sha256(version)}.py")
        assert source == f"raise SystemExit({version})\n".encode()


def test_only_the_admins_token_changes_plugins(http, client, service):
    put(http, NET)
    service.settings.allow_plugins = True
    token = client.create_token("ada").token
    as_ada = {"headers": {"Authorization": f"Bearer {token}"}}
    assert put(http, NOISE, **as_ada).status_code == 403
    assert http.delete("/plugins/work.py", **as_ada).status_code == 403
    assert httpx.put(f"{service.url}/api/v1/plugins/work.py").status_code == 401
    with Client(service.url, token) as ada:
        assert [each.name for each in ada.plugins()] == ["net"]
        assert versions(ada.submit(small(model={"name": "net"})).get().spec) == {"net": sha256(1)}


def test_a_shared_server_takes_plugins_only_if_its_operator_allows_it(http, client, service):
    put(http, NET)
    client.create_token("ada")
    for answer in (put(http, NOISE), http.delete("/plugins/work.py")):
        assert answer.status_code == 403
        assert "has named tokens" in answer.text
        assert "DROPWORKS_ALLOW_PLUGINS=true" in answer.text
    client.revoke_token("ada")
    service.settings.allowed_hosts = ["localhost", "::1"]
    assert put(http, NOISE).status_code == 200

    for holder, name, value, sign in (
        (service, "on_loopback", False, "listens beyond loopback"),
        (service.settings, "ray_address", "http://127.0.0.1:1", "uses an external Ray"),
        (service.settings, "allowed_hosts", ["lab.example"], "host name lab.example"),
        (service.settings, "url", "https://lab.example/dw", "host name lab.example"),
        (service.settings, "worker_url", "http://api:8470", "host name api"),
    ):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(holder, name, value)
            with pytest.raises(Forbidden, match=sign):
                plugins.check_allowed(service)
            patch.setattr(service.settings, "allow_plugins", True)
            plugins.check_allowed(service)


def test_bad_files_are_refused_and_change_nothing(http, client, service):
    put(http, NET, file="first.py")
    service.settings.data_dir.mkdir(parents=True, exist_ok=True)
    (service.settings.data_dir / "points").mkdir()
    many = [NOISE | {"name": f"noise{number}"} for number in range(200)]
    model = NET | {"name": "other"}
    for described, status, message in (
        ([NET], 409, "already comes from first.py"),
        ([POINTS], 409, "already a data set 'points'"),
        (many, 409, "up to 200 plugins"),
        ([], 422, "at least 1 item"),
        ([NOISE, NOISE], 422, "listed twice"),
        ([NET | {"name": "mlp"}], 422, "built in"),
        ([NOISE | {"name": "malicious"}], 422, "built in"),
        ([POINTS | {"name": "cifar10"}], 422, "built in"),
        ([NET | {"name": "timm/resnet18"}], 422, "should match pattern"),
        ([model | {"settings": {}}], 422, "ratios: is required"),
        ([model | {"settings": {"ratios": [0.2], "optimizer": "magic"}}], 422, "magic"),
        ([NOISE | {"settings": {"width": 3}}], 422, "can't use"),
        ([NOISE | {"description": "\0"}], 422, "NUL"),
        ([NOISE | {"settings": {"width": {"default": "x" * 20_000}}}], 422, "16 KiB"),
    ):
        answer = put(http, *described)
        assert answer.status_code == status, answer.text
        assert message in answer.json()["detail"]
    assert put(http, NOISE, file="work.txt").status_code == 422
    assert put(http, NOISE, version="0" * 2**20).status_code == 413
    assert http.put("/plugins/work.py", content=b"\xff{").status_code == 422
    assert [each.file for each in client.plugins()] == ["first.py"]
    assert service.storage.names("plugins") == [f"{sha256(1)}.py"]


def test_the_catalog_and_the_errors_know_plugins_names(http, client):
    put(http, NET, NOISE, POINTS)
    assert (client.models()[-1].name, client.models()[-1].ratios) == ("net", [0.2])
    assert client.datasets()[-1].source == client.dataset("points").source == "plugin"
    for changes, message in (
        ({"model": {"name": "nett"}}, "did you mean 'net'"),
        ({"dataset": {"name": "point"}}, "did you mean 'points'"),
        ({"dropout": {"method": "noisy"}}, "did you mean 'noise'"),
        ({"dropout": {"method": "noise", "width": "wide"}}, "dropout.width: should be a valid"),
        ({"dropout": {"width": 2}}, "applies only with method: noise"),
    ):
        with refused(422, message):
            client.submit(small(**changes))
    assert http.post("/datasets?name=points", content=b"").status_code == 409
    assert http.delete("/datasets/points").status_code == 409


def test_a_spec_gets_the_latest_versions_whatever_it_lists(http, client):
    with refused(422, "not a known model"):
        client.submit(small(model={"name": "net"}, plugins=FORGED))
    put(http, NET, NOISE, POINTS)
    assert client.submit(small(plugins=FORGED)).get().spec["plugins"] == []
    first = client.submit(MINE | {"plugins": FORGED})
    spec = first.get().spec
    assert versions(spec) == dict.fromkeys(["points", "net", "noise"], sha256(1))
    assert client.submit(spec).get().spec == spec

    put(http, NET, NOISE, POINTS, version=2)
    assert set(versions(client.submit(spec).get().spec).values()) == {sha256(2)}
    client.remove_plugins("work.py")
    assert first.get().spec == spec
    with refused(422, "not a known model"):
        client.submit(spec)


def test_a_sweep_keeps_the_versions_of_the_plugins_that_it_names(http, client):
    sweep = {
        "base": small(model={"name": "net"}, plugins=FORGED),
        "space": {"dropout.method": {"values": ["noise"]}, "dropout.width": {"values": [1, 2]}},
    }
    put(http, NET, NOISE, POINTS)
    handle = client.submit(sweep)
    spec = handle.get().spec
    assert versions(spec["base"]) == {"net": sha256(1), "noise": sha256(1)}
    assert client.submit(spec).get().spec == spec
    for part in ({"space": {"plugins": {"values": [FORGED]}}}, {"baseline": {"plugins": FORGED}}):
        with refused(422, "is not a field of an experiment"):
            client.submit(sweep | part)

    client.remove_plugins("work.py")
    handle.pause()
    handle.resume()
    runs = [versions(run.spec) for run in client.experiments(f"sweep_id = '{handle.id}'")]
    assert sorted(runs, key=len) == [{"net": sha256(1)}, *[versions(spec["base"])] * 2]
    assert "noise" in json.dumps(http.get(f"/sweeps/{handle.id}/comparison").json())


def test_a_fork_keeps_its_parents_versions_unless_it_names_something_new(http, client):
    put(http, NET, NOISE)
    parent = client.submit(small(model={"name": "net"}, dropout={"method": "noise"})).get().spec
    later = NET, NOISE, NOISE | {"name": "hiss", "settings": {}}, POINTS | {"name": "digits"}
    added = [Plugin.parse(each | {"sha256": sha256(2)}) for each in later]

    def fork(changes, added=added):
        return versions(changed_spec(parent, changes, added).model_dump())

    assert fork({"plugins": FORGED, "dropout": {"method": "noise", "width": 2}}) == versions(parent)
    assert fork({"plugins": None}, added=[]) == versions(parent)
    assert fork({"dropout": {"method": "hiss"}}) == {"net": sha256(1), "hiss": sha256(2)}
    assert fork({"dropout": {"method": "standard"}}) == {"net": sha256(1)}
    with pytest.raises(SpecError, match="not a known method"):
        fork({"plugins": [added[2].model_dump()], "dropout": {"method": "hiss"}}, added=[])
