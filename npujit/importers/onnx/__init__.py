"""The ONNX importer. An ONNX file goes in, and a function with one op for each node comes out.

`graph.OnnxGraph` is the entry. It takes a model through these steps:

1. `files` reads the file and takes the weights out of it.
2. `parser` turns the protobuf into the classes of `structure`, and finds each node's rule in `ops`.
3. `statics` finds the inputs that are shapes, and hold no samples.
4. `importer` applies the rules, once for each set of input shapes.
"""
