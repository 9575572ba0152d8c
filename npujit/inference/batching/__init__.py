"""Knows where a model holds the rows of a batch, and runs any number of them on declared sizes.

- `split` cuts rows into batches, pads the last, and trims and joins the results.
- `declared_sizes` applies that to a call of a model that declares its batch sizes.
- `independence` says where the rows lie and whether they affect each other, from the disk cache.
- `sample_axes` finds the batch symbol among the inputs, and `symbolic` follows it to the outputs.
- `row_tracking` and `unbatched` find the ops that mix rows, which no symbol shows.
"""
