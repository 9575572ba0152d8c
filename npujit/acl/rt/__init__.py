"""`acl.rt`: devices, contexts, streams, events, memory and callbacks."""

# ruff: noqa: F403
from npujit.acl.rt.callbacks import *
from npujit.acl.rt.devices import *
from npujit.acl.rt.events import *
from npujit.acl.rt.memory import *
from npujit.acl.rt.streams import *
