"""What the studies share: sweeps, the control, and intervals over seeds.

An array of samples has its seeds on the last axis.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

import jaxssp
from jaxssp import agents, envs

T = TypeVar("T")
Statistic = Callable[[np.ndarray], Any]
Reader = Callable[[envs.Env, agents.Agent, jaxssp.Result], Any]

CONTROL = "cheapest action"
_RESAMPLES = 2000
_COLOURS = {
    "lsvi-ucb": "tab:blue",
    "lsvi-ucb-gap": "tab:blue",
    "lsvi-adaptive": "tab:red",
    "lsvi-weighted": "tab:purple",
    "horizon-free": "tab:green",
    "oafp": "tab:orange",
    "oafp grid": "tab:red",
    "levis": "tab:cyan",
    "levis weighted": "teal",
    "lsvi-ucb × 2": "navy",
    "horizon-free × 1/2": "yellowgreen",
    "ucbvi": "gold",
    "eb-ssp": "tab:brown",
    "psrl": "tab:pink",
    "lsvi-neural": "tab:red",
    "dqn": "dimgray",
    "sarsa": "dimgray",
    "q-learning": "tab:olive",
    "uniform": "silver",
}


@dataclasses.dataclass(frozen=True)
class Budget:
    """How large the experiments are."""

    quick: bool
    full_seeds: int = 128

    @property
    def seeds(self) -> int:
        return 4 if self.quick else self.full_seeds

    def with_seeds(self, seeds: int) -> "Budget":
        return dataclasses.replace(self, full_seeds=seeds)

    def episodes(self, full: int) -> int:
        return 64 if self.quick else full

    def values(self, full: Sequence[T], when_quick: int = 2) -> list[T]:
        return list(full[:when_quick] if self.quick else full)

    def agents(self, full: Mapping[str, T]) -> list[tuple[str, T]]:
        """The items of a table of agents. Each is compiled apart, so a quick run takes two."""
        return self.values(list(full.items()))


@dataclasses.dataclass(frozen=True)
class Finding:
    """A row of the table. An exact value has no interval."""

    quantity: str
    expected: str
    value: float
    low: float = math.nan
    high: float = math.nan


def regret(
    env: envs.Env,
    name: str,
    points: Sequence[int],
    budget: Budget,
    **options: Any,
) -> np.ndarray:
    """[points, seeds] The pseudo-regret of runs that end at the last point."""
    agent = agents.make(name, env, points[-1], **options)
    result = jaxssp.sweep(env, agent, budget.seeds, points[-1], record=points, progress=False)
    return result.pseudo_regret.T.astype(float)


def finals(
    problems: Iterable[envs.Env], name: str, episodes: int, budget: Budget, **options: Any
) -> np.ndarray:
    """[problems, seeds] The pseudo-regret after `episodes`."""
    return np.array([regret(env, name, [episodes], budget, **options)[0] for env in problems])


def cheapest_regret(env: envs.FiniteEnv) -> float:
    """The exact regret an episode of always taking the cheapest action, with ties drawn at random.

    Every problem of these studies starts in state 0.
    """
    cheapest = np.isclose(env.costs, env.costs.min(axis=1, keepdims=True))
    values = jaxssp.evaluate(env, cheapest / cheapest.sum(axis=1, keepdims=True))
    return values[0] - jaxssp.solve(env).values[0]


@functools.partial(jax.jit, static_argnames=("read", "stops", "episodes", "seeds"))
def _watch(
    env: envs.Env,
    agent: agents.Agent,
    read: Reader,
    stops: int,
    episodes: int,
    seeds: int,
) -> tuple[Any, jax.Array]:
    def one(env: envs.Env, agent: agents.Agent, seed: jax.Array) -> tuple[Any, jax.Array]:
        key = jax.random.fold_in(jax.random.key(0), seed)

        def leg(state: jaxssp.RunState, _: None) -> tuple[Any, Any]:
            result = jaxssp.run(env, agent, key, episodes, state=state, record=1)
            return result.state, (read(env, agent, result), result.status)

        return jax.lax.scan(leg, jaxssp.init(env, agent, key), length=stops)[1]

    axis = 0 if env.batch_shape else None
    return jax.vmap(one, (axis, axis, 0), out_axes=1)(env, agent, jax.numpy.arange(seeds))


def watch(
    env: envs.Env, agent: agents.Agent, read: Reader, stops: int, episodes: int, budget: Budget
) -> Any:
    """[stops, seeds] What `read` finds when each run is stopped after every `episodes`.

    A stack of problems, with its stack of agents, gives each seed its own.
    """
    readings, status = jax.device_get(_watch(env, agent, read, stops, episodes, budget.seeds))
    if status.any():
        raise RuntimeError(jaxssp.Status(status.max()).message)
    return readings


def bootstrap(samples: np.ndarray, statistic: Statistic = lambda mean: mean) -> tuple[Any, ...]:
    """A statistic of the mean over seeds, and the ends of its 95% percentile interval.

    Whole seeds are resampled, since all runs of one seed share their random numbers.
    """
    seeds = samples.shape[-1]
    weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
    draws = [statistic(samples @ weight / seeds) for weight in weights]
    return statistic(samples.mean(axis=-1)), *np.quantile(draws, [0.025, 0.975], axis=0)


def with_worst(quantity: str, samples: np.ndarray, note: str = "") -> Finding:
    """The mean of `samples` [seeds], and the worst of them."""
    return Finding(quantity, f"{note}worst seed {samples.max():,.0f}", *bootstrap(samples))


def worst(means: np.ndarray) -> np.ndarray:
    """The largest mean over the instances on the first axis."""
    return means.max(axis=0)


def slope(x: Iterable[float], statistic: Statistic = lambda mean: mean) -> Statistic:
    """The least-squares slope of log `statistic` against log `x`."""
    return lambda means: np.polyfit(np.log(list(x)), np.log(statistic(means)), 1)[0]


def draw(ax: Axes, x: Any, estimate: tuple[Any, ...], label: str, **style: Any) -> None:
    """A line with its band. An agent has one colour in all figures."""
    mean, low, high = estimate
    style = {"marker": "o", "ms": 3, "color": _COLOURS.get(label.partition(",")[0]), **style}
    (line,) = ax.plot(x, mean, label=label, **style)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, lw=0)


def draw_control(ax: Axes, x: Any, y: Any) -> None:
    ax.plot(x, np.broadcast_to(y, np.shape(x)), "k--", lw=1, label=CONTROL)


def draw_guide(ax: Axes, x: Any, y: Any, label: str) -> None:
    ax.plot(x, y, "k:", lw=1, label=label)


def finish(ax: Axes, title: str, xlabel: str, ylabel: str, *, yscale: str = "log") -> None:
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel, xscale="log", yscale=yscale)
    ax.grid(alpha=0.3)
    ax.legend(
        fontsize="small", ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False
    )


def label_ticks(ax: Axes, x: Sequence[float]) -> None:
    """Put the ticks of a short logarithmic axis at the measured values."""
    ax.set_xticks(x, [f"{value:.3g}" for value in x])
    ax.xaxis.set_minor_formatter(NullFormatter())


def as_markdown(findings: Iterable[Finding]) -> str:
    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.2f}"

    def interval(finding: Finding) -> str:
        return "" if math.isnan(finding.low) else f"{number(finding.low)} to {number(finding.high)}"

    rows = [
        f"| {f.quantity} | {f.expected} | {number(f.value)} | {interval(f)} |" for f in findings
    ]
    return "\n".join(
        ["| Quantity | Expected, or notes | Measured | 95% interval |", "|---|---|--:|--:|", *rows]
    )
