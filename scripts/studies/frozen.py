"""Is a frozen policy better with its agent's bonus, or without?"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs, probes
from studies import tools
from studies.tools import Budget, Finding

SEEDS, EPISODES, MAX_STEPS = 16, 100, 50_000
FORMS = {"without the bonus": False, "with it": True}
LEAST_SQUARES = agents.lsvi_adaptive(planner="backups")
PROBLEMS: dict[str, Callable[[], envs.Env]] = {
    "gridworld": envs.gridworld,
    "mountain-car": lambda: envs.mountain_car("radial", 6),
    "puddle-world": lambda: envs.puddle_world("radial", 5),
    "pendulum": lambda: envs.pendulum("radial", 8),
}


def _both_forms(*arguments: Any) -> dict[str, Any]:
    value = functools.partial(probes.policy_value, *arguments, num_episodes=32)
    return {form: value(bonus=bonus) for form, bonus in FORMS.items()}


def study(figure: Figure, budget: Budget) -> list[Finding]:
    seeds, episodes = (budget.seeds, 8) if budget.quick else (SEEDS, EPISODES)
    run = functools.partial(
        jaxssp.sweep, record=jaxssp.Record(1, probe=_both_forms), max_steps=MAX_STEPS
    )
    findings = []
    labels = list(PROBLEMS)[:1] if budget.quick else list(PROBLEMS)
    for place, label in enumerate(labels):
        with warnings.catch_warnings(action="ignore"):
            result = run(PROBLEMS[label](), LEAST_SQUARES, seeds, episodes, progress=False)
        ax = figure.add_subplot(1, len(PROBLEMS), place + 1)
        for form in FORMS:
            values = result.probes[form][result.status == 0, 0].astype(float)
            ended = values[np.isfinite(values)]
            count = f"{len(ended)} of {seeds} always end"
            if len(values) < seeds:
                count += f", {seeds - len(values)} failed to learn"
            note = f"{count}, worst of those that end {ended.max(initial=0):,.0f}"
            mean = tools.bootstrap(ended) if len(ended) else (np.nan,)
            findings.append(Finding(f"{label}, {form}", note, *mean))
            ax.plot(np.sort(ended), "o-", label=f"{form}: {count}")
        ax.set(title=label, xlabel="seeds, from the best", ylabel="cost of an episode")
        ax.legend(frameon=False, fontsize="small")
    return findings
