"""The file format of saved models. docs/models.md specifies it, and every release must read it."""
