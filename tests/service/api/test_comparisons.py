from dropworks.models import catalog
from tests.support.sweeps import Stage, runs_of, small_sweep


def test_the_history_of_a_removed_plugins_model_still_compares(service, client, monkeypatch):
    document = small_sweep(seeds=[0, 1], confirmation=0)
    document["base"]["model"]["name"] = "plugin"
    with monkeypatch.context() as installed:
        installed.setitem(catalog.models(), "plugin", catalog.model_info("mlp"))
        sweep = client.submit(document)
        Stage(service, lambda spec: 0.5 / spec["dropout"]["samples"]).drain()
    ids = [run.id for run in runs_of(client, sweep)]
    for comparison in (sweep.comparison(), client.compare(ids)):
        assert [(row.label, row.mean) for row in comparison.items] == [
            ("samples=2", 0.25),
            ("samples=1", 0.5),
        ]
