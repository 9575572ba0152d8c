"""Runs any number of rows on a model that takes only some batch sizes.

- `split` cuts rows into batches, pads the last, and trims and joins the results.
- `declared_sizes` applies that to a call of a model that declares its batch sizes.
- `independence` says whether a model allows it, which is so if its rows do not affect each other.
- `row_tracking` and `unbatched` are the analysis of the graph behind that answer.
"""
