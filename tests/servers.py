"""A pytest plugin for the tests that start TensorFlow's servers, which listen on every interface.

They run in a private network. Where `private_network.check` refuses, they are skipped, and the
summary says which and why.
"""

import collections
import contextlib
import functools
import os
import re
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from processes import CONTEXT, SECONDS

from notebooks import private_network

LEFT_OUT = "This starts TensorFlow's servers. "


@functools.cache
def refusal():
    try:
        private_network.check()
    except PermissionError as error:
        return str(error)
    return None


def skip_if_refused():
    if refusal():
        pytest.skip(LEFT_OUT + refusal())


def skip_unless_private():
    """For a test of the private network itself, which the opt-in can't stand in for."""
    skip_if_refused()
    if cause := private_network.why_unavailable():
        pytest.skip(f"{LEFT_OUT}It tests the private network, which could not be made ({cause}).")


def starts_servers(notebook):
    return "private_network.run(" in notebook.read_text("utf-8")


def _prepare(private):
    if private:
        private_network.enter()
    private_network.end_with_parent()


@pytest.fixture(scope="module")
def privately():
    """`privately(function, *arguments)` calls it in the private network, in one process a module.

    Fixtures and patches of the test's own process don't reach that one.
    """
    skip_if_refused()
    with ProcessPoolExecutor(1, CONTEXT, _prepare, (private_network.check(),)) as pool:
        pid = pool.submit(os.getpid).result(SECONDS)
        yield lambda *call, **options: pool.submit(*call, **options).result(SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)  # it may be waiting for a server that has gone


def listening(pid):
    """The inodes of the TCP sockets that listen in the network of the process `pid`."""
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    lines = [line for table in tables if table.exists() for line in table.read_text().splitlines()]
    return {fields[9] for fields in map(str.split, lines) if fields[3] == "0A"}


def sockets_of(pid):
    """The inodes of a process's sockets, to tell them from those that other programs open."""
    links = [os.path.realpath(file) for file in Path(f"/proc/{pid}/fd").iterdir()]
    return set(re.findall(r"socket:\[(\d+)\]", " ".join(links)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """nbval makes a test of each cell."""
    notebooks = {item.path for item in items if item.path.suffix == ".ipynb"}
    refused = {path for path in notebooks if starts_servers(path) and refusal()}
    for item in items:
        if item.path in refused:
            item.add_marker(pytest.mark.skip(LEFT_OUT + refusal()))
        if "privately" in getattr(item, "fixturenames", ()):
            item.add_marker("more")


def pytest_terminal_summary(terminalreporter):
    files = collections.defaultdict(collections.Counter)
    for report in terminalreporter.stats.get("skipped", []):
        _, found, reason = report.longrepr[2].partition(LEFT_OUT)
        if found:
            files[reason][report.nodeid.split("::")[0]] += 1
    for reason, counts in files.items():
        terminalreporter.section("Left out: tests that start TensorFlow's servers", yellow=True)
        for file, count in sorted(counts.items()):
            terminalreporter.line(f"{file}: {count} skipped")
        terminalreporter.line(reason)
