"""Python in, graph out: arrays, traced values, and applying an op to either."""
