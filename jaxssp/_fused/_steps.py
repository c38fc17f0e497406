"""Running the kernel on any problem: XLA simulates each step, and the kernel does all the rest.

One call takes the step of every seed of a tile, in place, and chooses the next actions. Between two
steps the agents' small state stays in a workspace, so that a call has few arguments.
"""

import abc
import dataclasses
import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxssp._core._tree import pytree, select
from jaxssp._fused._kernel import Kernel, KernelAgent, rooted, unrooted
from jaxssp._rollout._loop import Job, Progress, Stream, over_lanes, stream_key, written
from jaxssp.agents._base import Transition
from jaxssp.envs._spaces import Space, State

_PASSES_AT_A_TIME = 32  # A GPU runs so many without reporting to the host.
_LINE = 64  # A seed's workspace is so many bytes times a number that fits in 32 bits.


class _Order(enum.IntEnum):
    """The columns of what the kernel tells the simulator of each seed."""

    ACTION = 0
    STEPS = 1
    EPISODES = 2
    TOOK_STEP = 3  # The kernel took the step that it was shown.
    HAS_ACTED = 4  # The seed goes on, with `ACTION`.


@pytree
class Sight:
    """What an agent reads of a state."""

    features: Any
    mask: Array | None  # [A] bool
    state: Array | None = None  # [] int32: its number, for an agent that keeps a table.


@pytree
class _Simulated:
    """A step that the kernel has yet to take. As a loop's carry, it is computed only once."""

    state: State
    action: Array
    cost: Array
    gap: Array
    next_state: State
    at_goal: Array
    start: State  # Of the next episode.

    @property
    def upcoming(self) -> State:
        return select(self.at_goal, self.start, self.next_state)


@pytree
class _Loop:
    arrays: dict[str, Array]  # All that the kernel changes, by path.
    step: _Simulated
    trajectory: Transition | None


def _simulated(job: Job, streams: Array, last: _Simulated, order: Array) -> _Simulated:
    env, key, action = job.env, functools.partial(stream_key, streams), order[_Order.ACTION]
    here = select(order[_Order.TOOK_STEP] > 0, last.upcoming, last.state)
    there, cost, at_goal = env.step(key(Stream.STEP, order[_Order.STEPS]), here, action)
    gap = 0 if job.reference is None else job.reference.gap(env.space, here, action)
    start = env.reset(key(Stream.RESET, order[_Order.EPISODES] + 1))
    cost, gap = jnp.asarray(cost, float), jnp.asarray(gap, float)
    return _Simulated(here, action, cost, gap, there, jnp.asarray(at_goal, bool), start)


def _standing(job: Job, state: State) -> _Simulated:
    """A step that goes nowhere. The first pass shows it to the kernel, which only acts."""
    zero = jnp.zeros(())
    return _Simulated(state, jnp.int32(0), zero, zero, state, jnp.bool_(False), state)


def _recorded(job: Job, trajectory: Any, first_step: Array, step: _Simulated, order: Array) -> Any:
    is_taken, index = order[_Order.TOOK_STEP] > 0, order[_Order.STEPS] - 1 - first_step
    row = Transition(
        step.state, step.action, step.cost, step.next_state, step.at_goal, step.upcoming, is_taken
    )
    return jax.tree.map(lambda table, x: written(table, x, index, is_taken), trajectory, row)


def _best(job: Job, streams: Array) -> Array:
    return jnp.asarray(0 if job.reference is None else job.reference.initial_value, float)


class SingleSteps(KernelAgent):
    source = "steps"
    handlers = "open_tile", "step_tile", "close_tile"

    def is_faster(self, job: Job, platform: str) -> bool:
        return platform == "cpu"  # On a GPU, the whole tile waits whenever one seed plans.

    @abc.abstractmethod
    def sight(self, agent: Any, space: Any, state: State) -> Sight: ...

    def table(self, agent: Any, space: Any) -> Sight | None:
        """The sights of all the states, for an agent that plans with them."""
        return None

    def advance(
        self, kernel: Kernel, job: Job, streams: Array, progress: Progress, seconds: Array
    ) -> Progress:
        def look(job: Job, step: _Simulated) -> Sight:
            space: Space = job.env.space
            return self.sight(job.agent, space, step.upcoming)

        def one_pass(_: Array, loop: _Loop) -> _Loop:
            step = loop.step
            shown = {"cost": step.cost, "gap": step.gap, "at_goal": step.at_goal}
            shown |= rooted("upcoming", over_lanes(look, job, step))
            arrays = kernel.call("step_tile", loop.arrays, read | shown)
            order, trajectory = arrays["order"], loop.trajectory
            if trajectory is not None:
                first = progress.first_step
                trajectory = over_lanes(_recorded, job, trajectory, first, step, order)
            return _Loop(arrays, over_lanes(_simulated, job, streams, step, order), trajectory)

        def passes(loop: _Loop) -> _Loop:
            return lax.fori_loop(0, _PASSES_AT_A_TIME, one_pass, loop)

        def goes_on(loop: _Loop) -> Array:
            return loop.arrays["order"][:, _Order.HAS_ACTED].any()

        seeds, state = len(streams), progress.state
        read = self.settings(job, seeds) | {
            "job.points": job.points,
            "job.num_points": job.num_points,
            "job.max_steps": job.max_steps,
            "act_keys": streams[:, Stream.ACT],
            "best": over_lanes(_best, job, streams),
            "seconds": seconds,
        }
        tables = over_lanes(lambda job, _: self.table(job.agent, job.env.space), job, streams)
        read |= rooted("table", tables)
        rest = _with(progress, None, None)
        size = kernel.library.workspace_bytes(self.extent(state.agent_state))
        arrays = rooted("progress", rest) | {
            "workspace": lax.empty((seeds, size // _LINE, _LINE), np.uint8),
            "order": jnp.zeros((seeds, len(_Order)), jnp.int32).at[:, _Order.HAS_ACTED].set(1),
        }
        arrays = kernel.call("open_tile", arrays, read)
        step = over_lanes(_standing, job, state.env_state)
        last = lax.while_loop(goes_on, passes, _Loop(arrays, step, progress.trajectory))
        rest = unrooted("progress", rest, kernel.call("close_tile", last.arrays, read))
        return _with(rest, last.step.state, last.trajectory)


def _with(progress: Progress, env_state: State, trajectory: Transition | None) -> Progress:
    state = dataclasses.replace(progress.state, env_state=env_state)
    return dataclasses.replace(progress, state=state, trajectory=trajectory)
