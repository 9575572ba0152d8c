"""`npujit.acl` is the public name of `npujit.vendor.acl`, which emulates pyACL."""

import sys
from typing import TYPE_CHECKING

from npujit.vendor import acl

if TYPE_CHECKING:
    from npujit.vendor.acl import *  # noqa: F403

sys.modules[__name__] = acl
sys.modules.update({f"{__name__}.{name}": getattr(acl, name) for name in ("mdl", "rt", "util")})
