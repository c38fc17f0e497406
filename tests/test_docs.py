"""The manual's examples run, its links lead somewhere, and its reference is whole."""

import importlib.metadata
import re
import shlex
from pathlib import Path
from types import ModuleType

import matplotlib
import pytest

import jaxssp
from jaxssp._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```(python|console|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.stem)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": __name__}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "toml":  # Its first line is a comment that names the file.
            Path(text.split()[1]).write_text(text, "utf-8")
        else:
            for line in text.splitlines():
                assert main(shlex.split(line.removeprefix("$ jaxssp"))) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "module",
    [
        jaxssp,
        jaxssp.envs,
        jaxssp.agents,
        jaxssp.agents.blocks,
        jaxssp.probes,
        jaxssp.experiment,
        jaxssp.plot,
    ],
)
def test_the_reference_lists_exactly_the_public_names(module):
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    section = text.split(f"## `{module.__name__}`\n")[1].split("\n## ")[0]
    first_column = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    public = {n for n in module.__all__ if not isinstance(getattr(module, n), ModuleType)}
    assert set(re.findall(r"(?:^| )`(\w+)", first_column)) == public


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_saved_notebook_has_no_timestamps(path):
    assert "iopub." not in path.read_text("utf-8")


def test_the_version_is_the_installed_and_the_cited_one():
    assert jaxssp.__version__ == importlib.metadata.version("jaxssp")
    cited = (ROOT / "CITATION.cff").read_text("utf-8").splitlines()
    assert f"version: {jaxssp.__version__}" in cited
