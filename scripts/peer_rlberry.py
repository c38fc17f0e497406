"""Run rlberry's LSVI-UCB for `benchmark.py`, which starts this in rlberry's own environment.

The argument is a `.npz` file of tables. Each line of input is a number of episodes to run.
"""

import sys
from typing import Any

import numpy as np
from rlberry import spaces
from rlberry.agents.features import FeatureMap
from rlberry.agents.linear import LSVIUCBAgent
from rlberry.envs.interface import Model
from rlberry.utils.logging import set_level


class Problem(Model):
    """The reward is minus the cost, and the goal ends the episode."""

    def __init__(self, costs: np.ndarray, cdf: np.ndarray) -> None:
        super().__init__()
        self.costs, self.cdf, self.state = costs, cdf, 0
        self.observation_space = spaces.Discrete(len(costs) + 1)
        self.action_space = spaces.Discrete(costs.shape[1])
        self.reward_range = (-1.0, 0.0)

    def reset(self, seed: Any = None, options: Any = None) -> tuple[int, dict]:
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        pair = self.state, action
        self.state = int((self.cdf[pair] <= self.rng.random()).sum())
        return self.state, -self.costs[pair], self.state == len(self.costs), False, {}


class Table(FeatureMap):
    """The features, which are zero at the goal."""

    def __init__(self, env: Problem, features: np.ndarray) -> None:
        self.table, self.shape = np.vstack([features, 0 * features[:1]]), features.shape[-1:]

    def map(self, observation: int, action: int) -> np.ndarray:
        return self.table[observation, action]


def main() -> None:
    set_level("ERROR")
    tables = dict(np.load(sys.argv[1]))
    print("ready", flush=True)
    for line in sys.stdin:
        LSVIUCBAgent(
            Problem(tables["costs"], tables["cdf"]),
            horizon=int(tables["horizon"]),
            feature_map_fn=Table,
            feature_map_kwargs={"features": tables["features"]},
            gamma=1.0,
            bonus_scale_factor=float(tables["b_star"]),
            reg_factor=1.0,
            seeder=0,
        ).fit(int(line))
        print("done", flush=True)


if __name__ == "__main__":
    main()
