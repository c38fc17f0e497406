"""Sphinx's settings for `make docs`. The source is the repository, so links work in both."""

import jaxssp

project, release = "jaxssp", jaxssp.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/site/index"
include_patterns = ["docs/**", "CHANGELOG.md", "notebooks/*.ipynb"]

myst_heading_anchors = 3
nb_execution_mode = "off"  # They are saved with their output, and `make notebooks` tests them.

default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True, "member-order": "bysource"}
napoleon_use_ivar = True

html_theme = "furo"
html_show_copyright = False
