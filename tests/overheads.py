"""A pytest plugin that saves the time spent on garbage collection and on recording stacks."""

import gc

import pytest
from processes import collect_garbage_seldom
from tensorflow.python.util import tf_stack

ABOUT_MESSAGES = {"notebook", "book"}  # folders of tests that read TensorFlow's errors whole


def pytest_collection_finish():
    collect_garbage_seldom()


@pytest.fixture(autouse=True)
def close_iterators():
    """Closing an iterator can wait on its autotuner, or on a service that has gone. So don't leave
    one in a cycle, as a caught error does, for some later test to collect."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def one_stack_for_all_operations(request):
    """TensorFlow records the Python stack of each operation in a graph, to quote it in errors."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name not in ABOUT_MESSAGES:
            stack = tf_stack.extract_stack()
            patch.setattr(tf_stack, "extract_stack", lambda *_, **__: stack)
        yield
