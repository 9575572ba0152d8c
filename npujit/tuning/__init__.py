"""Running the autotuner on calls and models."""
