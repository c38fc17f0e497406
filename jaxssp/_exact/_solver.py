"""The exact optimum of a finite problem: a search, a proof, and more search if the proof fails."""

import contextlib
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._core._tree import pytree
from jaxssp._exact import _proof
from jaxssp._exact._chains import EPSILON, MAX_HITTING_TIME, TooSlow, require_quick
from jaxssp._exact._evaluation import Evaluation
from jaxssp._exact._model import Model
from jaxssp._exact._names import place
from jaxssp._exact._pairs import Pairs
from jaxssp._exact._polish import polish
from jaxssp._exact._search import safe_actions, search

_MAX_ERROR = 1e-8  # As a share of each value. A problem with no such proof is refused.
_GOOD_ERROR = 1e-10  # Once this share is proved, the policy is polished no further.
# The least gains that `polish` takes. The coarser is first, as it ignores ties broken by rounding.
_RESOLUTIONS = 1e-12, _proof.NEGLIGIBLE


@pytree
class Solution:
    """The best of the policies that surely reach the goal, and the problem's constants.

    The constants range over the states that can be reached from the start and have a finite value.
    """

    values: np.ndarray  # [S] V*; infinite where no policy is sure to reach the goal.
    q_values: np.ndarray  # [S, A] Q*; infinite also for unavailable actions.
    policy: np.ndarray  # [S] An optimal action. Following it reaches the goal.
    hitting_times: np.ndarray  # [S] That policy's expected steps to the goal.
    reachable: np.ndarray  # [S] bool: some policy can get there from the start.
    initial_value: float  # V*, averaged over the start.
    b_star: float  # The largest V*.
    t_star: float  # The largest hitting time.
    c_min: float  # The least cost of an available action.
    gap_min: float  # The least Q* − V* that is not a tie; infinite if all are ties.
    error_bound: float  # Proved, on the distance of `values` from V* and from the policy's value.

    @property
    def gaps(self) -> np.ndarray:
        """[S, A] Q* − V*."""
        return _gaps(self.q_values, self.values)

    def __repr__(self) -> str:
        names = "initial_value", "b_star", "t_star", "c_min", "gap_min", "error_bound"
        show = {"float_kind": "{:.6g}".format}
        with np.printoptions(formatter=show):  # type: ignore[arg-type]
            parts = [f"{name}={np.array2string(np.asarray(getattr(self, name)))}" for name in names]
        return f"Solution({', '.join(parts)})"


