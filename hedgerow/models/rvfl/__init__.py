"""The default method, D-sdRVFL: a penalised regression on random and grown features, from summed Gram matrices.

Start at `fit/training.py`. `inputs`, `backbone`, `features` and `rules` make the features, `plan` sizes them, and
`likelihood`, `ridge`, `relevance` and `blending` are the mathematics of the head. `calibration` is the paper's.
A matrix of features here has a row for each feature, and a column for each row of the table.
"""
