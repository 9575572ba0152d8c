"""A model is imported from ONNX or exported from a function, and then saved or run on batches."""
