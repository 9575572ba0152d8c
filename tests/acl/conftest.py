import pytest

from npujit import acl
from tests.acl.programs import ok


@pytest.fixture
def context():
    ok(acl.init())
    ok(acl.rt.set_device(0))
    yield ok(acl.rt.create_context(0))
    ok(acl.finalize())


@pytest.fixture
def stream(context):
    return ok(acl.rt.create_stream())
