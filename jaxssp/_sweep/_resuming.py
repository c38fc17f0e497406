"""Checking that a stored result is of the same work, and adapting a job to continue it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxssp._rollout._loop import Job
from jaxssp._rollout._result import Result
from jaxssp._sweep._fingerprints import TRACED
from jaxssp.agents._catalog import require_revision
from jaxssp.agents._reduction import FiniteHorizon
from jaxssp.envs import Env, FiniteEnv, Reference
from jaxssp.envs._goals._finite import GoalReference

MAY_DIFFER = ("num_episodes", "max_steps", "max_horizon")
PROGRAMS = ("hash_problem", "hash_agent", "hash_probe")


def rounded(value: Any) -> str:
    """A setting as text, to 10 digits, since solved constants vary slightly between machines."""
    value = np.asarray(value).tolist()
    is_large = isinstance(value, int) and abs(value) >= 10**10
    return f"{value:.10g}" if isinstance(value, int | float) and not is_large else repr(value)


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Describe the first way in which the settings `old` differ from `new`, or return None."""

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


def if_unchanged(
    old: Mapping[str, Any], new: Mapping[str, Any], is_same_problem: bool
) -> tuple[dict[str, Any], str | None]:
    """Update stored settings on the assumption that what cannot be compared has not changed.

    Each hash in `old` that cannot be compared with the one in `new`, as after an upgrade of JAX, is
    replaced by the one in `new`.

    Args:
        old: The stored settings.
        new: The settings of the work to be done.
        is_same_problem: Whether `old` is known to be of this problem if its arrays are the same.
            It matters for the formats before 4, which hashed too little.

    Returns:
        The updated settings, and the reason why they may hide a change, or None if they cannot.
    """
    doubted = [name for name in PROGRAMS if name in old and name in new]
    known = ["hash_version", "hash_libraries", "hash_unknown"]
    if "hash_version" not in old:
        known += ["hash_problem"] * is_same_problem + ["hash_agent"] * ("hash_agent_data" in old)
    elif old.get("hash_libraries") == new.get("hash_libraries"):
        doubted = []
    else:
        doubted = [n for n in doubted if old[n].startswith(TRACED) and new[n].startswith(TRACED)]
    doubt = None
    if "hash_unknown" in new:
        doubt = f"a part that cannot be compared ({new['hash_unknown']})"
    elif set(doubted) - set(known):
        doubt = "functions that cannot be compared with those of other library versions"
    return {**old, **{name: new[name] for name in known + doubted if name in new}}, doubt


def is_table(env: Env) -> bool:
    """Whether a problem is all arrays, with no function."""
    return type(env) is FiniteEnv and env._noise is None


def has_other_optimum(result: Result, reference: Reference | None) -> bool:
    """True if `result` measured regret against another V*, as an unproved solver could give."""
    # With many goals each episode has its own V*, and the solver was always the proved one.
    if reference is None or result.regret is None or isinstance(reference, GoalReference):
        return False
    cost, regret, episodes = result.cost[0], result.regret[0], result.episodes
    if result.state is not None:
        cost, regret, _ = result.state.totals.value[0]
        episodes = result.state.episodes[0]
    expected = episodes * np.float64(reference.initial_value)
    return bool(np.any(np.abs(cost - regret - expected) > 1e-5 * (cost + expected)))


def joined(earlier: Any, points: Any) -> np.ndarray:
    """Return the points of a continued run: `earlier`, and then the `points` beyond them."""
    return np.append(earlier, np.compress(np.greater(points, earlier[-1]), points)).astype(np.int32)


def going_on(job: Job, points: Any, capacity: int | None) -> Job:
    """Return `job` with these points, and with the stored `max_horizon` if its horizon fits."""
    agent = job.agent
    if capacity and isinstance(agent, FiniteHorizon) and agent.horizon <= capacity:
        agent = dataclasses.replace(agent, max_horizon=capacity)
    changes: dict[str, Any] = {"points": np.int32(points), "num_points": np.int32(len(points))}
    return dataclasses.replace(job, agent=agent, **changes)


def check(earlier: Result, new: dict[str, Any], job: Job, assume_unchanged: bool) -> None:
    """Raise unless `earlier` can be resumed as `job`, whose settings are `new`."""
    if not isinstance(earlier, Result):
        raise TypeError(
            f"resume must be a Result, as from load_result, not {type(earlier).__name__}"
        )
    old = earlier._identity()
    if earlier.state is None or "hash_problem_data" not in old:
        raise ValueError("resume needs the result of sweep(..., keep_state=True)")
    if old.get("per_seed"):
        raise ValueError("each seed of this result has its own problem: lengthen its experiment")
    if np.shape(earlier.status) != (old["num_seeds"],):
        raise ValueError(
            "resume needs all the seeds of a sweep; to go on with fewer, lower num_seeds"
        )
    old, doubt = if_unchanged(old, new, "hash_problem" not in old and is_table(job.env))
    if old["agent"] == new["agent"]:  # Revision 1 was not stored; jaxssp 0.3 could mix revisions.
        require_revision(old.get("first_revision", old.get("revision", 1)), new.get("revision"))
    if fault := difference(old, new):
        raise ValueError(f"the result to resume has {fault}")
    if doubt and not assume_unchanged:
        raise ValueError(
            f"the result to resume has {doubt}: if its problem, agent and probe are still the "
            "same, pass assume_unchanged=True"
        )
    if has_other_optimum(earlier, job.reference):
        raise ValueError("the result to resume has another optimum in its regret: sweep it again")
    if new["num_episodes"] < earlier.episodes[-1] or new["max_steps"] < np.max(earlier.steps):
        raise ValueError(
            f"num_episodes and max_steps are totals, and the result to resume has "
            f"{earlier.episodes[-1]:,} episodes and up to {np.max(earlier.steps):,} steps"
        )
