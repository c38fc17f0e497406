"""Does sharing each step among all the goals pay, also on goals that were never set?"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import held_out_problems, tools
from studies.tools import Budget, Finding

SEEDS, POINTS = 8, 20
FOUR_ROOMS = """
.....#.....
.....#.....
...........
.....#.....
.....#.....
#.####.....
.....###.##
.....#.....
.....#.....
...........
.....#.....
"""
ON_ROOMS = {  # An agent, and whether it may share.
    "lsvi-adaptive": ("lsvi-adaptive", True),
    "sarsa": ("sarsa", True),
    "lsvi-adaptive, not shared": ("lsvi-adaptive", False),
    "eb-ssp": ("eb-ssp", True),
    "psrl": ("psrl", True),
    "lsvi-ucb": ("lsvi-ucb", True),
}
ON_SIMULATORS = {
    "lsvi-adaptive": ("lsvi-adaptive", True),
    "sarsa": ("sarsa", True),
    "lsvi-adaptive, not shared": ("lsvi-adaptive", False),
}
EPISODES, MAX_STEPS = 2000, 2_000_000


def _sweep(env: envs.Env, agent: agents.Agent, seeds: int, episodes: int, **options: Any) -> Any:
    run = functools.partial(jaxssp.sweep, record=POINTS, keep_state=True, progress=False)
    with warnings.catch_warnings(action="ignore"):  # Failed seeds are counted.
        return run(env, agent, seeds, episodes, **options)


def _policies(env: envs.Env, agent: agents.Agent, result: jaxssp.Result) -> list[agents.Frozen]:
    seeds = range(len(result.status))
    return [agent.frozen(env.space, result.take(seed).agent_state) for seed in seeds]


def _with_worst(quantity: str, samples: Any, worst: Callable[..., Any] = np.max) -> Finding:
    samples = np.asarray(samples, float)
    return Finding(quantity, f"worst seed {worst(samples):,.1f}", *tools.bootstrap(samples))


@functools.cache  # Building it solves every goal.
def four_rooms(*, shared: bool) -> Any:
    return envs.with_goals(FOUR_ROOMS, held_out=20 / 104, shared=shared)


def rooms(figure: Figure, budget: Budget) -> list[Finding]:
    seeds, episodes = budget.with_seeds(SEEDS).seeds, budget.episodes(500)
    ax, findings = figure.add_subplot(1, 2, 1), []
    for label, (name, shared) in budget.agents(ON_ROOMS):
        env = four_rooms(shared=shared)
        agent = agents.make(name, env, episodes)
        result = _sweep(env, agent, seeds, episodes)
        style = {"marker": "", "ls": "-" if shared else "--"}
        tools.draw(ax, result.episodes, tools.bootstrap(result.pseudo_regret.T), label, **style)
        findings.append(tools.with_worst(f"`{label}`, regret", result.pseudo_regret[:, -1]))
        policies = _policies(env, agent, result)
        for kind, each in ("trained", env), ("held-out", env.held_out):
            values = [jaxssp.evaluate(each, policy, max_steps=200) for policy in policies]
            costs = np.sum(each.chances * values, axis=(1, 2))
            excess = 100 * (costs / jaxssp.solve(each).initial_value - 1)
            findings.append(_with_worst(f"`{label}`, % over V* on {kind} goals", excess))
        if label == "lsvi-adaptive":
            picture = figure.add_subplot(1, 2, 2)
            jaxssp.plot.policy(env, picture, agent=policies[0], goal=env.held_out.goals[0])
            picture.set_title("lsvi-adaptive's policy for a held-out goal")
    tools.finish(ax, "four rooms", "episodes", "pseudo-regret")
    tools.label_ticks(ax, result.episodes[[0, 1, 3, 9, -1]])

    env = four_rooms(shared=True)
    findings.append(Finding("The mean of V\\*", "", jaxssp.solve(env).initial_value))
    longer = _sweep(env, agents.lsvi_adaptive(), seeds, 10 * episodes).pseudo_regret[:, -1]
    return [*findings, tools.with_worst("`lsvi-adaptive`, regret at ten times K", longer)]


def _in_square(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (2,))


def _off_the_walls(key: jax.Array) -> jax.Array:
    """A point in one of the windy maze's three corridors."""
    x, y, corridor = jax.random.uniform(key, (3,))
    return jax.numpy.array([x, 0.28 * y + 0.36 * jax.numpy.floor(3 * corridor)])


