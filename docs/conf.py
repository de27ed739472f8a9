"""Sphinx's settings. ``make docs`` builds the site."""

project = "snake-rainbow"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 3
autodoc_typehints = "none"  # The docstrings say what each parameter takes, and the signatures stay readable.
autodoc_member_order = "bysource"
