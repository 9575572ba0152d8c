"""These tests import torch, which takes seconds, and which the quick run may lack."""

import pytest


def pytest_ignore_collect(collection_path, config):
    is_quick_run = config.option.markexpr == "not slow"
    return True if is_quick_run and collection_path.name.startswith("test_") else None


@pytest.fixture(autouse=True)
def seeded_torch():
    import torch

    torch.manual_seed(0)
