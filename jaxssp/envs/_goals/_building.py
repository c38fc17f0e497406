"""`with_goals`, which hands a finite problem, a map or a simulator to its own builder."""

import os
from collections.abc import Callable
from typing import Any

from jaxssp._core._arguments import require_concrete
from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Env
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._goals import _finite, _moves, _simulated
from jaxssp.envs._goals._problem import GoalEnv


@usual_promotion
def with_goals(
    env: Env | str | os.PathLike[str],
    goals: Any = "all",
    *,
    held_out: Any = None,
    starts: Any = None,
    radius: float | None = None,
    goal_of: Callable[[Any], Any] | None = None,
    shared: bool = True,
    **map_options: Any,
) -> Any:
    """The same moves and costs, with a goal that is drawn anew for each episode.

    A state is then `{"state": ..., "goal": ...}`. No episode starts at its goal. The problem's own
    goal becomes an ordinary state. Where it has no moves from there, it goes on from a start.

    Args:
        env: A finite problem, a simulator, or a map's text or file, which needs no start or goal.
        goals: A list, a function that draws one from a key, or "all". A finite problem's goals are
            states, by number, name or point; a `.scen` file gives each its starts too. A
            simulator's are arrays, and "all" is its whole box.
        held_out: Goals that no episode draws, in the same forms, or as a share of a list. The
            result's `held_out` is the problem on those.
        starts: In place of the problem's own: a function of a key, or for a finite problem also a
            list or "all".
        radius: On a simulator, a state reaches the goals that are within this distance. Whole
            numbers need none.
        goal_of: On a simulator, the goal at which a state lies, such as its position without its
            velocity. By default it is the state, or a suite's observation.
        shared: False keeps agents from learning of one goal on the way to another, as a baseline.
        **map_options: A map's `slip` and `costs`, as for `load`.

    >>> import jaxssp
    >>> corridor = with_goals("S..", slip=0)
    >>> corridor.goals.tolist(), jaxssp.solve(corridor).values.tolist()
    ([1, 2], [[1.0, 0.0, 1.0], [2.0, 1.0, 0.0]])
    """
    require_concrete("envs.with_goals", (env, goals, held_out, starts, radius))
    if not isinstance(shared, bool):
        raise TypeError(f"shared must be True or False, not {shared!r}")
    if isinstance(env, str | os.PathLike):
        _refuse("a map", radius=radius, goal_of=goal_of)
        return _finite.problem(_moves.of_map(env, map_options), goals, held_out, starts, shared)
    if not isinstance(env, Env) or isinstance(env, GoalEnv) or env.batch_shape:
        raise TypeError(f"envs.with_goals needs a map, or one problem with one goal, not {env!r}")
    _refuse("a problem that is already built", **map_options)
    if not isinstance(env, FiniteEnv):
        return _simulated.problem(env, goals, held_out, starts, radius, goal_of, shared)
    _refuse("a finite problem", radius=radius, goal_of=goal_of)
    return _finite.problem(_moves.of_problem(env), goals, held_out, starts, shared)


def _refuse(what: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"envs.with_goals takes no {', '.join(given)} for {what}")
