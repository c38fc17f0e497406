"""Does the regret of `lsvi-adaptive` stop growing on many features, where it must explore?"""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import tools
from studies.tools import Budget, Finding

SEEDS, EPISODES, POINTS = 16, 20_000, 20
FARE, CHANCE = 13.0, 0.1
TABLES: dict[str, Callable[[], envs.FiniteEnv]] = {
    "bus": envs.lottery,
    "far": lambda: envs.lottery(stops=1, distance=40, fare=12),
    "sea": envs.deep_sea,
}


def ferry() -> envs.Env:
    """The bus's choice, at a uniform point of a square that is seen through tiles."""

    def is_taxi(state: Array, action: Array) -> Array:
        return action == 0

    def sample(key: Array, state: Array, action: Array) -> Array:
        return state.at[2].set(is_taxi(state, action) | (jax.random.uniform(key) < CHANCE))

    return envs.from_functions(
        features=envs.tile_features([0, 0], [1, 1], 8, tilings=8).of(lambda state: state[:2]),
        num_actions=2,
        sample=sample,
        cost=lambda state, action: jax.numpy.where(is_taxi(state, action), FARE, 1.0),
        is_goal=lambda state: state[2] > 0,
        reset=lambda key: jax.random.uniform(key, (3,)).at[2].set(0),
    )


def study(figure: Figure, budget: Budget) -> list[Finding]:
    budget, findings = budget.with_seeds(SEEDS), []
    episodes = budget.episodes(EPISODES)
    points = [episodes * (i + 1) // POINTS for i in range(POINTS)]
    labels = budget.values([*TABLES, "ferry"], 1)
    for place, label in enumerate(labels):
        ax = figure.add_subplot(1, len(labels), place + 1)
        for name, curves in _curves(label, points, budget).items():
            tools.draw(
                ax, points, tools.bootstrap(curves), name, marker="", **_STYLES.get(name, {})
            )
            slope = tools.slope(points[1:])(curves[1:].mean(axis=1))
            late = (curves[-1] - curves[3 * POINTS // 4 - 1]).max()
            note = f"slope {slope:.2f}; worst last quarter {late:,.0f}; "
            findings.append(tools.with_worst(f"{label}, {name}", curves[-1], note))
        tools.finish(ax, label, "episodes", "pseudo-regret")
    return findings


_STYLES = {"lsvi-adaptive, on the table": {"ls": "--"}}


def _curves(label: str, points: list[int], budget: Budget) -> dict[str, np.ndarray]:
    """[points, seeds] The pseudo-regret of each agent."""
    if label == "ferry":
        return {name: _on_ferry(name, points, budget) for name in ("lsvi-adaptive", "sarsa")}
    table = TABLES[label]()
    env = envs.with_features(table, np.eye(table.num_states))
    return {
        "lsvi-adaptive": tools.regret(env, "lsvi-adaptive", points, budget),
        "lsvi-adaptive, on the table": tools.regret(table, "lsvi-adaptive", points, budget),
        "sarsa": tools.regret(env, "sarsa", points, budget),
    }


def _on_ferry(name: str, points: list[int], budget: Budget) -> np.ndarray:
    """Only a taxi adds regret, and the costs and the steps tell how many were taken."""
    env = ferry()
    result = jaxssp.sweep(
        env, agents.make(name, env), budget.seeds, points[-1], record=points, progress=False
    )
    taxis = (result.cost.astype(float) - result.step_counts) / (FARE - 1)
    return (FARE - 1 / CHANCE) * taxis.T
