"""`jaxssp solve`."""

from pathlib import Path

import numpy as np

import jaxssp
from jaxssp._cli._options import Options, parse, reading_input
from jaxssp._core._archive import replacing, user_path
from jaxssp.envs import FiniteEnv
from jaxssp.envs._functions import LinearReference
from jaxssp.envs._goals._finite import FiniteGoalEnv
from jaxssp.experiment._tables import as_csv


def solve(
    env: str, env_options: Options = (), states: bool = False, out: Path | None = None
) -> int:
    """Print a problem's optimum, its constants, and the assumptions that it meets.

    Args:
        env: A built-in problem's name, or a file.
        env_options: Options of the problem or of its file, such as dim=4 or goal=done.
        states: Also list each state's value and optimal action.
        out: Write those as a CSV file, with the problem's own names of states and actions.
    """
    if out is not None and user_path(out).resolve() == user_path(env).resolve():
        raise ValueError(f"--out would overwrite the problem itself, {env}: choose another file")
    with reading_input():
        problem = jaxssp.envs.make(env, **parse(env_options))
    if isinstance(problem, FiniteGoalEnv):
        if states or out is not None:
            raise ValueError("--states and --out need a problem with one goal")
        print(f"{env}: {problem}")
        _print_constants(jaxssp.solve(problem))
        return 0
    if out is not None and not isinstance(problem, FiniteEnv):
        raise ValueError(f"--out needs a finite problem, and the states of {env} cannot be listed")
    print(f"{env}: {problem}")
    if isinstance(problem.reference, LinearReference):
        error = problem.reference.error
        print(f"  V*(start)   {problem.reference.initial_value:.5f}, by quadrature, ± {error:.1e}")
        print(*(f"  {name:12}{value:.4g}" for name, value in problem.constants().items()), sep="\n")
        return 0
    if not isinstance(problem, FiniteEnv):
        raise ValueError(f"the optimum of {env} is not known, as its states cannot be listed")
    best, names = jaxssp.solve(problem), problem.state_names
    _print_constants(best)
    dead_ends = np.flatnonzero(best.reachable & np.isinf(best.values))
    if dead_ends.size:
        print(
            f"  {dead_ends.size} reachable dead ends, the first being state {names[dead_ends[0]]}"
        )
    print(jaxssp.envs.check_assumptions(problem))
    actions = problem.action_names[np.arange(len(names)), best.policy]
    answers = list(zip(names, actions, best.values.tolist(), strict=True))
    if states:
        print("state\taction\tvalue")
        for state, action, value in answers:
            print(f"{state}\t{action if value < np.inf else '-'}\t{value:.10g}")
    if out is not None:
        table = [
            {"state": state, "action": str(action) if value < np.inf else "", "value": value}
            for state, action, value in answers
        ]
        with replacing(user_path(out)) as file:
            file.write(as_csv(table, quote_text=True).encode())
        print(f"wrote {out}")
    return 0


def _print_constants(best: jaxssp.Solution) -> None:
    rows = {
        "V*(start)": best.initial_value,
        "B*": best.b_star,
        "T*": best.t_star,
        "c_min": best.c_min,
        "gap_min": best.gap_min,
    }
    for name, value in rows.items():
        print(f"  {name:12}{value:.10g}")
    print(f"  {'error bound':12}{best.error_bound:.1e}")
