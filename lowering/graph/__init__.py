"""The op graph: its nodes, constants, printer, verifier and NumPy interpreter."""
