"""Noticing, between two chunks, that a seed has stopped reaching the goal."""

import threading
import warnings

import numpy as np

from jaxssp._rollout._loop import Job
from jaxssp.agents._advice import for_stall

LEAST_STEPS = 30_000
_USUAL_EPISODES = 5  # A stall lasts at least this many of the seed's mean episodes.
_VISITS = 20  # Steps allowed for each state-action pair, which a first episode may well need.


class StallWatch:
    """Warns of a stalled seed in one tile. Tiles share `warned`, so that a sweep warns once."""

    def __init__(self, job: Job, seeds: np.ndarray, warned: threading.Event) -> None:
        self._job, self._seeds, self._warned = job, seeds, warned
        self._episodes: np.ndarray | int = 0
        self._since: np.ndarray | int = 0  # Each seed's steps when its episode count last changed.

    def check(self, episodes: np.ndarray, steps: np.ndarray) -> None:
        """Note each seed's episodes and steps so far, and warn if an episode has run too long."""
        has_moved = episodes != self._episodes
        self._episodes, self._since = episodes, np.where(has_moved, steps, self._since)
        waited = steps - self._since
        if waited.max() < LEAST_STEPS or self._warned.is_set():
            return
        env, lane = self._job.env, int(waited.argmax())
        usual = self._since[lane] / max(episodes[lane], 1)
        pairs = env.num_states * env.num_actions if hasattr(env, "num_states") else 0
        advice = for_stall(self._job.agent, env.space)
        if advice and waited[lane] >= max(_USUAL_EPISODES * usual, _VISITS * pairs):
            self._warned.set()
            warnings.warn(
                f"seed {self._seeds[lane]} of {self._job.agent.settings()['name']} has not "
                f"reached the goal for {waited[lane]:,} steps, after {episodes[lane]:,} episodes, "
                f"and may have stalled. {advice}",
                stacklevel=1,
            )
