"""Measuring functions and models."""
