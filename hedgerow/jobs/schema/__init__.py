"""Agree one schema: the columns, levels, scales and targets that every site then reads its rows by.

Start with `agree_schema` in `agreement.py`. In the order of a run:

- `columns.py` matches the columns that the sites introduce, and gives each a type. `value_labels.py` helps it.
- `settling.py` settles the readings that no site can settle alone.
- `agreement.py` counts the columns in three rounds, under the caps of `limits.py`, and draws the schema from that.
- `labels.py` counts the labels and deals the rows into folds, and `tasks.py` brings the rows under the schema.
"""
