"""The static site. `pages` gathers its sources, and `conf.py` is what Sphinx reads."""
