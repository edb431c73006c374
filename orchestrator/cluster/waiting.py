"""Why workers have not started: what they ask for, and what Ray's autoscaler makes of it."""

import re
from collections import Counter
from pathlib import Path

import ray
from ray.autoscaler.v2.schema import ClusterStatus
from ray.autoscaler.v2.sdk import get_cluster_status

SECONDS_TO_ANSWER = 5
REFUSAL = re.compile(r"Failed to launch \d+ nodes of type (\S+): (.+)")
LOG_TAIL = 1 << 20  # bytes


def awaited(session: Path) -> str | None:
    """`session` is Ray's folder on this node."""
    try:
        status = get_cluster_status(ray.get_runtime_context().gcs_address, SECONDS_TO_ANSWER)
    except ray.exceptions.RayError:  # a head that does not answer is reported by the run itself
        return None
    return describe(status, _refusals(session / "logs/monitor.log") if status.failed_launches else {})


def _refusals(log: Path) -> dict[str, str]:
    """The cloud's last reason for each type of node. The status drops it, and only the head's log has it."""
    if not log.exists():
        return {}
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - LOG_TAIL))
        return dict(REFUSAL.findall(stream.read().decode(errors="replace")))


def describe(status: ClusterStatus, refusals: dict[str, str]) -> str | None:
    needs: Counter[str] = Counter()
    demands = status.resource_demands
    for demand in (*demands.placement_group_demand, *demands.ray_task_actor_demand):
        for each in demand.bundles_by_count:
            needs.update({kind: amount * each.count for kind, amount in each.bundle.items()})
    names = {"GPU": "GPU(s)", "CPU": "core(s)"}
    if not (wanted := [f"{needs[kind]:g} {name}" for kind, name in names.items() if needs[kind]]):
        return None
    parts = [f"waiting for {' and '.join(wanted)}"]
    starting = len(status.pending_nodes) + sum(each.count for each in status.pending_launches)
    if starting:
        parts.append(f"{starting} node(s) are starting")
    failures = dict.fromkeys(each.ray_node_type_name for each in status.failed_launches)
    for kind in failures:
        reason = refusals.get(kind, "see `ray monitor`")
        parts.append(f"the autoscaler could not start a {kind} node: {reason}")
    return "; ".join(
        parts if starting or failures else [*parts, "other jobs hold them, or their nodes are down"]
    )
