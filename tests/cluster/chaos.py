"""Sends small jobs and a grid sweep to a cluster, kills its parts, and checks every result.

Run it from the repository's root: `python -m tests.cluster.chaos --help`.
"""

import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice

import typer

from tests.cluster.stack import Stack, programs
from tests.cluster.undisturbed import differences
from tests.support.servers import small

VICTIMS = ("worker", "runner", "api", "head", "postgres")
_METHODS = (
    {"method": "none"},
    {"samples": 4},
    {"method": "dropconnect"},
    {"method": "malicious"},
)
_GRID = {
    "name": "chaos-grid",
    "priority": 1,  # or its runs would come after the last kill
    "base": small(training={"epochs": 10}),
    "space": {"dropout.samples": {"values": [1, 2, 4]}},
    "seeds": [0],
    "reuse": False,
}
_STUCK_SECONDS = 240


@dataclass
class Findings:
    experiments: int
    retried: int
    """Experiments that took more than one attempt."""
    kills: Counter
    faults: list[str]


def run(stack, *, jobs, kills, seed, victims=VICTIMS, log=print):
    """The jobs arrive in as many rounds as there are kills, so that every kill meets work."""
    draw = random.Random(seed)
    specs = [_spec(number, draw) for number in range(jobs)]
    order = draw.sample(list(islice(cycle(victims), kills)), kills)
    earlier = {experiment.id for experiment in stack.client.experiments()}
    sweep, handles = stack.client.submit(_GRID), []

    def submit(spec):
        time.sleep(0.2)  # so that some submits meet an outage
        return stack.client.submit(spec)

    with ThreadPoolExecutor(1) as sender:
        for at, victim in enumerate(order):
            sent = sender.map(submit, specs[at * jobs // kills : (at + 1) * jobs // kills])
            hit = _kill(stack, victim)
            log(f"kill {at + 1}/{kills}: {victim}, while {hit} was training")
            time.sleep(draw.uniform(0, 2))
            stack.heal()
            handles += sent
    _wait_for_the_end(stack, sweep)

    found = [each for each in stack.client.experiments() if each.id not in earlier]
    log(f"Training the {len(found)} experiments again, undisturbed")
    faults = _audit(stack, found, handles, sweep)
    return Findings(len(found), sum(each.attempt > 1 for each in found), Counter(order), faults)


def _spec(number, draw):
    training = {"epochs": draw.randint(15, 30), "seed": number}
    training["keep"] = draw.choice(["last", "best"])
    return small(name=f"chaos-{number}", dropout=draw.choice(_METHODS), training=training)


def _kill(stack, victim):
    """`kill -9` at a moment when an experiment is training. Returns that one's id."""
    since = time.time()
    # A row that is `running` may belong to the runner that the last kill hit.
    query = """SELECT e.id, j.id FROM experiments e JOIN jobs j ON j.id = e.runner_id
        WHERE e.status = 'running' AND e.step > 0 AND j.worked_at > %s
        ORDER BY e.total_steps - e.step DESC"""
    training = stack.until(lambda: stack.sql(query, since), _STUCK_SECONDS, 0.05)
    experiment_id, runner_id = training[0]
    match victim:
        case "postgres":
            stack.postgres.process.kill()
            stack.postgres.process.wait()
        case "api":
            stack["api"].kill()
        case "head":
            stack["ray-head"].kill()
        case _:
            driver, worker = stack.runner(runner_id)
            (driver if victim == "runner" else worker).kill()
    return experiment_id


def _wait_for_the_end(stack, sweep):
    def left():
        queue = stack.client.queue()
        return {entry.id for entry in queue.items} | (
            {sweep.id} if sweep.get().status.active else set()
        )

    with suppress(AssertionError):  # what is stuck shows in the audit
        while before := left():
            stack.until(lambda: left() != before, _STUCK_SECONDS, 0.5)


def _audit(stack, found, handles, sweep):
    faults = []
    if sorted(e.id for e in found if not e.sweep_id) != sorted(handle.id for handle in handles):
        faults.append("the history is not what was submitted")
    if (ended := sweep.get()).status != "succeeded":
        faults.append(f"the sweep is {ended.status}: {ended.status_reason}")
    grid = sorted(each.spec["dropout"]["samples"] for each in found if each.sweep_id)
    if grid != _GRID["space"]["dropout.samples"]["values"]:
        faults.append(f"the sweep ran the sample counts {grid}")
    for each in found:
        faults += [f"{each.id}: {fault}" for fault in differences(stack.client.experiment(each.id))]
        if (files := stack.files_of(each.id)) != ["checkpoint", "model", "predictions"]:
            faults.append(f"{each.id}: the storage holds {files}")
    return faults


def main(jobs: int = 100, kills: int = 20, seed: int = 0, s3: bool = False):
    """Kill a worker, a runner, the API, Ray's head or PostgreSQL, and see that nothing is lost."""
    if missing := [name for name, found in programs(s3=s3).items() if not found]:
        sys.exit(f"Install {' and '.join(missing)} first.")
    if not 0 < kills <= jobs:
        sys.exit("--kills should be from 1 to --jobs.")
    folder, began = tempfile.mkdtemp(prefix="dropworks-chaos-"), time.monotonic()
    print(f"The logs are in {folder}, and stay there if anything fails.")

    def log(line):
        print(f"{time.monotonic() - began:5.0f} s  {line}", flush=True)

    with Stack(folder, s3=s3) as stack:
        found = run(stack, jobs=jobs, kills=kills, seed=seed, log=log)
    log(f"{found.experiments} experiments, {found.retried} retried; kills: {dict(found.kills)}")
    if found.faults:
        sys.exit("\n".join(found.faults))
    log("None was lost, duplicated or stuck, and all results equal the undisturbed ones.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    typer.run(main)
