"""Made-up histories with real specs, written straight to a database."""

import random
from itertools import islice

from sqlalchemy import insert, select

from dropworks.records import Environment, EpochMetrics, Summary
from dropworks.spec import ExperimentSpec
from dropworks_service.database import metrics
from dropworks_service.database.tables import ExperimentRow

START = 1_798_761_600.0
"""2027-01-01, in UTC."""

_STATUSES = ["succeeded"] * 16 + ["failed", "cancelled", "pruned", "paused"]


def _spec(pick):
    dropout = {"method": pick(["standard", "standard", "dropconnect", "malicious", "none"])}
    if dropout["method"] != "none":
        dropout |= {"samples": pick([1, 2, 8, 16]), "ratios": pick([None, 0.1, 0.5])}
    if dropout["method"] == "malicious":
        rho = pick([2, 8, 32, "0.5%", "2%", "10%"])
        dropout["schedule"] = {"kind": "periodic", "rho": rho, "period": pick([2, 4])}
    spec = {
        "tags": pick([[], ["paper"], ["paper", "v2"], ["Über", "draft"]]),
        "dataset": {
            "name": pick(["cifar10", "cifar100", "svhn", "digits"]),
            "validation": pick([0.1, 0.2, "test"]),
        },
        "model": {"name": pick(["cnn8", "poster_cnn", "vgg16"])},
        "dropout": dropout,
        "optimizer": {"lr": pick([1e-4, 3e-4, 1e-3, 1e-2])},
    }
    return ExperimentSpec.parse(spec).model_dump(mode="json")


def summary(**changes):
    values = dict.fromkeys(Summary.names(), 1) | {"rho": None} | changes
    return Summary.model_validate(values).model_dump()


def rows(count, seed=0):
    """Rows of the table of experiments, the oldest first, a few minutes apart."""
    generator = random.Random(seed)
    pick, draw = generator.choice, generator.random
    specs = [_spec(pick) for _ in range(min(count, 1000))]
    environments = [
        Environment(
            versions={"python": "3.11.7", "dropworks": "0.1.0", "torch": torch, "numpy": "2.3.1"},
            device="Intel(R) Xeon(R) Processor",
            threads=threads,
            precision="float32",
            data_fingerprint=generator.randbytes(16).hex(),
        ).model_dump()
        for torch in ("2.11.0", "2.12.1")
        for threads in (2, 16)
    ]
    measures = [
        *(name for name in Summary.described_values() if name != "rho"),
        "images_per_second",
    ]
    for at in range(count):
        spec, status, time = pick(specs), pick(_STATUSES), START + 300 * at + round(draw(), 3)
        result = summary(**{name: draw() for name in measures}) if status == "succeeded" else None
        has_run = status != "cancelled"
        yield {
            "id": f"e{generator.getrandbits(44):011x}",
            "name": (name := f"{spec['name']}-{at}"),
            "status": status,
            "owner": pick(["admin", "lab", "Nightly"]),
            "spec": spec | {"name": name},
            "summary": result,
            "environment": pick(environments) if has_run else None,
            "created_at": time,
            "started_at": round(time + 1, 3) if has_run else None,
            "finished_at": None if status == "paused" else round(time + 2 + 900 * draw(), 3),
        } | {"priority": 0, "workers": 1, "cpus": 1, "gpus": 0, "fits": True}


def fill(database, made, table=ExperimentRow):
    made = iter(made)
    while batch := list(islice(made, 5000)):
        with database.write() as connection:
            connection.execute(insert(table), batch)
            if summaries := {row["id"]: row["summary"] for row in batch if row.get("summary")}:
                query = select(table.id, table.number).where(table.id.in_(summaries))
                numbers = connection.execute(query).all()
                by_number = {number: Summary(**summaries[id]) for id, number in numbers}
                metrics.index_summaries(connection, by_number)


def curve(experiment_id, epochs, **fixed):
    """Rows of the table of epochs. The metrics are random, apart from those given."""
    draw = random.Random(0).random
    for epoch in range(1, epochs + 1):
        values = {name: draw() for name in EpochMetrics.described_values()} | fixed
        row = {name: draw() for name in EpochMetrics.model_fields} | {"metrics": values}
        yield row | {"experiment_id": experiment_id, "epoch": epoch, "step": 500 * epoch}