def _on_the_slopes(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (1,), minval=-1.2, maxval=0.5)


PROBLEMS: dict[str, Callable[..., envs.Env]] = {
    "puddles": lambda **options: envs.with_goals(envs.puddle_world(), radius=0.05, **options),
    "windy maze": lambda **options: envs.with_goals(
        held_out_problems.windy_maze("raw"), _off_the_walls, radius=0.05, **options
    ),
    "thin ice": lambda **options: envs.with_goals(
        held_out_problems.thin_ice("raw"), _in_square, radius=0.05, **options
    ),
    "car": lambda **options: envs.with_goals(
        envs.mountain_car(), _on_the_slopes, radius=0.05, goal_of=lambda s: s[:1], **options
    ),
}


def simulators(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(13, 3.6)
    seeds, episodes = budget.with_seeds(SEEDS).seeds, POINTS if budget.quick else EPISODES
    findings = []
    for place, problem in enumerate(budget.values(list(PROBLEMS), when_quick=1)):
        ax = figure.add_subplot(1, len(PROBLEMS), place + 1)
        for label, (name, shared) in budget.agents(ON_SIMULATORS):
            env = PROBLEMS[problem](shared=shared)
            agent = agents.make(name, env)
            result = _sweep(env, agent, seeds, episodes, max_steps=MAX_STEPS)
            findings += _judged(f"{problem}, `{label}`", env, agent, result)
            if (has_ended := result.status == 0).any():
                costs = tools.bootstrap(result.per_episode()[has_ended].T)
                tools.draw(ax, result.episodes, costs, label, marker="", ls="-" if shared else "--")
        ax.set(title=problem, xlabel="episodes", ylabel="cost of an episode", yscale="log")
        ax.grid(alpha=0.3, which="both")
    figure.axes[0].legend(frameon=False, fontsize="small")
    return findings


def others(figure: Figure, budget: Budget) -> list[Finding]:
    """The default agent at ten times the episodes, and `lsvi-neural` on raw states."""
    episodes, findings = POINTS if budget.quick else EPISODES, []
    runs = [("puddles", "lsvi-neural", 1), ("windy maze", "lsvi-neural", 1)]
    runs += [("puddles", "lsvi-adaptive", 10), ("windy maze", "lsvi-adaptive", 10)]
    results, seeds = {}, budget.with_seeds(SEEDS // 2).seeds
    for problem, name, factor in budget.values(runs, when_quick=1):
        env, label = PROBLEMS[problem](), f"{problem}, `{name}`, K = {factor * episodes:,}"
        env = envs.with_features(env, "raw") if name == "lsvi-neural" else env
        agent = agents.make(name, env)
        result = _sweep(env, agent, seeds, factor * episodes, max_steps=factor * MAX_STEPS // 8)
        results[label] = result
        findings += _judged(label, env, agent, result)
    jaxssp.plot.learning(results, figure.add_subplot())
    return findings


def _judged(label: str, env: envs.Env, agent: agents.Agent, result: Any) -> list[Finding]:
    """The total of the seeds that did not fail, and how all the policies do on new goals."""
    totals = result.completed("cost")[:, -1]
    failed = len(result.status) - len(totals)
    total = Finding(f"{label}, total", "all failed", np.nan)
    if len(totals):
        total = tools.with_worst(f"{label}, total", totals, f"{failed} failed; " if failed else "")
    play = functools.partial(jaxssp.rollouts, key=jax.random.key(1), max_steps=200)
    rates = [100 * play(env, policy).success_rate for policy in _policies(env, agent, result)]
    return [total, _with_worst(f"{label}, % of new goals reached", rates, np.min)]
