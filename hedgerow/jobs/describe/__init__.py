"""The job `describe`: who was studied, overall, by subgroup and by site, and how long they survived.

Start with `job.py`, and then `describe_cohort` in `table.py`.

- `variables.py` says how each column is counted, and `counter.py` makes one site's counts.
- `figures.py` turns totals into figures, and suppresses those that would give a small count away.
- `by_site.py` gives each site's own columns of the table, and `curves.py` the survival curves.
- `cohort.py` has the result, which is all that the pages and files read.
"""
