"""One Jinja template for each section of a page. `report/pages.py` says which sections each page has.

The templates are Python strings, because a Flower app bundle carries neither HTML nor CSS files. Each can call the
macros of `parts`, and the modules and formats that `pages` puts into the environment.
"""
