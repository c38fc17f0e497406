"""Does `lsvi-adaptive` learn long, continuous problems in fewer steps than the baselines?"""

import functools
import warnings
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import held_out_problems, tools
from studies.tools import Budget, Finding

Problems = Mapping[str, Callable[[], envs.Env]]

AGENTS = "lsvi-adaptive", "sarsa", "q-learning"
SEEDS, EPISODES, POINTS = 16, 200, 40
MAX_STEPS = 200_000
BENCHMARK: Problems = {
    "mountain-car, tiles": lambda: envs.mountain_car("tiles", 8, tilings=8),
    "acrobot, tiles": envs.acrobot,
    "puddle-world, tiles": envs.puddle_world,
    "pendulum, tiles": envs.pendulum,
    "mountain-car, radial": lambda: envs.mountain_car("radial", 10),
    "acrobot, radial": lambda: envs.acrobot("radial"),
    "puddle-world, radial": lambda: envs.puddle_world("radial"),
    "pendulum, radial": lambda: envs.pendulum("radial"),
}


def benchmark(figure: Figure, budget: Budget) -> list[Finding]:
    return _study(BENCHMARK, figure, budget)


def held_out(figure: Figure, budget: Budget) -> list[Finding]:
    return _study(held_out_problems.PROBLEMS, figure, budget)


def _study(problems: Problems, figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(13, 6.4)
    findings = []
    labels = list(problems)[:1] if budget.quick else list(problems)
    seeds, episodes = (budget.seeds, POINTS) if budget.quick else (SEEDS, EPISODES)
    for place, label in enumerate(labels):
        ax, env = figure.add_subplot(2, 4, place + 1), problems[label]()
        ax.set(title=label, xlabel="episodes", yscale="log")
        for name in budget.values(AGENTS):
            findings += measure(ax, env, name, f"{label}, `{name}`", seeds, episodes)
        ax.grid(alpha=0.3, which="both")
        if place == 0 or any("failed" in text for text in ax.get_legend_handles_labels()[1]):
            ax.legend(frameon=False, fontsize="small")
    figure.supylabel("cost of an episode: the mean, and dotted, the worst seed", fontsize="medium")
    return findings


def measure(
    ax: Axes,
    env: envs.Env,
    name: str,
    label: str,
    seeds: int,
    episodes: int,
    max_steps: int = MAX_STEPS,
) -> list[Finding]:
    """Draw one agent's curve. The means leave out the seeds that failed, and say how many did."""
    run = functools.partial(jaxssp.sweep, record=POINTS, max_steps=max_steps, progress=False)
    with warnings.catch_warnings(action="ignore"):
        result = run(env, agents.make(name, env), seeds, episodes)
    totals = result.completed("cost").astype(float)
    failed = f"{seeds - len(totals)} of {seeds} failed" if len(totals) < seeds else ""
    text = f"{name}, {failed} and left out" if failed else name
    if not len(totals):
        tools.draw(ax, [], ([], [], []), f"{name}, {failed}", marker="")
        return [Finding(label, failed, np.nan)]
    costs = result.per_episode()
    # The worst seed is the one that failed soonest, or else the one that paid most.
    worst = costs[np.lexsort((-result.cost[:, -1], np.isfinite(costs).sum(axis=1)))[0]]
    costs = costs[result.status == 0]
    tools.draw(ax, result.episodes, tools.bootstrap(costs.T), text, marker="")
    ax.plot(result.episodes, worst, ":", lw=1, color=ax.lines[-1].get_color())
    figures = {"total": totals[:, -1], "last quarter": costs[:, -POINTS // 4 :].mean(axis=1)}
    return [
        Finding(f"{label}, {kind}", failed or f"worst seed {x.max():,.0f}", *tools.bootstrap(x))
        for kind, x in figures.items()
    ]
