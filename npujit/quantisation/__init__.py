"""Quantises a model's layers. A model and calibration data come in, and a narrower model goes out.

`api.py` has the steps in order. `npujit/nn/quantised.py` has the arithmetic of what they make.
"""
