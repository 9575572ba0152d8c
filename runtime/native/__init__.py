"""The machine-code side of the runtime: LLVM, the object cache, the loader, the worker pool."""
