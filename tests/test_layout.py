"""Imports point one way: up the list of layers, and never in a circle."""

import ast
import graphlib
from pathlib import Path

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
    assert {other for other in used if ".agents" in other} == {"jaxssp.agents._base"}


def test_built_in_agents_use_only_public_blocks():
    agents = [m for m in MODULES if m.startswith("jaxssp.agents.") and ".blocks" not in m]
    used = {other for module in agents for other in imported_by(module)}
    assert {other for other in used if ".blocks" in other} == {"jaxssp.agents.blocks"}


def test_there_is_no_circle():
    graph = {module: set(imported_by(module)) for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)
