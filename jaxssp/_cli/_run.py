"""`jaxssp run`."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jaxssp
from jaxssp._cli._options import Engine, Options, parse, reading_input
from jaxssp._core._archive import user_path
from jaxssp.plot._canvas import saved_axes
from jaxssp.plot._layout import set_title
from jaxssp.plot._learning import numbers_of

_OTHER_PICTURES = (
    "learning.png",
    "probe.png",
    "probe-at_start.png",
    "probe-everywhere.png",
    "probe-excess.png",
)


def run(
    env: str,
    out: Path,
    agent: str = "lsvi-ucb",
    seeds: int = 64,
    episodes: int = 1000,
    seed: int = 0,
    bonus_scale: float | None = None,
    confidence: Literal["practical", "theory"] | None = None,
    replan: str | None = None,
    agent_options: Options = (),
    env_options: Options = (),
    max_steps: int | None = None,
    tile_width: int | None = None,
    progress: bool = True,
    engine: Engine = "auto",
    features: str | None = None,
    probe: Literal["policy_value", "optimism"] | None = None,
) -> int:
    """Run an agent over many seeds, and write OUT/result.npz and OUT/regret.png.

    Where the optimum is unknown, that picture has the total cost, and OUT/learning.png the cost of
    each episode.

    Args:
        env: A built-in problem's name, or a file.
        out: The folder to write to. An earlier result in it is replaced.
        agent: The agent's name.
        seeds: How many seeds.
        episodes: Episodes for each seed.
        seed: The root of all keys.
        bonus_scale: Multiplies the agent's exploration bonus.
        confidence: The practical constants (the default) or those of the theoretical order.
        replan: When to plan: the agent's own rule, or "doubling", which is faster.
        agent_options: Other options of the agent, such as horizon=50.
        env_options: Options of the problem or of its file, such as dim=4 or goal=done.
        max_steps: The most steps for each seed.
        tile_width: Seeds that are computed together.
        progress: Show a progress bar.
        engine: The fused C++ kernel, or JAX. By default, the kernel wherever it applies.
        features: tiles, radial, fourier, random or one-hot. Their sizes go in --env-options, such
            as side=8.
        probe: What to measure at each recorded point. It is saved, and drawn as OUT/probe*.png.
    """
    problem_options = parse(env_options) | ({"features": features} if features else {})
    flags = {"bonus_scale": bonus_scale, "confidence": confidence, "replan": replan}
    options: dict[str, Any] = {"num_episodes": episodes} | parse(agent_options)
    options |= {name: v for name, v in flags.items() if v is not None}
    with reading_input():
        problem = jaxssp.envs.make(env, **problem_options)
        learner = jaxssp.agents.make(agent, problem, **options)
    out = user_path(out)
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # A folder that cannot be written fails now, not later.

    print(f"{env}: {problem}")
    started = time.perf_counter()
    result = jaxssp.sweep(
        problem,
        learner,
        seeds,
        episodes,
        seed=seed,
        max_steps=max_steps,
        record=jaxssp.Record(probe=probe and getattr(jaxssp.probes, probe)),
        tile_width=tile_width,
        progress=progress,
        engine=engine,
    )
    seconds = time.perf_counter() - started
    result.settings.update(env=env, **{f"env_{k}": v for k, v in problem_options.items()})
    print(result.summary())
    result.save(out / "result.npz")
    pictures = _pictures_of(result)
    for name in _OTHER_PICTURES:  # An earlier run may have left them.
        (out / name).unlink(missing_ok=True)
    for name, draw in pictures.items():
        with saved_axes(out / name) as ax:
            set_title(draw(result, ax), Path(env).name)
    print(f"{seconds:.1f} s on the {result.settings['engine']} engine, with compiling")
    print(f"wrote {out / 'result.npz'} and {' and '.join(str(out / name) for name in pictures)}")
    return int(result.status.any())


def _pictures_of(result: jaxssp.Result) -> dict[str, Callable[..., Any]]:
    """Map each picture's file name to the function that draws it."""
    pictures: dict[str, Callable[..., Any]] = {"regret.png": jaxssp.plot.regret}
    if result.regret is None:
        pictures = {"learning.png": jaxssp.plot.learning} | pictures
    for name in numbers_of(result):
        file = f"probe-{name}.png" if name else "probe.png"
        pictures[file] = functools.partial(jaxssp.plot.probe, name=name)
    return pictures
