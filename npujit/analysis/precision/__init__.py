"""Judges a precision policy on sample inputs, and searches for a policy that meets a tolerance.

`api` is the entry. `calls` or `data_sets` work out what the samples should give, and `tally` holds
a run against that, by the `metrics`. `diagnosis` then asks `survey`, `culprits` and `search`, whose
`trials` run the call op by op in other formats. `study` puts the answers in a `report`.
"""
