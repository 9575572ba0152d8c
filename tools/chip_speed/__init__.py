"""Holds published times of Ascend chips, and the kernels and models that they were measured on."""
