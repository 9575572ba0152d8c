"""Other frameworks' models go in, and functions that can be traced come out."""
