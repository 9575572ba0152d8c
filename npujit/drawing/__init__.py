"""Shows an op graph to people and to other tools. Only `Lowered` imports it, on first use.

A picture is made in four steps: `boxes`, `folding`, `layout` and `svg`. `export` makes the
networkx graph.
"""
