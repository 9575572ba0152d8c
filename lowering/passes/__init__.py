"""The passes, each of which takes a graph and returns one. `pipeline.PASSES` has their order."""
