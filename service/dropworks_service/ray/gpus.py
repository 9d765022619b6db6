"""Choosing the GPUs that a node offers. Ray counts every card, also those that torch can't use."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from dropworks.messages import counted
from dropworks.settings import GPU_FAULT_VARIABLE
from dropworks_service.ray import internals

_PROBE = "from dropworks.training.devices import gpu_fault; print(f'\\n{gpu_fault(0) or \"\"}')"
_PROBE_SECONDS = 300


@dataclass(frozen=True)
class Offer:
    count: int
    notice: str | None = None
    """One line on why some GPUs are left out."""


def offer_gpus(limit: int | None) -> Offer:
    """Try the GPUs, and hide from Ray those that fail. Call it just before Ray starts.

    Without `limit`, a machine where Ray finds none tries nothing.
    """
    if limit == 0:
        return Offer(0)
    manager = internals.gpu_manager()
    variable: str | None = manager.get_visible_accelerator_ids_env_var()  # Apple's has none
    found = manager.get_current_node_num_accelerators() or limit or 0
    ids = manager.get_current_process_visible_accelerator_ids()
    ids = [str(index) for index in range(found)] if ids is None else ids[:found]
    with ThreadPoolExecutor() as pool:
        faults = dict(zip(ids, pool.map(partial(_fault, variable), ids), strict=True))
    usable = [id for id, fault in faults.items() if not fault][:limit]
    if usable and variable:
        os.environ[variable] = ",".join(usable)
    if len(usable) == (limit or len(ids)):
        return Offer(len(usable))

    causes = [f"GPU {id} is unusable: {fault}" for id, fault in faults.items() if fault]
    cause = causes[0] if causes else f"Ray finds {counted(len(ids), 'GPU')}, and not {limit}"
    if usable:
        return Offer(len(usable), f"Using only GPU {', '.join(usable)}, since {cause}")
    os.environ[GPU_FAULT_VARIABLE] = cause
    return Offer(0, f"Training on the CPU, since {cause}")


def _fault(variable: str | None, id: str) -> str | None:
    """Each GPU gets a process of its own, since a bad driver can crash or hang one."""
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env=os.environ | ({variable: id} if variable else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"torch did not answer within {_PROBE_SECONDS} s"
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return f"torch crashed on it ({last_line})"
    return done.stdout.splitlines()[-1] or None
