"""Kernel templates: each turns a description of the work into the loop IR."""
