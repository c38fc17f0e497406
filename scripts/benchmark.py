"""Measure speed, compile time and peak memory on whatever device is present.

Each case runs in a process of its own, with an empty cache, so that its compile time and memory are
its own. A second process then times the start from that cache.
"""

import dataclasses
import functools
import json
import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import plain_lsvi_ucb
import tyro

import jaxssp
from jaxssp import agents, envs
from jaxssp.experiment import Experiment


@dataclasses.dataclass(frozen=True)
class Work:
    """Something to time."""

    compile: Callable[[], object]
    run: Callable[[], object]
    amount: int
    unit: str = "episodes"
    elsewhere: bool = False  # It runs in another process, whose memory is not measured.
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # For a rival's command.


def factors(states: int, actions: int, dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """φ, θ and μ of a random problem with T* near 6. The yardsticks need them as plain arrays."""
    rng = np.random.default_rng(0)
    exits = rng.uniform(0.05, 0.28, dim)
    moves = rng.dirichlet(np.ones(states), dim).T * (1 - exits)
    features = rng.dirichlet(np.full(dim, 0.3), (states, actions))
    return features, rng.uniform(0.2, 1, dim), np.vstack([moves, exits])


def linear(*shape: int) -> Callable[[], envs.Env]:
    """The random problem of that shape, unless a file was given in its place."""
    return lambda: envs.load(_PROBLEM) if _PROBLEM else envs.from_factors(*factors(*shape))


def sweep(
    build: Callable[[], envs.Env],
    name: str,
    seeds: int,
    episodes: int,
    tile_width: int | None = None,
    engine: Any = "auto",
    **options: Any,
) -> Work:
    env = build()
    agent = agents.make(name, env, episodes, **options)
    run = functools.partial(
        jaxssp.sweep,
        env,
        agent,
        seeds,
        episodes,
        tile_width=tile_width,
        engine=engine,
        progress=False,
    )

    def compile_only() -> None:
        with warnings.catch_warnings(action="ignore"):  # One step completes no run.
            run(max_steps=1)

    facts = {"seeds": seeds, "episodes": episodes, "beta": agent.settings().get("b_star")}
    return Work(compile_only, run, seeds * episodes, facts=facts)


def experiment(settings: int, seeds: int, episodes: int, engine: str) -> Work:
    """A grid of bonuses around the default, into a new folder, without writing its report."""
    scales = np.linspace(0.9, 1.1, settings) if settings > 1 else 1.0
    problem = {"name": linear(*SMALL)(), "label": "small"}
    learner = {"name": "lsvi-ucb", "bonus_scale": scales}

    def run(max_steps: int | None = None) -> None:
        plan = Experiment([problem], [learner], seeds, episodes, max_steps=max_steps, engine=engine)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            plan.run(folder, progress=False)

    return Work(lambda: run(max_steps=1), run, settings * seeds * episodes)


def taxi() -> envs.Env:
    import gymnasium

    return envs.from_gymnasium(gymnasium.make("Taxi-v4"), cost=1.0)


def small_tables() -> tuple[plain_lsvi_ucb.Tables, int]:
    """The small problem as plain arrays, and its horizon for 1,000 episodes."""
    features, theta, mu = factors(*SMALL)
    env = envs.from_factors(features, theta, mu)
    horizon = agents.make("lsvi-ucb", env, 1000).settings()["horizon"]
    cdf = np.cumsum(features @ mu[:-1].T, axis=-1)
    return plain_lsvi_ucb.Tables(features, features @ theta, cdf, jaxssp.solve(env).b_star), horizon


def yardstick(kind: str, seeds: int, episodes: int) -> Work:
    tables, horizon = small_tables()
    if kind == "numpy":
        one = functools.partial(plain_lsvi_ucb.in_numpy, tables, horizon, episodes)
        return Work(lambda: None, lambda: [one(seed) for seed in range(seeds)], seeds * episodes)
    arguments = tables, horizon, episodes, jax.random.split(jax.random.key(0), seeds)
    compiled = plain_lsvi_ucb.in_jax.lower(*arguments).compile
    return Work(
        compiled, lambda: plain_lsvi_ucb.in_jax(*arguments).block_until_ready(), seeds * episodes
    )


def peer(python: Path, episodes: int) -> Work:
    """One seed of rlberry's LSVI-UCB, in the interpreter `python`."""
    tables, horizon = small_tables()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, horizon=horizon, **dataclasses.asdict(tables))
        command = [str(python), str(Path(__file__).with_name("peer_rlberry.py")), file.name]
        child: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

        def expect(word: str) -> None:
            if f"{word}\n" not in child.stdout:
                raise RuntimeError(f"rlberry stopped; is it installed for {python}?")

        expect("ready")

    def run(episodes: int) -> None:
        print(episodes, file=child.stdin, flush=True)
        expect("done")

    return Work(lambda: run(1), lambda: run(episodes), episodes, elsewhere=True)


