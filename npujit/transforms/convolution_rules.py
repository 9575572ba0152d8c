"""How convolutions differentiate and batch."""
