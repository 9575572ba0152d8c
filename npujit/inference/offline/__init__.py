"""Runs a model over a data set, on this machine's devices or on a Dask cluster."""
