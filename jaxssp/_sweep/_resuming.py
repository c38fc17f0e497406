"""Whether a stored result is of the work at hand, and the job by which it goes on."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxssp._rollout._loop import Job
from jaxssp._rollout._result import Result
from jaxssp._sweep._fingerprints import UNCHECKED
from jaxssp.agents._reduction import FiniteHorizon
from jaxssp.envs import Reference

MAY_DIFFER = ("num_episodes", "max_steps", "max_horizon", "hash_libraries")
PROGRAMS = ("hash_problem", "hash_agent", "hash_probe")
_OF_THE_RUN = (
    "agent",
    "dtype",
    "seed",
    "engine",
    "hash_problem_data",
    "hash_problem",
    "hash_probe",
)


def rounded(value: Any) -> str:
    """A setting as it is compared. Solved constants vary in their last bits between machines."""
    value = np.asarray(value).tolist()
    return f"{value:.10g}" if isinstance(value, int | float) else repr(value)


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """What a result with the settings `old` has that sets it apart from `new`, in words."""

    def differs(name: str) -> bool:
        return rounded(old.get(name)) != rounded(new.get(name))

    if differs("hash_problem_data") or differs("hash_problem"):
        return "another problem"
    for name in new:
        if name in old and name not in MAY_DIFFER and not name.startswith("hash") and differs(name):
            hint = f" (to go on, set horizon = {old[name]})" if name == "horizon" else ""
            return f"{name} = {old[name]}, not {new[name]}{hint}"
    if differs("hash_agent") or ("hash_agent_data" in old and differs("hash_agent_data")):
        return "another agent"
    if differs("hash_probe"):
        if "hash_probe" not in new:
            return "a probe: give it in `record` again"
        return "another probe" if "hash_probe" in old else "no probe"
    return None


def with_programs_taken_over(old: dict[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`old`, but with the programs of `new` if other libraries make the two incomparable."""
    versions = old.get("hash_libraries"), new.get("hash_libraries")
    if None in versions or versions[0] == versions[1]:
        return old
    shared = old.keys() & new.keys() & {*PROGRAMS, "hash_libraries"}
    return old | {name: new[name] for name in shared}


def has_other_optimum(result: Result, reference: Reference | None) -> bool:
    """True if `result` measured regret against another V*, as an unproved solver could give."""
    if reference is None or result.regret is None:
        return False
    cost, regret, episodes = result.cost[0], result.regret[0], result.episodes
    if result.state is not None:
        cost, regret, _ = result.state.totals.value[0]
        episodes = result.state.episodes[0]
    expected = episodes * np.float64(reference.initial_value)
    return bool(np.any(np.abs(cost - regret - expected) > 1e-5 * (cost + expected)))


def joined(earlier: Any, points: Any) -> np.ndarray:
    """The points of a run that goes on: none can be added among the episodes already played."""
    return np.append(earlier, np.compress(np.greater(points, earlier[-1]), points)).astype(np.int32)


def going_on(job: Job, points: Any, capacity: int | None) -> Job:
    """`job` at these points, and with the `max_horizon` that shapes the stored states."""
    agent = job.agent
    if capacity and isinstance(agent, FiniteHorizon) and agent.horizon <= capacity:
        agent = dataclasses.replace(agent, max_horizon=capacity)
    changes: dict[str, Any] = {"points": np.int32(points), "num_points": np.int32(len(points))}
    return dataclasses.replace(job, agent=agent, **changes)


def check(earlier: Result, new: dict[str, Any], reference: Reference | None) -> dict[str, Any]:
    """Refuse a result of other work than the settings `new`. Returns what to record of it."""
    if not isinstance(earlier, Result):
        raise TypeError(
            f"resume must be a Result, as from load_result, not {type(earlier).__name__}"
        )
    old, inherited = earlier._identity(), {}
    if earlier.state is None or "hash_problem_data" not in old:
        raise ValueError("resume needs the result of sweep(..., keep_state=True)")
    if old.get("per_seed"):
        raise ValueError("each seed of this result has its own problem: lengthen its experiment")
    if np.shape(earlier.status) != (old["num_seeds"],):
        raise ValueError(
            "resume needs all the seeds of a sweep; to go on with fewer, lower num_seeds"
        )
    notes = []
    if (comparable := with_programs_taken_over(old, new)) != old:
        notes.append(UNCHECKED)
        old = comparable
    revision = old.setdefault("revision", 1)  # It was not recorded before it first rose.
    if "hash_agent" not in old and revision < new.get("revision", 0):
        notes.append(
            f"is of revision {revision} of {old['agent']}, and goes on under revision "
            f"{new['revision']}: its curves will mix the two, so publish a fresh sweep"
        )
        old = {name: old[name] for name in (*_OF_THE_RUN, "first_revision") if name in old}
        inherited["first_revision"] = revision
    if fault := difference(old, new):
        raise ValueError(f"the result to resume has {fault}")
    if has_other_optimum(earlier, reference):
        raise ValueError("the result to resume has another optimum in its regret: sweep it again")
    if new["num_episodes"] < earlier.episodes[-1] or new["max_steps"] < np.max(earlier.steps):
        raise ValueError(
            f"num_episodes and max_steps are totals, and the result to resume has "
            f"{earlier.episodes[-1]:,} episodes and up to {np.max(earlier.steps):,} steps"
        )
    for note in notes:
        warnings.warn(f"the result to resume {note}", stacklevel=3)
    return {"first_revision": old["first_revision"]} if "first_revision" in old else inherited
