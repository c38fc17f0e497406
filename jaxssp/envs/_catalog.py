"""Built-in problems by name."""

import inspect
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxssp._core._arguments import choice
from jaxssp.envs._base import Env
from jaxssp.envs._families import _generators
from jaxssp.envs._families._acrobot import acrobot
from jaxssp.envs._families._control import Basis
from jaxssp.envs._families._gridworld import grid_3x4, gridworld
from jaxssp.envs._families._hidden_chain import hidden_chain
from jaxssp.envs._families._mountain_car import mountain_car
from jaxssp.envs._families._navigation import navigation
from jaxssp.envs._families._pendulum import pendulum
from jaxssp.envs._families._puddle_world import puddle_world
from jaxssp.envs._families._racetrack import racetrack
from jaxssp.envs._families._tabular import chain, deep_sea, lottery, random_mdp
from jaxssp.envs._features._attaching import with_features
from jaxssp.envs._features._named import SIZES
from jaxssp.envs._goals._building import with_goals
from jaxssp.envs._goals._moves import is_map_file
from jaxssp.envs._noise import with_cost_noise
from jaxssp.envs._readers._files import load

BUILT_IN: dict[str, Callable[..., Env]] = {
    "random-linear": _generators.random_linear,
    "detour": _generators.detour,
    "lower-bound": _generators.lower_bound,
    "hidden-chain": hidden_chain,
    "random-mixture": _generators.random_mixture,
    "navigation": navigation,
    "mountain-car": mountain_car,
    "acrobot": acrobot,
    "puddle-world": puddle_world,
    "pendulum": pendulum,
    "gridworld": gridworld,
    "grid-3x4": grid_3x4,
    "random-mdp": random_mdp,
    "chain": chain,
    "deep-sea": deep_sea,
    "lottery": lottery,
    "racetrack": racetrack,
}
_OF_GOALS = "goals", "held_out", "starts", "radius", "shared"


def make(name: str, *, cost_noise: str | None = None, **options: Any) -> Env:
    """Build a built-in problem by name, or load one from a file.

    `cost_noise` is as for `with_cost_noise`. `features` and its sizes are as for `with_features`.
    `goals`, and with it `held_out`, `starts`, `radius` and `shared`, are as for `with_goals`. The
    other options are the problem's own. Where that has a `side` of its own, as `navigation` does,
    write `feature_side`.

    >>> make("lower-bound", dim=3)
    FiniteEnv(num_states=1, num_actions=4, dim=3)
    """
    if {"goals", "held_out"} & options.keys():
        return _with_goals(name, cost_noise, options)
    if cost_noise is not None:
        return with_cost_noise(make(name, **options), cost_noise)
    own = options_of(name)
    if "features" in options and not _builds_its_features(name, own, options):
        features, sizes = options.pop("features"), split_sizes(options, own)
        return with_features(make(name, **options), features, **sizes)
    if Path(name).suffix:
        return load(name, **options)
    for option in options:
        choice(
            f"option of {name}",
            option,
            list(dict.fromkeys([*own, "cost_noise", "features", "goals"])),
        )
    return BUILT_IN[name](**options)


def _with_goals(name: str, cost_noise: str | None, options: dict[str, Any]) -> Env:
    if "features" in options:
        features, sizes = options.pop("features"), split_sizes(options, options_of(name))
        return with_features(_with_goals(name, cost_noise, options), features, **sizes)
    if is_map_file(name) and cost_noise is None and not {"initial", "goal"} & options.keys():
        return with_goals(name, **options)
    own = {option: options.pop(option) for option in _OF_GOALS if option in options}
    return with_goals(make(name, cost_noise=cost_noise, **options), **own)


def options_of(name: str) -> Mapping[str, Any]:
    """The parameters of a built-in problem. Those of a file are not known until it is read."""
    if Path(name).suffix:
        return {}
    return inspect.signature(BUILT_IN[choice("problem", name, BUILT_IN)]).parameters


def given_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options of a built-in problem, less those that are at their defaults."""
    own = options_of(name)
    return {k: v for k, v in options.items() if k not in own or v != own[k].default}


def _builds_its_features(name: str, own: Mapping[str, Any], options: dict[str, Any]) -> bool:
    """Whether the problem's own builder takes these `features`, in place of `with_features`.

    A control problem takes a name, and an `.npz` file an array.
    """
    features = options["features"]
    if not isinstance(features, str):
        return Path(name).suffix.lower() == ".npz" and not callable(features)
    return "features" in own and features in typing.get_args(Basis) and options.keys() <= own.keys()


def split_sizes(options: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Take the sizes of the features out of `options`. `own` are the options of the problem."""
    names = SIZES if "features" in own else SIZES - own.keys()
    taken = [name for name in options if name in names or name.startswith("feature_")]
    return {name.removeprefix("feature_"): options.pop(name) for name in taken}