def _gaps(q_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.maximum(q_values - np.where(np.isfinite(values), values, 0.0)[..., None], 0.0)


def least_gap(q_values: np.ndarray, values: np.ndarray, model: Model, error: float) -> float:
    """The least Q* − V* that is not a tie, to the model's precision and the proved `error`."""
    gaps = _gaps(q_values, values)
    distinct = gaps > np.maximum(8 * model.precision * q_values, 2 * error)
    return float(gaps[distinct].min(initial=np.inf))


def optimum(model: Model, safe: np.ndarray, sure: np.ndarray) -> tuple[Any, ...]:
    """The optimal policy, V*, the hitting times and a proved error, from `safe_actions`."""
    proper = sure >= 0
    sure = np.where(proper, sure, model.mask.argmax(1))
    return _proved(model, safe, *search(model, safe, sure, proper))


def solve_model(model: Model) -> Solution:
    """Solve `model`, and prove the answer.

    Raises ValueError if an episode can start where it may never end, or if there is no proof.
    """
    safe, sure = safe_actions(model)
    proper = sure >= 0
    stuck = np.flatnonzero((model.initial > 0) & ~proper)
    if stuck.size:
        where = place(model.names, stuck[0])
        raise ValueError(f"the goal cannot be reached with probability 1 from the start {where}")
    policy, values, times, error = optimum(model, safe, sure)

    reachable = model.reachable()
    counted = reachable & proper
    paying = counted
    if model.named_goals is not None and (counted & ~model.named_goals).any():
        paying = counted & ~model.named_goals
    q_values = model.q_values(values, safe)
    q_values[np.arange(len(policy)), policy] = values
    return Solution(
        values=values,
        q_values=q_values,
        policy=policy.astype(np.int32),
        hitting_times=times,
        reachable=reachable,
        initial_value=float(model.initial[proper] @ values[proper]),
        b_star=float(values[counted].max()),
        t_star=float(times[counted].max()),
        c_min=float(model.costs[paying][model.mask[paying]].min()),
        gap_min=least_gap(q_values[counted], values[counted], model, error),
        error_bound=error,
    )


def _proved(
    model: Model, safe: np.ndarray, policy: np.ndarray, values: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The optimal policy, V*, the hitting times and the error bound, from the search's result."""
    states, actions = safe.shape
    proper = safe.any(axis=1)
    weights = sparse.diags_array(safe.ravel().astype(float), format="csr")
    pairs = Pairs.of(model, weights, np.arange(states).repeat(actions))
    durations = np.append(np.ones(states), np.zeros(pairs.num_nodes - states))  # 0 for a hub.
    in_order = model.hubs is not None
    choice = np.where(proper, np.arange(states) * actions + policy, -1)
    choice = np.append(choice, np.arange(safe.size, len(pairs.owners)))
    # Rare events can make a value arbitrarily small, so this absolute error is always allowed.
    paid = model.costs[safe & (model.costs > 0)]
    least_error = EPSILON * paid.min() if paid.size else 0.0

    def at_nodes(totals: np.ndarray) -> np.ndarray:
        totals = np.where(proper, totals, 0)
        if model.hubs is None:
            return totals
        return np.append(totals, model.hubs[:, :-1] @ totals)

    evaluation = Evaluation(pairs.chosen(choice), in_order)
    values = evaluation.totals(evaluation.pairs.costs, at_nodes(values))
    errors = _errors(pairs, choice, evaluation, values, least_error)
    for resolution in _RESOLUTIONS:
        if (errors <= _GOOD_ERROR * values + least_error).all():
            break
        polished = polish(pairs, choice, durations, resolution, in_order)
        if (polished != choice).any():
            choice = polished
            evaluation = Evaluation(pairs.chosen(polished), in_order)
            values = evaluation.totals(evaluation.pairs.costs)
            errors = _errors(pairs, choice, evaluation, values, least_error)

    unproved = ~(errors <= _MAX_ERROR * values + least_error)
    if unproved.any():
        raise ValueError(
            f"the optimum at {place(model.names, int(unproved[:states].argmax()))} cannot be "
            f"proved: it may be that of a policy that takes over {MAX_HITTING_TIME:g} steps to the "
            "goal, too many for float64. Give the free and nearly free actions a larger cost, or "
            "remove those that rarely make progress"
        )
    times = evaluation.totals(durations, at_nodes(times))[:states]
    require_quick(times[proper])
    return (
        np.where(proper, choice[:states] % actions, policy),
        np.where(proper, values[:states], np.inf),
        np.where(proper, times, np.inf),
        float(errors[:states].max()),
    )


def _errors(
    pairs: Pairs, choice: np.ndarray, evaluation: Evaluation, values: np.ndarray, least_error: float
) -> np.ndarray:
    """[N] Bounds on |V − V*|. If any is infinite, the proof failed and the others mean nothing."""
    share = _proof.error_by_scaling(pairs, choice, values)
    if share <= _GOOD_ERROR:
        return share * values
    allowed = _MAX_ERROR * values + least_error
    with contextlib.suppress(TooSlow):
        below = _proof.error_below(pairs, choice, values, allowed, evaluation.in_order)
        if np.isinf(below).any():
            return below
        return np.maximum(below, _proof.error_above(evaluation, values)) + EPSILON * values
    return np.full(len(values), np.inf)
