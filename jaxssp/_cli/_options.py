"""The kinds of flag that several commands take."""

import ast
import contextlib
import datetime
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import tyro

Engine = Literal["auto", "fused", "jax"]
Options = Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME=VALUE ...")]


@contextlib.contextmanager
def reading_input() -> Iterator[None]:
    """Report a TypeError as the user's mistake, around a call that takes NAME=VALUE options.

    Their values can have any type. All other flags are checked by tyro before a command starts.
    """
    try:
        yield
    except TypeError as error:
        raise ValueError(str(error)) from error


def parse(options: Sequence[str]) -> dict[str, Any]:
    """Parse NAME=VALUE words. A value is read as TOML, or as Python (.5 or 1,2), or else as text.

    A shell drops quotes, so names in brackets need none: [win,lose] or {lose:100}.
    """
    parsed = {}
    for option in options:
        name, equals, text = option.partition("=")
        if not equals:
            raise ValueError(f"an option must read NAME=VALUE, not {option!r}")
        parsed[name.replace("-", "_")] = _value(text)
    return parsed


def _value(text: str) -> Any:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        return text if isinstance(value, datetime.date | datetime.time) else value
    if re.fullmatch(r"\d+(,000)+", text):  # Python would take it for several numbers.
        return text
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        tree = ast.parse(text.strip(), mode="eval")
        if isinstance(tree.body, ast.List | ast.Dict):
            return ast.literal_eval(_NamesAsText().visit(tree))
        value = ast.literal_eval(tree)
        if isinstance(value, float | tuple | None):
            return value
    return text


class _NamesAsText(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(node.id)
