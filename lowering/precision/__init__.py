"""Precision policies, and the pass that applies one to a graph."""