def beside_peer(seeds: int, tile_width: int | None = None) -> Work:
    horizon = small_tables()[1]
    return sweep(
        linear(*SMALL), "lsvi-ucb", seeds, PEER_EPISODES, tile_width, "jax", horizon=horizon
    )


def simulator(seeds: int, steps: int) -> Work:
    """`reset` and `step` alone, under `vmap(scan)`."""
    env = linear(*SMALL)()

    def walk(key: jax.Array) -> jax.Array:
        def step(state: jax.Array, t: jax.Array) -> tuple[jax.Array, None]:
            now = jax.random.fold_in(key, t)
            state, _, at_goal = env.step(now, state, t % env.num_actions)
            return jax.numpy.where(at_goal, env.reset(now), state), None

        return jax.lax.scan(step, env.reset(key), jax.numpy.arange(steps))[0]

    batch, keys = jax.jit(jax.vmap(walk)), jax.random.split(jax.random.key(0), seeds)
    return Work(
        batch.lower(keys).compile, lambda: batch(keys).block_until_ready(), seeds * steps, "steps"
    )


SMALL, MEDIUM = (32, 4, 8), (256, 8, 16)
PEER_EPISODES = 200
FIXED_POINT: dict[str, Any] = {"planner": "fixed-point"}
_PROBLEM: Path | None = None
SLOW = functools.partial(envs.detour, slowness=8)
LARGE_DETOUR = functools.partial(envs.detour, 0, 20_000, 4, 4, slowness=16)
ON_TILES: dict[str, Callable[[], envs.Env]] = {
    "car": functools.partial(envs.mountain_car, "tiles", 8, tilings=8),
    "acrobot": envs.acrobot,
    "puddle": envs.puddle_world,
    "pendulum": envs.pendulum,
}
RADIAL_CAR = functools.partial(envs.mountain_car, "radial", 10)
CASES: dict[str, Callable[[], Work]] = {
    "simulator": lambda: simulator(1024, 10_000),
    "small-numpy": lambda: yardstick("numpy", 1, 1000),
    "small-jit-vmap": lambda: yardstick("jax", 128, 300),
    "small": lambda: sweep(linear(*SMALL), "lsvi-ucb", 1024, 1000),
    "small-jax": lambda: sweep(linear(*SMALL), "lsvi-ucb", 1024, 1000, engine="jax"),
    "small-fixed-point": lambda: sweep(linear(*SMALL), "lsvi-ucb", 4096, 1000, **FIXED_POINT),
    "small-fixed-point-jax": lambda: sweep(
        linear(*SMALL), "lsvi-ucb", 1024, 1000, engine="jax", **FIXED_POINT
    ),
    "medium": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 128, 300),
    "medium-jax": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 128, 300, engine="jax"),
    "small-10k": lambda: sweep(linear(*SMALL), "lsvi-ucb", 10_000, 1000, **FIXED_POINT),
    "small-doubling": lambda: sweep(linear(*SMALL), "lsvi-ucb", 256, 10_000, replan="doubling"),
    "one-cell": lambda: experiment(1, 800, 1000, "fused"),
    "grid": lambda: experiment(50, 16, 1000, "fused"),
    "one-cell-jax": lambda: experiment(1, 800, 1000, "jax"),
    "grid-jax": lambda: experiment(50, 16, 1000, "jax"),
    "horizon-free": lambda: sweep(SLOW, "horizon-free", 256, 600),
    "horizon-free-eager": lambda: sweep(SLOW, "horizon-free", 256, 600, refresh=None),
    "horizon-free-20k": lambda: sweep(LARGE_DETOUR, "horizon-free", 2, 1000),
    "horizon-free-20k-long": lambda: sweep(LARGE_DETOUR, "horizon-free", 2, 10_000),
    "horizon-free-square": lambda: sweep(envs.navigation, "horizon-free", 2, 2000),
    "horizon-free-square-long": lambda: sweep(envs.navigation, "horizon-free", 2, 20_000),
    "navigation": lambda: sweep(envs.navigation, "lsvi-ucb", 8, 500, replan="doubling"),
    "navigation-long": lambda: sweep(envs.navigation, "lsvi-ucb", 8, 5000, replan="doubling"),
    "100k-states": lambda: sweep(linear(100_000, 4, 16), "lsvi-ucb", 4, 1000, replan="doubling"),
    "small-adaptive": lambda: sweep(linear(*SMALL), "lsvi-adaptive", 4096, 1000),
    "taxi": lambda: sweep(taxi, "lsvi-adaptive", 1, 1000),
    "taxi-long": lambda: sweep(taxi, "lsvi-adaptive", 1, 10_000),
    **{
        f"{name}-{agent}": functools.partial(sweep, build, agent, 16, 200)
        for name, build in ON_TILES.items()
        for agent in ("sarsa", "lsvi-adaptive")
    },
    "acrobot-long": lambda: sweep(envs.acrobot, "lsvi-adaptive", 16, 2000),
    "car-radial": lambda: sweep(RADIAL_CAR, "lsvi-adaptive", 2, 200),
    "car-radial-long": lambda: sweep(RADIAL_CAR, "lsvi-adaptive", 2, 2000),
    "short-one-seed": lambda: beside_peer(1, tile_width=1),
    "short": lambda: beside_peer(1024),
}
WIDE_CASES: dict[str, Callable[[], Work]] = {  # They fill a GPU, and run only when named.
    "wide": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 1000),
    "wide-jax": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 200, engine="jax"),
    "wide-fixed-point": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 5000, **FIXED_POINT),
    "wide-doubling": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 10_000, replan="doubling"),
    "wide-medium": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 2**15, 100),
    "wide-medium-jax": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 2**15, 100, engine="jax"),
}


