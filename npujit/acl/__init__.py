"""pyACL, Huawei's Python interface to Ascend chips, on the emulated devices.

Arguments are positional, handles and pointers are ints, and a failure is a return code.
"""

# ruff: noqa: F403
from npujit.acl import mdl as mdl
from npujit.acl import rt as rt
from npujit.acl import util as util
from npujit.acl._buffers import *
from npujit.acl._calls import get_recent_err_msg as get_recent_err_msg
from npujit.acl._lifetime import *
from npujit.acl.constants import *
