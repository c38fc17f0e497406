"""Where does the regret of `horizon-free` go on a deep problem: to B, the radius, ι or the search?

Each variant relieves one of them, and leaves the outer loop as it is.
"""

from typing import Any

import jax
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs, probes
from studies import tools
from studies.tools import Budget, Finding

SEEDS, POINTS = 8, 10
EPISODES = {"chain": 500, "hidden-chain": 1000}


def variants(b_star: float) -> dict[str, dict[str, Any]]:
    return {
        "the default": {},
        "half of ι": {"bonus_scale": 0.5},
        "B starts at B*": {"first_bound": b_star},  # The largest cost of both problems is 1.
        "thrice the radius": {"radius": 9.0},
        "twice the search": {"search_steps": 40},
    }


def fresh_optimism(env: envs.Env, agent: agents.Agent, memory: Any, key: jax.Array) -> jax.Array:
    """A plan is for one state, and the one in force may be for a later one. So this plans anew."""
    memory = agent.plan(env.space, memory, key, jax.numpy.int32(0))
    return probes.optimism(env, agent, memory, key)["at_start"]


def study(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(11, 4.8)
    budget, findings = budget.with_seeds(SEEDS), []
    record = jaxssp.Record(POINTS, probe=fresh_optimism)
    for place, label in enumerate(budget.values(list(EPISODES), 1)):
        ax = figure.add_subplot(1, len(EPISODES), place + 1)
        env, episodes = envs.make(label), budget.episodes(EPISODES[label])
        for variant, options in budget.agents(variants(jaxssp.solve(env).b_star)):
            agent = agents.make("horizon-free", env, episodes, **options)
            result = jaxssp.sweep(env, agent, budget.seeds, episodes, record=record, progress=False)
            samples = result.pseudo_regret.T.astype(float)
            tools.draw(ax, result.episodes, tools.bootstrap(samples), variant, marker=None)
            note = (
                f"{result.probes.sum()} of {result.probes.size} plans optimistic; "
                f"B ends at up to {result.diagnostics['final_bound'].max():.3g}; "
            )
            where = f"{label}, {variant}".replace("*", "\\*")
            findings.append(tools.with_worst(where, samples[-1], note))
        tools.finish(ax, f"horizon-free on {label}", "episodes K", "pseudo-regret", yscale="linear")
    return findings
