"""Does `lsvi-neural` learn from raw states at a lower cost than `dqn`, and where does it not?"""

import time
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import control, held_out_problems, tools
from studies.tools import Budget, Finding

AGENTS = "lsvi-neural", "dqn"
SEEDS, MAX_STEPS = 8, 150_000
_NOISE_AXES = 8


class Task(NamedTuple):
    build: Callable[[], envs.Env]
    episodes: int


def noisy_puddles() -> envs.Env:
    """The puddle world, with 8 more axes that are drawn afresh from [0, 1] at each step."""
    plain = envs.puddle_world("raw")

    def with_noise(key: Array, position: Array) -> Array:
        return jnp.append(position, jax.random.uniform(jax.random.fold_in(key, 1), (_NOISE_AXES,)))

    return envs.from_functions(
        features="raw",
        sample=lambda key, state, action: with_noise(key, plain.step(key, state[:2], action)[0]),
        cost=lambda state, action: plain.step(jax.random.key(0), state[:2], action)[1],
        is_goal=lambda state: state[0] + state[1] >= 1.9,
        reset=lambda key: with_noise(key, plain.reset(key)),
        num_actions=4,
    )


def door_and_key(side: int) -> envs.Env:
    import xminigrid  # It takes seconds, and each study starts a new process.

    return envs.from_xminigrid(*xminigrid.make(f"MiniGrid-DoorKey-{side}x{side}"))


def new_mazes() -> envs.Env:
    """Jumanji's maze of 5 × 5 cells, with other walls and another target in each episode."""
    from jumanji.environments.routing.maze import Maze, generator

    return envs.from_jumanji(Maze(generator.RandomGenerator(5, 5)))


TUNED = {
    "mountain-car": Task(lambda: envs.mountain_car("raw"), 200),
    "acrobot": Task(lambda: envs.acrobot("raw"), 200),
    "puddles with noise": Task(noisy_puddles, 500),
    "DoorKey-5x5": Task(lambda: door_and_key(5), 2000),
}
HELD_OUT = {
    "pendulum": Task(lambda: envs.pendulum("raw"), 200),
    "windy maze": Task(lambda: held_out_problems.windy_maze("raw"), 200),
    "docking": Task(lambda: held_out_problems.docking("raw"), 200),
    "thin ice": Task(lambda: held_out_problems.thin_ice("raw"), 200),
    "three tanks": Task(lambda: held_out_problems.three_tanks("raw"), 200),
    "racetrack": Task(lambda: envs.with_features(envs.racetrack(), "raw"), 200),
}
LOST: dict[str, Callable[[], envs.Env]] = {
    "new mazes": new_mazes,
    "DoorKey-6x6": lambda: door_and_key(6),
    "DoorKey-8x8": lambda: door_and_key(8),
}


def tuned(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(13, 3.6)
    return _compared(TUNED, figure, budget, columns=4)


def held_out(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(11, 6.4)
    return _compared(HELD_OUT, figure, budget, columns=3)


def _compared(
    tasks: Mapping[str, Task], figure: Figure, budget: Budget, columns: int
) -> list[Finding]:
    findings, seeds = [], budget.with_seeds(SEEDS).seeds
    for place, label in enumerate(budget.values(list(tasks), 1)):
        ax, env = (
            figure.add_subplot(len(tasks) // columns, columns, place + 1),
            tasks[label].build(),
        )
        ax.set(title=label, xlabel="episodes", yscale="log")
        episodes = budget.episodes(tasks[label].episodes)
        for name in AGENTS:
            title = f"{label}, `{name}`"
            _episodes_ended(env, name, seeds, episodes, max_steps=1)  # Compiles.
            started = time.process_time()
            findings += control.measure(ax, env, name, title, seeds, episodes, MAX_STEPS)
            seconds = (time.process_time() - started) / seeds
            findings.append(Finding(f"{title}, CPU seconds a seed", "", seconds))
        ax.grid(alpha=0.3, which="both")
        ax.legend(frameon=False, fontsize="small")
    figure.supylabel("cost of an episode; dotted, the worst seed", fontsize="medium")
    return findings


def long(figure: Figure, budget: Budget) -> list[Finding]:
    """Ten times the episodes, by which the buffer has forgotten the first ones."""
    findings = []
    for place, label in enumerate(budget.values(list(TUNED), 1)):
        ax, task = figure.add_subplot(1, len(TUNED), place + 1), TUNED[label]
        ax.set(title=label, xlabel="episodes", yscale="log")
        episodes = budget.episodes(10 * task.episodes)
        findings += control.measure(ax, task.build(), AGENTS[0], label, 4, episodes, 10 * MAX_STEPS)
    return findings


def losses(figure: Figure, budget: Budget) -> list[Finding]:
    """How many episodes end within the steps allowed, where few do; and a path that it misses."""
    findings, limit = [], 1000 if budget.quick else MAX_STEPS
    for place, label in enumerate(budget.values(list(LOST), 1)):
        ax, env = figure.add_subplot(1, len(LOST), place + 1), LOST[label]()
        ax.set(title=label, ylabel=f"episodes in {limit:,} steps")
        for name in *AGENTS, "uniform":
            ended = _episodes_ended(env, name, 4, limit, limit)
            ax.plot([name] * len(ended), ended, "o")
            span = f"from {ended.min():,} to {ended.max():,}"
            findings.append(Finding(f"{label}, `{name}`, episodes", span, *tools.bootstrap(ended)))
    for name in [] if budget.quick else ["lsvi-neural", "lsvi-adaptive"]:
        (finals,) = tools.regret(envs.deep_sea(), name, [2000], budget.with_seeds(4))
        findings.append(tools.with_worst(f"deep_sea, `{name}`, regret", finals))
    return findings


def _episodes_ended(
    env: envs.Env, name: str, seeds: int, episodes: int, max_steps: int
) -> np.ndarray:
    """[seeds]"""
    with warnings.catch_warnings(action="ignore"):
        result = jaxssp.sweep(
            env,
            agents.make(name, env),
            seeds,
            episodes,
            max_steps=max_steps,
            record=control.POINTS,
            keep_state=True,
            progress=False,
        )
    assert result.state is not None
    return np.asarray(result.state.episodes)
