"""What an experiment read reaches its row, its log and the terminal."""

from tests.core.data.samples import PETS, write
from tests.support.servers import small


def test_an_experiment_tells_what_it_read_and_left_out(server, tmp_path):
    server.client.add_dataset("torn", write(tmp_path, PETS | {"test/dog/empty.png": b""}))
    run = server.client.submit(small(dataset={"name": "torn", "image_size": 7, "train_limit": 10}))
    state = run.wait(timeout=180)
    assert state.status == "succeeded", state.status_reason
    assert (state.data.train, state.data.val, state.data.test_counts) == (9, 1, [2, 3])
    left_out = "Left out: test/dog/empty.png (can't be decoded: it is empty)"
    assert {left_out, *state.data.lines()} <= {line.text for line in run.logs()}
    shown = [line.split() for line in server.command("show", run.id).stdout.splitlines()]
    start = shown.index(["class", "train", "val", "test"])
    assert shown[start : start + 4] == [
        ["class", "train", "val", "test"],
        *([*map(str, row)] for row in state.data.by_class()),
        left_out.split(),
    ]
    server.client.remove_dataset("torn")
