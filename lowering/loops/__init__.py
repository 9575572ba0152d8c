"""The loop IR that stands between the graph and LLVM, and its index expressions."""
