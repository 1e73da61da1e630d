"""What a file reads as, in a form that is easy to compare."""

import pandas as pd

from hedgerow.data.table import load_table
from hedgerow.settings import resolve


def read(source, text=(), site=None, rules=(), **config):
    table = load_table(source, resolve(config).under(rules), text, site=site)
    return pd.DataFrame({column.name: column for column in table.columns.values()})


def plain(frame):
    return {name: [None if pd.isna(cell) else cell for cell in column] for name, column in frame.items()}


def notices(source, **config):
    return load_table(source, resolve(config)).remarks.notices
