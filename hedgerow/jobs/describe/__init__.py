"""The job `describe`: who was studied, overall, by subgroup and by site, and how long they survived.

Start with `job.py`, and then `describe_cohort` in `table.py`.

- `variables.py` settles how each column is counted, and `lines.py` which groups of rows get figures.
- `counts.py`, `moments.py` and `quartiles.py` each find one kind of figure, by secret comparisons.
- `figures.py` writes them as they are published, `by_site.py` gives each site's own, and `curves.py` the curves.
- `cohort.py` has the result, which is all that the pages and files read.
"""
