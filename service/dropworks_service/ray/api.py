"""Ray's REST API for Jobs and nodes. Going through it keeps Ray itself out of the server."""

from dataclasses import dataclass

import httpx

from dropworks_service.queue.capacity import Capacity, Node


@dataclass(frozen=True)
class JobState:
    status: str
    message: str

    @property
    def ended(self) -> bool:
        return self.status not in ("PENDING", "RUNNING")

    @property
    def cause(self) -> str:
        """Why it ended. A failed Job's message is a summary, and then the tail of its log."""
        summary, _, log = self.message.partition(", last available logs")
        last = log.strip().rpartition("\n")[2]
        cause = f"{summary}: {last}" if "Error" in last else summary.partition("\n")[0]
        return cause[:500] or f"its Job {self.status.lower()}"


class RayApi:
    """Every method raises `httpx.HTTPError` where Ray doesn't answer."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(base_url=self.url, headers=headers, timeout=10, trust_env=False)

    def nodes(self, timeout: float = 5) -> tuple[Capacity, str]:
        """The live nodes, and the head's id, which changes when Ray restarts."""
        alive = {"filter_keys": "state", "filter_predicates": "=", "filter_values": "ALIVE"}
        response = self._http.get("/api/v0/nodes", params=alive | {"limit": 10000}, timeout=timeout)
        found = response.raise_for_status().json()["data"]["result"]["result"]
        if not (heads := [node["node_id"] for node in found if node["is_head_node"]]):
            raise httpx.HTTPError("Ray has no live head node")
        totals = [node["resources_total"] for node in found]
        nodes = [Node(int(total.get("CPU", 0)), int(total.get("GPU", 0))) for total in totals]
        return Capacity(tuple(nodes)), heads[0]

    def submit(self, job_id: str, name: str, entrypoint: str, variables: dict[str, str]) -> None:
        request = {
            "submission_id": job_id,
            "entrypoint": entrypoint,
            "metadata": {"job_name": name},
            "runtime_env": {"env_vars": variables},
        }
        self._http.post("/api/jobs/", json=request).raise_for_status()

    def state(self, job_id: str) -> JobState | None:
        response = self._http.get(f"/api/jobs/{job_id}")
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        job = response.raise_for_status().json()
        return JobState(job["status"], job.get("message") or "")

    def stop(self, job_id: str) -> None:
        """Ask a Job to stop. It may still be running when this returns."""
        self._http.post(f"/api/jobs/{job_id}/stop").raise_for_status()
