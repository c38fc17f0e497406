"""What do the practical constants give up in optimism, and what do they gain in regret?

The plans that are judged are those that open an episode.

Each seed has a problem of its own. An agent that never learns keeps to one policy, and on a single
problem that policy may happen to be the best.
"""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from jaxssp import agents, envs, probes
from studies import optimism, tools
from studies.tools import Budget, Finding

SEEDS = 64
SCALES = [4.0**n for n in range(-3, 3)]


def read(env: Any, agent: agents.Agent, result: Any) -> Any:
    """Whether the next episode's plan is optimistic, and the regret so far."""
    key = jax.random.key(0)
    memory = agent.plan(env.space, result.agent_state, key, result.state.env_state)
    return probes.optimism(env, agent, memory, key), result.pseudo_regret[-1]


def study(figure: Figure, budget: Budget) -> list[Finding]:
    budget = budget.with_seeds(SEEDS)
    over_time, shares, regrets = figure.subplots(1, 3)
    problems, episodes = [envs.detour(seed) for seed in range(budget.seeds)], budget.episodes(400)
    env, points = envs.stack(problems), np.arange(1, episodes + 1)
    control = np.mean([tools.cheapest_regret(problem) for problem in problems])

    findings = []

    def measure(label: str, name: str, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        """[seeds] The percentage of optimistic plans, and [episodes, seeds] the regret."""
        agent = agents.make(name, env, episodes, **options)
        probed, regret = tools.watch(env, agent, read, episodes, 1, budget)
        note = optimism.summary(probed["at_start"].T, probed["everywhere"].T)
        findings.append(tools.with_worst(f"Regret, `{name}`, {label}", regret[-1], f"{note}; "))
        return 100 * probed["at_start"].mean(axis=0), regret

    for name in budget.values(["lsvi-ucb", "oafp", "horizon-free"], 1):
        for confidence in "theory", "practical":
            _, regret = measure(confidence, name, confidence=confidence)
            style = {"ls": ":" if confidence == "theory" else "-", "marker": None}
            tools.draw(over_time, points, tools.bootstrap(regret), f"{name}, {confidence}", **style)
    tools.draw_control(over_time, points, control * points)
    tools.finish(over_time, f"{len(problems)} detour problems", "episodes K", "pseudo-regret")

    scales = budget.values(SCALES)
    runs = [measure(f"× {scale:g}", "lsvi-ucb", bonus_scale=scale) for scale in scales]
    tools.draw(shares, scales, tools.bootstrap(np.array([s for s, _ in runs])), "lsvi-ucb")
    tools.draw(regrets, scales, tools.bootstrap(np.array([r[-1] for _, r in runs])), "lsvi-ucb")
    tools.draw_control(regrets, scales, control * episodes)
    title = f"K = {episodes:,}; the default is 1"
    tools.finish(shares, title, "β / B*", "optimistic plans (%)", yscale="linear")
    tools.finish(regrets, title, "β / B*", "pseudo-regret")
    return findings
