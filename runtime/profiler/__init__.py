"""Records what the host and the devices do, and writes it in the vendor's layout.

`profile` opens a `recording`, and `timeline` sorts it when it is finished. `trace_view`, `sheets`
and `summary` then write that as JSON, CSV and text. A `journal` brings in another process's events.
"""

import importlib
import os

JOURNALS_VARIABLE = "NPUJIT_PROFILE_JOURNALS"  # It names a folder while `msprof` collects.

if JOURNALS_VARIABLE in os.environ:  # Other processes are spared the import.
    importlib.import_module(f"{__name__}.journal")
