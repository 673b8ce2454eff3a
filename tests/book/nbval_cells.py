"""A pytest plugin for nbval, which makes a test of each cell of a notebook."""

import bounds
import pytest
from helpers import downloads


def is_a_cell(item):
    return item.path.suffix == ".ipynb"


def pytest_configure(config):
    if config.getoption("nbval", False):  # the oldest versions' environment has no Jupyter
        import kernels
        import nbval.kernel

        nbval.kernel.KernelManager = kernels.Manager


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup`, a notebook's cells run in order, on one worker."""
    for item in filter(is_a_cell, items):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if downloads(item.path):
            item.add_marker("more")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    yield
    if is_a_cell(item) and bounds.varies(item.cell):
        from nbval.plugin import coalesce_streams

        expected = bounds.expected_by_cell(item.path, item.parent.nb)[item.cell.id]
        bounds.check(bounds.printed_in(coalesce_streams(item.test_outputs)), expected)
