"""The utilities that every layer uses. They import nothing from the rest of npujit."""
