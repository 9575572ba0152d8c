"""The op graph: its types, its primitives, and how to build, analyse, print and verify one."""
