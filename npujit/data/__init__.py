"""Reads data as people have it, and writes results with their ids. It knows nothing of devices."""
