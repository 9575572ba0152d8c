"""Records what the host and the devices do, and writes it in the vendor's layout.

`profile` opens a `recording`, and `timeline` sorts it when it is finished. `trace_view`, `sheets`
and `summary` then write that as JSON, CSV and text.
"""
