"""Read a site's table, and bring its rows under the agreed schema. Nothing here makes an exchange.

A file becomes a model's inputs in these steps:

1. `read/` reads its cells, whatever its format.
2. `harmonise.py` applies the run's rules and gives each column a type, as `cells.py` and `notation.py` read a cell.
3. `table.py` holds the result as a `Table`, which `splits.py` can deal out to simulated sites.
4. `rows.py` reads that table under the `Schema` of `schema.py`, as `Rows`.
5. `encoding.py` turns those into a matrix of numbers.
"""
