"""Measure speed, compile time and peak memory on whatever device is present.

Each case runs in a process of its own, so that its compile time and memory are its own.
"""

import dataclasses
import functools
import multiprocessing
import resource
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


@dataclasses.dataclass(frozen=True)
class Work:
    """Something to time."""

    compile: Callable[[], object]
    run: Callable[[], object]
    amount: int
    unit: str = "episodes"
    elsewhere: bool = False  # It runs in another process, whose memory is not measured.


def factors(states: int, actions: int, dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """φ, θ and μ of a random problem with T* near 6. The yardsticks need them as plain arrays."""
    rng = np.random.default_rng(0)
    exits = rng.uniform(0.05, 0.28, dim)
    moves = rng.dirichlet(np.ones(states), dim).T * (1 - exits)
    features = rng.dirichlet(np.full(dim, 0.3), (states, actions))
    return features, rng.uniform(0.2, 1, dim), np.vstack([moves, exits])


def linear(*shape: int) -> Callable[[], envs.Env]:
    return lambda: envs.from_factors(*factors(*shape))


def sweep(
    build: Callable[[], envs.Env],
    name: str,
    seeds: int,
    episodes: int,
    tile_width: int | None = None,
    **options: Any,
) -> Work:
    env = build()
    agent = agents.make(name, env, episodes, **options)

    def run(seeds: int, max_steps: int | None = None) -> jaxssp.Result:
        return jaxssp.sweep(
            env, agent, seeds, episodes, max_steps=max_steps, tile_width=tile_width, progress=False
        )

    def compile_only() -> None:
        with warnings.catch_warnings(action="ignore"):  # One step completes no run.
            run(1, max_steps=1)

    return Work(compile_only, lambda: run(seeds), seeds * episodes)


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
    return sweep(linear(*SMALL), "lsvi-ucb", seeds, PEER_EPISODES, tile_width, horizon=horizon)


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
SLOW = functools.partial(envs.detour, slowness=8)
CASES: dict[str, Callable[[], Work]] = {
    "simulator": lambda: simulator(1024, 10_000),
    "small-numpy": lambda: yardstick("numpy", 1, 1000),
    "small-jit-vmap": lambda: yardstick("jax", 128, 300),
    "small": lambda: sweep(linear(*SMALL), "lsvi-ucb", 1024, 1000),
    "medium": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 128, 200),
    "small-doubling": lambda: sweep(linear(*SMALL), "lsvi-ucb", 256, 10_000, replan="doubling"),
    "horizon-free": lambda: sweep(SLOW, "horizon-free", 32, 600),
    "horizon-free-long": lambda: sweep(SLOW, "horizon-free", 32, 6000),
    "navigation": lambda: sweep(envs.navigation, "lsvi-ucb", 8, 500, replan="doubling"),
    "navigation-long": lambda: sweep(envs.navigation, "lsvi-ucb", 8, 5000, replan="doubling"),
    "100k-states": lambda: sweep(linear(100_000, 4, 16), "lsvi-ucb", 4, 1000, replan="doubling"),
    "short-one-seed": lambda: beside_peer(1, tile_width=1),
    "short": lambda: beside_peer(1024),
}


def measure(case: str, repeats: int, rlberry: Path | None) -> str:
    """One row of the table."""
    work = CASES[case]() if rlberry is None else peer(rlberry, PEER_EPISODES)
    compiling = seconds(work.compile)
    running = float(np.median([seconds(work.run) for _ in range(repeats)]))
    device = jax.local_devices()[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    if device.platform != "cpu":
        peak = device.memory_stats()["peak_bytes_in_use"]
    rate = f"{work.amount / running:,.0f} {work.unit}/s"
    place = " | cpu" if work.elsewhere else f"{peak / 1e6:,.0f} | {device.device_kind}"
    return f"| {case} | {rate} | {running:.2f} | {compiling:.1f} | {place} |"


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main(
    cases: tyro.conf.Positional[tuple[str, ...]] = tuple(CASES),
    repeats: int = 3,
    rlberry: Path | None = None,
) -> None:
    """Print a Markdown table.

    Args:
        cases: The cases to run.
        repeats: Timed runs of each; the median is reported.
        rlberry: The Python of an environment that has rlberry, to time its LSVI-UCB as well.
    """
    if unknown := set(cases) - set(CASES):
        sys.exit(f"unknown cases {sorted(unknown)}; choose from {', '.join(CASES)}")
    print(f"JAX {jax.__version__}\n\n| Case | Rate | Run (s) | Compile (s) | Peak (MB) | Device |")
    print("|---|--:|--:|--:|--:|---|")
    rows: dict[str, Path | None] = dict.fromkeys(cases)
    if rlberry is not None:
        rows["short-rlberry"] = rlberry
    for case, python in rows.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, case, repeats, python).result(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
