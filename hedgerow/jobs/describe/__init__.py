"""The job `describe`: who was studied, overall, by subgroup and by site, and how long they survived.

Start with `job.py`, and then `describe_cohort` in `table.py`.

- `variables.py` settles how each column is counted, and `lines.py` which groups of rows get figures.
- `counts.py`, `moments.py` and `quartiles.py` each find one kind of figure, by secret comparisons.
  `searches.py` narrows a range by those, and `weights.py` has what sampling weights add.
- `figures.py` writes them as they are published, and `by_site.py` gives each site's own.
- `follow_up.py` surveys the times, and `event_tables.py` counts them in the cells of `time_grid.py`.
  `life_tables.py` works out the curves from those hidden counts, and `curves.py` chooses the steps that are published.
- `cohort.py` has the result, which is all that the pages and files read.
"""
