"""The default method, D-sdRVFL: a penalised regression on random features and autoencoders' codes, blended with trees.

Start at `fit/training.py`. `inputs`, `backbone` and `features` make the features, and `plan` sizes them. The output
weights are fitted by `regression/ridge.py`, and the trees by `trees/`. `fit/paper.py` and `calibration` are the
paper's. A matrix of features here has a row for each feature, and a column for each row of the table.
"""
