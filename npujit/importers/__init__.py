"""Other frameworks' models go in, and functions that can be traced come out.

Each format has a package of its own, `onnx` and `torch`. The modules beside it know no format:

- `nodes` makes one named op of each foreign node, or folds the node.
- `values` describes what flows between the nodes.
- `shape_arithmetic` folds what is computed from shapes, also from those that hold symbols.
- `arithmetic`, `pooling` and `resizing` compute what frameworks have and `npujit.nn` lacks.
- `limits` says how large a model may be.
"""
