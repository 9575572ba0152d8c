"""`acl.mdl`: loading models, describing them, and running them on datasets."""

# ruff: noqa: F403
from npujit.acl.mdl.datasets import *
from npujit.acl.mdl.descriptions import *
from npujit.acl.mdl.execution import *
from npujit.acl.mdl.models import *
