"""Reading a frozen policy."""

import dataclasses
import json
import os
from typing import Any

from jaxssp._core._archive import NewerFormat, read_arrays, user_path
from jaxssp.agents._base import Agent, Frozen
from jaxssp.agents._goal_rule import GoalTable
from jaxssp.agents._goals._wrapper import Wrapper
from jaxssp.agents._neural._rule import NetworkRule
from jaxssp.agents._origin import Origin
from jaxssp.agents._replay._rule import ReplayRule
from jaxssp.agents._rules import FORMAT_VERSION, MemoryRule
from jaxssp.agents.blocks import LinearRule, Rule, SparseRule, TableRule

_RULES: list[type[Rule]] = [
    TableRule,
    LinearRule,
    SparseRule,
    ReplayRule,
    NetworkRule,
    GoalTable,
    MemoryRule,
]


def policy_of(header: dict[str, Any], arrays: dict[str, Any]) -> Frozen:
    """The inverse of `Frozen._stored`. A policy of version 1 has no origin."""
    own = {name: x for name, x in arrays.items() if not name.startswith("origin_")}
    rest = {name.removeprefix("origin_"): arrays[name] for name in sorted(arrays.keys() - own)}
    origin = Origin.read(header, rest) if "layout" in header else None
    rule = {rule.kind: rule for rule in _RULES}[header["kind"]].of(own)
    return Frozen(rule, header["name"], origin)


def load_policy(path: str | os.PathLike[str], agent: Agent | None = None) -> Frozen:
    """Read a file written by `Frozen.save`.

    Args:
        path: The file.
        agent: Needed only for a network of your own, or if an agent of your own was frozen on
            continuous states. The file has their arrays, and no code.
    """
    path = user_path(path)
    try:
        arrays = read_arrays(path)
        if (version := int(arrays.pop("policy_version"))) > FORMAT_VERSION:
            raise NewerFormat(
                f"its format is {version} and this jaxssp reads up to {FORMAT_VERSION}; upgrade"
            )
        header = json.loads(str(arrays.pop("header")))
        policy = policy_of(header, arrays)
    except KeyError as error:
        raise ValueError(
            f"{path}: not a jaxssp policy, as it has no {error}. A result opens with load_result"
        ) from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not policy.rule.needs_agent:
        return policy
    if not isinstance(agent, Agent):
        raise ValueError(f"{path} holds {policy.name} without your code: pass that agent as agent=")
    agent = agent.agent if isinstance(agent, Wrapper) else agent
    return dataclasses.replace(policy, rule=policy.rule.with_agent(agent))