@dataclasses.dataclass(frozen=True)
class Trial:
    """One case, as a new process is told to run it."""

    case: str
    cache: str
    problem: Path | None
    rlberry: Path | None

    def work(self) -> Work:
        global _PROBLEM
        _PROBLEM, os.environ["JAXSSP_CACHE"] = self.problem, self.cache
        if self.rlberry is not None:
            return peer(self.rlberry, PEER_EPISODES)
        return (CASES | WIDE_CASES)[self.case]()

    def start(self) -> float:
        """Seconds of compiling: the first call, less a repeat of it."""
        work = self.work()
        return seconds(work.compile) - seconds(work.compile)

    def measure(self, repeats: int, rival: str | None) -> dict[str, str]:
        work = self.work()
        compiling = seconds(work.compile) - seconds(work.compile)
        rates, cpu_times, ratios = [], [], []
        for _ in range(repeats):
            started = time.process_time()
            rates.append(work.amount / seconds(work.run))
            cpu_times.append(time.process_time() - started)
            if rival is not None:
                words = [word.format(**work.facts) for word in shlex.split(rival)]
                report = json.loads(subprocess.check_output(words))
                ratios.append(rates[-1] / report["episodes_per_second"])
        device = jax.local_devices()[0]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        peak = (device.memory_stats() or {}).get("peak_bytes_in_use", peak)
        return {
            "Rate": f"{np.median(rates):,.0f} {work.unit}/s",
            **({"Times the rival": f"{np.median(ratios):.2f}"} if ratios else {}),
            "CPU (s)": "" if work.elsewhere else f"{np.median(cpu_times):.2f}",
            "Peak (MB)": "" if work.elsewhere else f"{peak / 1e6:,.0f}",
            "Device": "cpu" if work.elsewhere else device.device_kind,
            "Compile (s)": f"{compiling:.1f}",
        }


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main(
    cases: tyro.conf.Positional[tuple[str, ...]] = tuple(CASES),
    repeats: int = 3,
    rlberry: Path | None = None,
    problem: Path | None = None,
    rival: str | None = None,
) -> None:
    """Print a Markdown table.

    Args:
        cases: The cases to run.
        repeats: Timed runs of each; the median is reported.
        rlberry: The Python of an environment that has rlberry, to time its LSVI-UCB as well.
        problem: A problem file, to use in place of the small and medium problems.
        rival: A command to run after each timed sweep, with {seeds}, {episodes} and {beta} filled
            in. It prints a JSON object with its "episodes_per_second".
    """
    known = CASES | WIDE_CASES
    if unknown := set(cases) - set(known):
        sys.exit(f"unknown cases {sorted(unknown)}; choose from {', '.join(known)}")
    print(f"JAX {jax.__version__}\n")
    rows: dict[str, Path | None] = dict.fromkeys(cases)
    if rlberry is not None:
        rows["short-rlberry"] = rlberry
    for number, (case, python) in enumerate(rows.items()):
        with tempfile.TemporaryDirectory() as cache:
            trial = Trial(case, cache, problem, python)
            row = {"Case": case, **in_new_process(trial.measure, repeats, rival)}
            has_kernel = any(Path(cache).iterdir())
            row["Cached start (s)"] = f"{in_new_process(trial.start):.1f}" if has_kernel else ""
        if number == 0:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
