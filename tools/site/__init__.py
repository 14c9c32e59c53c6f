"""The static site. `pages` gathers its sources, `getting` offers the course, and Sphinx reads `conf.py`."""
