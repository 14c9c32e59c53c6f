"""Sphinx's settings. Nothing here may need the network."""

from course_utils import __version__

project = html_title = "Data pipelines that fail in silence"
release = __version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["notebooks/*.ipynb", "extra"]  # the learner copies are downloads, not pages

nb_execution_mode = "off"
myst_heading_anchors = 3
myst_enable_extensions = ["attrs_block"]
highlight_language = "python"
add_module_names = False
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_theme_options = {"top_of_page_buttons": list[str]()}
html_static_path = ["static"]
html_css_files = ["style.css"]
html_js_files = ["enlarge.js"]
html_show_copyright = html_show_sourcelink = False
