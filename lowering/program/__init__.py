"""A program: kernel launches and control flow over buffers, and where those buffers live."""
