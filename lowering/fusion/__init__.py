"""Fusion: which values are stored, and the formula of each kernel that stores them."""
