"""Judges a precision policy on sample inputs, and searches for a policy that meets a tolerance.

`study` is the entry. `trials` runs the call in other formats, op by op through `stepping`.
`survey`, `culprits` and `search` ask it their questions, and `report` holds the answers.
"""
