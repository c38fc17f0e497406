"""The work that `benchmark.py` times."""

import dataclasses
import functools
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import plain_lsvi_ucb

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
    return lambda: envs.load(PROBLEM_FILE) if PROBLEM_FILE else envs.from_factors(*factors(*shape))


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


def open_grid(side: int) -> Callable[[], envs.Env]:
    """A square gridworld without walls, from one corner to the other."""
    rows = ["S".ljust(side, "."), *["." * side] * (side - 2), "G".rjust(side, ".")]
    return functools.partial(envs.gridworld, "\n".join(rows))


def rooms(many_goals: bool) -> envs.Env:
    """The four rooms of the study on goals, or the same with one goal in a corner."""
    from studies.goals import FOUR_ROOMS, four_rooms  # Its plots would add to every case's memory.

    with_corner = FOUR_ROOMS.replace(".", "S").removesuffix("S\n") + "G"
    return four_rooms(shared=True) if many_goals else envs.gridworld(with_corner)


def own_car() -> envs.Env:
    """A mountain car as a user might write it, with a dictionary for a state, and a gusty wind."""

    def sample(key: jax.Array, car: Any, action: jax.Array) -> Any:
        push = action - 1 + 0.1 * jax.random.uniform(key, minval=-1)
        speed = jnp.clip(car["v"] + 0.001 * push - 0.0025 * jnp.cos(3 * car["x"]), -0.07, 0.07)
        place = jnp.maximum(car["x"] + speed, -1.2)
        return {"x": place, "v": jnp.where(place > -1.2, speed, 0)}

    return envs.from_functions(
        features=envs.tile_features({"x": -1.2, "v": -0.07}, {"x": 0.6, "v": 0.07}, 8, tilings=8),
        num_actions=3,
        sample=sample,
        cost=lambda car, action: jnp.ones(()),
        is_goal=lambda car: car["x"] >= 0.5,
        reset=lambda key: {"x": jax.random.uniform(key, minval=-0.6, maxval=-0.4), "v": 0.0},
    )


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
            return jnp.where(at_goal, env.reset(now), state), None

        return jax.lax.scan(step, env.reset(key), jnp.arange(steps))[0]

    batch, keys = jax.jit(jax.vmap(walk)), jax.random.split(jax.random.key(0), seeds)
    return Work(
        batch.lower(keys).compile, lambda: batch(keys).block_until_ready(), seeds * steps, "steps"
    )


SMALL, MEDIUM = (32, 4, 8), (256, 8, 16)
PEER_EPISODES = 200
FIXED_POINT: dict[str, Any] = {"planner": "fixed-point"}
PROBLEM_FILE: Path | None = None
SLOW = functools.partial(envs.detour, slowness=8)
LARGE_DETOUR = functools.partial(envs.detour, 0, 20_000, 4, 4, slowness=16)
ON_TILES: dict[str, Callable[[], envs.Env]] = {
    "car": functools.partial(envs.mountain_car, "tiles", 8, tilings=8),
    "acrobot": envs.acrobot,
    "puddle": envs.puddle_world,
    "pendulum": envs.pendulum,
}
RADIAL_CAR = functools.partial(envs.mountain_car, "radial", 10)
RAW_CAR = functools.partial(envs.mountain_car, "raw")
PUDDLE_GOALS = functools.partial(envs.make, "puddle-world", goals="all", radius=0.05)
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
    "horizon-free-jax": lambda: sweep(SLOW, "horizon-free", 256, 600, engine="jax"),
    "horizon-free-many": lambda: sweep(SLOW, "horizon-free", 2560, 600),
    "horizon-free-long": lambda: sweep(SLOW, "horizon-free", 256, 6000),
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
    "taxi-many": lambda: sweep(taxi, "lsvi-adaptive", 10, 1000),
    "taxi-jax": lambda: sweep(taxi, "lsvi-adaptive", 1, 1000, engine="jax"),
    "grid-1600": lambda: sweep(open_grid(40), "lsvi-adaptive", 2, 200),
    "grid-10k": lambda: sweep(open_grid(100), "lsvi-adaptive", 2, 200),
    **{
        f"{name}-{agent}": functools.partial(sweep, build, agent, 16, 200)
        for name, build in ON_TILES.items()
        for agent in ("sarsa", "q-learning", "lsvi-adaptive")
    },
    "own-car": lambda: sweep(own_car, "lsvi-adaptive", 16, 200),
    "car-jax": lambda: sweep(ON_TILES["car"], "lsvi-adaptive", 16, 200, engine="jax"),
    "car-one-seed": lambda: sweep(ON_TILES["car"], "lsvi-adaptive", 1, 1000),
    "acrobot-one-seed": lambda: sweep(envs.acrobot, "lsvi-adaptive", 1, 1000),
    "acrobot-many": lambda: sweep(envs.acrobot, "lsvi-adaptive", 160, 200),
    "acrobot-long": lambda: sweep(envs.acrobot, "lsvi-adaptive", 16, 2000),
    "car-radial": lambda: sweep(RADIAL_CAR, "lsvi-adaptive", 2, 200),
    "car-radial-long": lambda: sweep(RADIAL_CAR, "lsvi-adaptive", 2, 2000),
    "car-lsvi-neural": lambda: sweep(RAW_CAR, "lsvi-neural", 4, 200),
    "car-dqn": lambda: sweep(RAW_CAR, "dqn", 4, 200),
    "rooms": lambda: sweep(lambda: rooms(many_goals=False), "lsvi-adaptive", 8, 500),
    "goals-rooms": lambda: sweep(lambda: rooms(many_goals=True), "lsvi-adaptive", 8, 500),
    "goals-puddle": lambda: sweep(PUDDLE_GOALS, "lsvi-adaptive", 8, 200),
    "short-one-seed": lambda: beside_peer(1, tile_width=1),
    "short": lambda: beside_peer(1024),
}
WIDE_CASES: dict[str, Callable[[], Work]] = {  # They fill a GPU, and run only when named.
    "wide": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 1000),
    "wide-jax": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 200, engine="jax"),
    "wide-fixed-point": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 5000, **FIXED_POINT),
    "wide-doubling": lambda: sweep(linear(*SMALL), "lsvi-ucb", 2**16, 10_000, replan="doubling"),
    "wide-medium": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 2**14, 100),
    "wide-medium-jax": lambda: sweep(linear(*MEDIUM), "lsvi-ucb", 2**14, 100, engine="jax"),
    "wide-adaptive": lambda: sweep(linear(*SMALL), "lsvi-adaptive", 2**16, 2000),
    "wide-car": lambda: sweep(ON_TILES["car"], "lsvi-adaptive", 2**13, 100),
    "wide-car-few": lambda: sweep(ON_TILES["car"], "lsvi-adaptive", 2**10, 100),
    "wide-car-jax": lambda: sweep(ON_TILES["car"], "lsvi-adaptive", 2**12, 20, engine="jax"),
    "wide-car-sarsa": lambda: sweep(ON_TILES["car"], "sarsa", 2**14, 20),
    "wide-acrobot": lambda: sweep(envs.acrobot, "lsvi-adaptive", 2**11, 100),
    "wide-taxi": lambda: sweep(taxi, "lsvi-adaptive", 2**13, 1000),
    "wide-horizon-free": lambda: sweep(SLOW, "horizon-free", 2**13, 200),
}
