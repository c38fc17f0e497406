"""Imports point one way: up the list of layers, and never in a circle."""

import ast
import graphlib
import re
from pathlib import Path

from jaxssp.agents._catalog import BUILT_IN

ROOT = Path(__file__).parents[1] / "jaxssp"
LAYERS = "_core _exact envs agents _rollout probes _fused _sweep plot experiment _cli".split()  # noqa: SIM905
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(module):
    """The package's modules that `module` imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names if node.module in MODULES else ():
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


def layer(module):
    """The package's own `__init__` gathers all but the command line."""
    return LAYERS.index(module.split(".")[1]) if "." in module else LAYERS.index("_cli") - 0.5


def test_the_top_holds_the_layers_and_nothing_else():
    assert {module.split(".")[1] for module in MODULES if "." in module} == {*LAYERS, "__main__"}


def test_no_module_imports_a_later_layer():
    imports = [(m, other) for m in MODULES.keys() - {"jaxssp.__main__"} for other in imported_by(m)]
    assert [(m, other) for m, other in imports if layer(other) > layer(m)] == []


def test_blocks_know_no_algorithm():
    blocks = [module for module in MODULES if module.startswith("jaxssp.agents.blocks")]
    used = {other for module in blocks for other in imported_by(module)} - set(blocks)
    assert {other for other in used if ".agents" in other} == {
        "jaxssp.agents._base",
        "jaxssp.agents._rules",
    }


FRAMEWORK = re.compile(
    r"jaxssp\.agents(\.(blocks.*|_(base|catalog|advice|settings|older|marks|origin|policy.*|rules)))?"
)
ALGORITHMS = [m for m in MODULES if m.startswith("jaxssp.agents") and not FRAMEWORK.fullmatch(m)]
# Each of these has a plain spelling in JAX, or only checks an argument.
CONVENIENCES = {
    "_arguments": None,
    "_identity": {"has_own_code"},
    "_loops": {"replace_in_any_lane", "varying", "while_any_lane"},
    "_numerics": {"diagonal_sum", "max_norm", "or_one", "small_matmul"},
    "_pages": None,
    "_promotion": None,
    "_status": {"Status"},
    "_stored": {"Stored", "by_path", "restored"},
    "_tree": {"Scalar", "pytree", "pytree_around_users_code", "stack", "static", "take"},
}


def nodes_of(module, kind):
    return [n for n in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))) if type(n) is kind]


def test_built_in_agents_compute_with_public_blocks_alone():
    assert {constructor.__module__ for constructor in BUILT_IN.values()} < set(ALGORITHMS)
    for module in ALGORITHMS:
        for node in nodes_of(module, ast.ImportFrom):
            assert not node.module.startswith("jaxssp.agents.blocks."), module
            assert not node.module.startswith("jaxssp.envs._features"), module
            if node.module.startswith("jaxssp._core."):
                allowed = CONVENIENCES[node.module.removeprefix("jaxssp._core.")]
                assert allowed is None or {alias.name for alias in node.names} <= allowed, module


def test_built_in_agents_and_blocks_use_nothing_private_of_a_space_or_of_each_other():
    for module in ALGORITHMS + [m for m in MODULES if m.startswith("jaxssp.agents.blocks")]:
        own = {node.name for node in nodes_of(module, ast.FunctionDef)}
        private = [
            ast.unparse(node)
            for node in nodes_of(module, ast.Attribute)
            if re.match("_[a-z]", node.attr) and node.attr not in own
            if ast.unparse(node.value) != "self"
        ]
        assert private == [], module


def test_there_is_no_circle():
    graph = {module: set(imported_by(module)) for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)
