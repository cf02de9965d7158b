"""Sphinx's settings. `make docs` builds the site, and fails on a broken link."""

import re

from docutils import nodes
from latex2mathml.converter import convert

from sb3_camrl import __version__

project = "sb3_camrl"
release = __version__
html_title = f"{project} {release}"
html_theme = "furo"
html_show_copyright = False
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_show_search_summary = False  # a browser cannot fetch summaries for a site that is opened from disk
smartquotes = False  # the docstrings quote values that users copy

extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
highlight_language = "none"

autoclass_content = "both"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
add_module_names = False
toc_object_entries_show_parents = "hide"

INDENTED_BLOCK = re.compile(r"^(?![ :-])(.+)\n\n(?=    )", re.MULTILINE)
PAGE_PATH = re.compile(r"\bdocs/([\w/-]+)\.md(?:#[\w-]+)?")
HELP_CALL = re.compile(r'``(help\("?(?:sb3_camrl\.)?([\w.]+)"?\))``')


def keep_layout(app, what, name, thing, options, lines):
    """Show a docstring's indented equations and examples as they are written, as help() does."""
    lines[:] = INDENTED_BLOCK.sub(r"\1\n\n::\n\n", "\n".join(lines)).split("\n")


def link_pointers(app, what, name, thing, options, lines):
    """Turn a docstring's pointers to a page, or to the help() of another name, into links."""
    text = PAGE_PATH.sub(r":doc:`/\1`", "\n".join(lines))
    lines[:] = HELP_CALL.sub(r":py:obj:`\1 <sb3_camrl.\2>`", text).split("\n")


def write_inline_math(writer, node):
    writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def write_block_math(writer, node):
    """Browsers draw MathML themselves, so the site needs no script and no network."""
    mathml = convert(node.astext().strip(), display="block")
    writer.body.append(f'<div class="equation">{mathml}</div>')
    raise nodes.SkipNode


def setup(app):
    app.connect("autodoc-process-docstring", keep_layout)
    app.connect("autodoc-process-docstring", link_pointers)
    app.add_html_math_renderer("mathml", (write_inline_math, None), (write_block_math, None))
