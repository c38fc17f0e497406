"""Reading a frozen policy."""

import dataclasses
import json
import os
from typing import Any

from jaxssp._core._archive import NewerFormat, read_arrays, user_path
from jaxssp.agents._base import Agent, Frozen
from jaxssp.agents._rules import FORMAT_VERSION, Rule, Table, Whole
from jaxssp.agents._weight_rules import ByIndex, Linear

_RULES: list[type[Rule]] = [Table, Linear, ByIndex, Whole]


def policy_of(name: str, kind: str, arrays: dict[str, Any]) -> Frozen:
    """The policy whose rule is of that kind, and has those arrays."""
    return Frozen({rule.kind: rule for rule in _RULES}[kind].of(arrays), name)


def load_policy(path: str | os.PathLike[str], agent: Agent | None = None) -> Frozen:
    """Read a file written by `Frozen.save`.

    Args:
        path: The file.
        agent: Needed only if an agent of your own was frozen on continuous states. The file has
            its memory, and no code.
    """
    path = user_path(path)
    try:
        arrays = read_arrays(path)
        if (version := int(arrays.pop("policy_version"))) > FORMAT_VERSION:
            raise NewerFormat(
                f"its format is {version} and this jaxssp reads up to {FORMAT_VERSION}; upgrade"
            )
        header = json.loads(str(arrays.pop("header")))
        policy = policy_of(header["name"], header["kind"], arrays)
    except KeyError as error:
        raise ValueError(
            f"{path}: not a jaxssp policy, as it has no {error}. A result opens with load_result"
        ) from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(policy.rule, Whole):
        return policy
    if not isinstance(agent, Agent):
        raise ValueError(f"{path} holds the memory of {policy.name}: pass that agent as agent=")
    return dataclasses.replace(policy, rule=policy.rule.with_agent(agent))
