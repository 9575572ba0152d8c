"""The ONNX importer. An ONNX file goes in, and a function with one op for each node comes out."""
