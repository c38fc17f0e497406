"""What the kernel knows of an agent, and a compiled kernel with its calls from JAX."""

import abc
import ctypes
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._stored import by_path
from jaxssp._fused._build import Variant
from jaxssp._rollout._loop import Job, Progress
from jaxssp.agents import Agent
from jaxssp.envs import Env, Space
from jaxssp.envs._base import TableReference
from jaxssp.envs._finite import FiniteEnv

Sizes = dict[str, int]
"""The numbers that a build fixes, by the names of their macros."""


def only_looks_up(job: Job) -> bool:
    """Whether the problem is tables alone. Simulating it then involves no rounding."""
    is_tabulated = type(job.reference) in (TableReference, type(None))
    return type(job.env) is FiniteEnv and job.env._noise is None and is_tabulated


class KernelAgent(abc.ABC):
    """An agent that the kernel implements. With any setting not listed here, it runs on JAX."""

    name: ClassVar[str]  # As `agents.make` takes it.
    header: ClassVar[str]  # In `kernel/`, without its ending.
    source: ClassVar[str]  # Likewise, the file with the handlers.
    handlers: ClassVar[tuple[str, ...]]
    classes: ClassVar[tuple[type, ...]]  # Of the agent and its parts: a subclass may act otherwise.
    numbers: ClassVar[tuple[str, ...]]  # The settings that may have any value.
    words: ClassVar[Mapping[str, tuple[str, ...]]]  # The others, and the values that each may have.

    def serves(self, agent: Agent, space: Space) -> bool:
        """Whether this is the algorithm that `agent` runs in `space`."""
        return tuple(type(part) for part in agent._parts()) == self.classes

    def unknown_option(self, agent: Agent) -> str | None:
        for name, value in agent.settings().items():
            if name in self.words:
                if value not in self.words[name]:
                    return f"{name}={value!r}"
            elif name not in ("name", *self.numbers):
                return name
        return None

    @abc.abstractmethod
    def obstacle(self, job: Job, platform: str) -> str | None:
        """Why the kernel cannot run `job`, or None if it can."""

    @abc.abstractmethod
    def is_faster(self, job: Job, platform: str) -> bool:
        """Whether the kernel beats JAX. Seeds play no part, so that adding some changes none."""

    def cpu_lanes(self, job: Job) -> int:
        """The most seeds that run together on a CPU core."""
        return job.agent.cpu_lanes(job.env.space)

    @abc.abstractmethod
    def sizes(self, job: Job, own_problems: bool) -> Sizes: ...

    @abc.abstractmethod
    def example(self, sizes: Sizes, seeds: int) -> tuple[Env, dict[str, Any]]:
        """A random problem, and options for the agent, that a kernel of those sizes runs."""

    def prepared(self, agent: Any, space: Space) -> Any:
        """Convert an agent whose settings are [seeds] floats to what the header reads."""
        return agent

    @abc.abstractmethod
    def extent(self, memory: Any) -> int:
        """The size of a tile's memory on which the workspace depends."""

    @abc.abstractmethod
    def advance(
        self, kernel: "Kernel", job: Job, streams: Array, progress: Progress, seconds: Array
    ) -> Progress:
        """Advance each seed of a tile for about `seconds`, as the rollout's `advance` does."""

    def settings(self, job: Job, seeds: int) -> dict[str, Any]:
        """The agent's numbers by path, and None under a path such as "...replan=doubling"."""
        agent = job.agent if job.lane_agents is None else job.lane_agents
        by_seed = jax.tree.map(lambda leaf: jnp.full(seeds, leaf, float), agent)
        agent = self.prepared(by_seed, job.env.space)
        words = (f"job.agent.{name}={agent.settings()[name]}" for name in self.words)
        return rooted("job.agent", agent) | dict.fromkeys(words)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One compiled variant, registered with XLA."""

    name: str
    variant: Variant
    entry: KernelAgent
    library: ctypes.CDLL = dataclasses.field(compare=False)
    paths: dict[str, list[str]] = dataclasses.field(compare=False)  # What each handler asks for.

    @classmethod
    def registered(
        cls, name: str, variant: Variant, entry: KernelAgent, library: ctypes.CDLL
    ) -> "Kernel":
        library.workspace_bytes.restype = ctypes.c_size_t
        platform, paths = "cpu" if variant.architecture is None else "CUDA", {}
        for handler in entry.handlers:
            target = jax.ffi.pycapsule(library[handler])
            jax.ffi.register_ffi_target(f"{name}-{handler}", target, platform)
            listing = library[f"{handler}_paths"]
            listing.restype = ctypes.c_char_p
            paths[handler] = listing().decode().split()
        return cls(name, variant, entry, library, paths)

    def call(self, handler: str, changed: dict[str, Any], read: dict[str, Any]) -> dict[str, Any]:
        """`changed`, after a handler has changed it in place. Both arguments are arrays by path.

        Only the arrays that the handler asks for are passed. An option's path has None.
        """
        paths = self.paths[handler]
        outputs = [path for path in changed if path in paths]
        passed = outputs + [path for path in read if path in paths and read[path] is not None]
        places = dict.fromkeys(read, 0) | {path: place for place, path in enumerate(passed)}
        arrays = read | changed
        call = jax.ffi.ffi_call(
            f"{self.name}-{handler}",
            [changed[path] for path in outputs],
            input_output_aliases={place: place for place in range(len(outputs))},
        )
        results = call(
            *(arrays[path] for path in passed),
            places=np.array([places.get(path, -1) for path in paths], np.int32),
        )
        return changed | dict(zip(outputs, results, strict=True))


def rooted(root: str, tree: Any) -> dict[str, Array]:
    """The leaves of `tree` by path, as the kernel asks for them."""
    return {root + path: leaf for path, leaf in by_path(tree).items()}


def unrooted(root: str, like: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `rooted`, for a tree of the same structure as `like`."""
    return jax.tree.map_with_path(lambda at, _: arrays[root + jax.tree_util.keystr(at)], like)
