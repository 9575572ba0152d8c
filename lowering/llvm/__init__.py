"""The loop IR and the program, written out as LLVM text with explicit vectors."""
