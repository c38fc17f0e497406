"""Does the regret of `lsvi-adaptive` stop growing on many features, where it must explore?"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import exploring_problems as problems
from studies import tools
from studies.tools import Budget, Finding

SEEDS, EPISODES, POINTS = 16, 20_000, 20
SIZES = 8, 16, 32, 64, 66, 128, 512, 4096
_ON_TABLE = "lsvi-adaptive, on the table"


def _study(
    built: Mapping[str, Callable[[], envs.Env]], figure: Figure, budget: Budget, rivals: bool
) -> list[Finding]:
    budget, findings = budget.with_seeds(SEEDS), []
    episodes = budget.episodes(EPISODES)
    points = [episodes * (i + 1) // POINTS for i in range(POINTS)]
    labels = budget.values(list(built), 1)
    for place, label in enumerate(labels):
        ax = figure.add_subplot(1, len(labels), place + 1)
        for name, curves in _curves(built[label](), points, budget, rivals):
            style = {"ls": "--"} if name == _ON_TABLE else {}
            tools.draw(ax, points, tools.bootstrap(curves), name, marker="", **style)
            slope = tools.slope(points[1:])(curves[1:].mean(axis=1))
            late = (curves[-1] - curves[3 * POINTS // 4 - 1]).max()
            note = f"slope {slope:.2f}; worst last quarter {late:,.0f}; "
            findings.append(tools.with_worst(f"{label}, {name}", curves[-1], note))
        tools.finish(ax, label, "episodes", "pseudo-regret")
    return findings


def tuned(figure: Figure, budget: Budget) -> list[Finding]:
    return _study(problems.TUNED, figure, budget, rivals=True)


def held_out(figure: Figure, budget: Budget) -> list[Finding]:
    return _study(problems.HELD_OUT, figure, budget, rivals=False)


def _curves(
    env: envs.Env, points: list[int], budget: Budget, rivals: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Each agent's name, and its pseudo-regret [points, seeds].

    `rivals` adds two agents with a theorem. They are slow on a large table, so they get few seeds.
    """
    is_finite = isinstance(env, envs.FiniteEnv)
    for name in budget.values(["lsvi-adaptive", "sarsa"], 1):
        yield name, (tools.regret if is_finite else _on_ferry)(env, name, points, budget)
    if is_finite and not budget.quick:
        table, few = envs.with_features(env, None), budget.with_seeds(4)
        yield _ON_TABLE, tools.regret(table, "lsvi-adaptive", points, budget)
        if rivals:
            yield "lsvi-ucb", tools.regret(table, "lsvi-ucb", points, few, replan="doubling")
            yield "eb-ssp", tools.regret(table, "eb-ssp", points, few)


def _on_ferry(env: envs.Env, name: str, points: list[int], budget: Budget) -> np.ndarray:
    """Only a taxi adds regret, and the costs and the steps tell how many were taken."""
    result = jaxssp.sweep(
        env, agents.make(name, env), budget.seeds, points[-1], record=points, progress=False
    )
    taxis = (result.cost.astype(float) - result.step_counts) / (problems.FARE - 1)
    return (problems.FARE - 1 / problems.CHANCE) * taxis.T


def sizes(figure: Figure, budget: Budget) -> list[Finding]:
    """The bus with d / 2 stops. Least squares gives way to replay past d = 64."""
    figure.set_size_inches(6.5, 4.8)
    ax, budget, findings = figure.subplots(), budget.with_seeds(8), []
    for label, features, dims in (
        ("one-hot", problems.one_hot, budget.values(SIZES, 1)),
        ("rotated", problems.rotated, budget.values(SIZES[:6], 1)),
    ):
        family = (features(envs.lottery(stops=dim // 2)) for dim in dims)
        finals = tools.finals(family, "lsvi-adaptive", budget.episodes(EPISODES), budget)
        tools.draw(ax, dims, tools.bootstrap(finals), label)
        findings += [
            tools.with_worst(f"{label}, d = {d}", x) for d, x in zip(dims, finals, strict=True)
        ]
    ax.axvline(65, color="gray", lw=1, ls=":")
    tools.finish(ax, f"bus, K = {EPISODES:,}", "d", "pseudo-regret")
    return findings
