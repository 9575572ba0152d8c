"""Models: imported from ONNX or exported from a function, saved, and run on batches."""
