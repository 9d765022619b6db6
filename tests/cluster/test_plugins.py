"""Plugins on a cluster whose nodes share nothing but S3."""

import pytest

from dropworks.client import ApiError
from tests.support.plugins import plugin_file
from tests.support.servers import small

pytestmark = pytest.mark.timeout(600)


def test_both_nodes_get_a_plugin_without_a_restart(stack, tmp_path):
    noting = f"open('{tmp_path}/pid-%d' % os.getpid(), 'w').close()"
    file = plugin_file(tmp_path, ("import dropworks\n", f"import dropworks, os\n{noting}\n"))
    with pytest.raises(ApiError, match="uses an external Ray"):
        stack.client.add_plugins(file)
    stack["api"].restart(DROPWORKS_ALLOW_PLUGINS="true")
    two = {"workers": 2}
    warm_up = stack.client.submit(small(resources=two))
    assert stack.ended(warm_up).status == "succeeded"
    nodes = ("cpu-worker", "second-cpu-worker")
    already_up = [{process.pid for process in stack[node].processes()} for node in nodes]

    stack.client.add_plugins(file)
    mine = small(model={"name": "tiny"}, dropout={"method": "jitter"}, resources=two)
    state = stack.ended(stack.client.submit(mine))
    assert (state.status, state.attempt) == ("succeeded", 1), state.status_reason
    ran_it = {int(path.name.removeprefix("pid-")) for path in tmp_path.glob("pid-*")}
    assert [len(pids & ran_it) for pids in already_up] == [1, 1]
    assert stack["api"].process.pid not in ran_it
    stack.client.remove_plugins(file)
