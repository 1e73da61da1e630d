"""Agree one schema: the columns, levels, scales and targets that every site then reads its rows by.

Start with `agree_schema` in `agreement.py`. In the order of a run:

- `columns.py` matches the columns that the sites introduce, and gives each a type. `value_labels.py` helps it.
- `settling.py` settles the readings that no site can settle alone.
- `survey.py` makes the sums of the three rounds, under the caps of `limits.py`.
- `labels.py` says which labels are used, and deals the rows into folds.
- `agreement.py` draws the schema from the totals.
- `merging.py` merges what a fit may not see under the floor, and `tasks.py` gives each fit its rows.
"""
