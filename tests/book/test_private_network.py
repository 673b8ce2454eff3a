"""TensorFlow's servers stay out of the host's network, or don't start."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import NOTEBOOKS, ROOT
from servers import skip_unless_private, starts_servers

from notebooks import private_network
from notebooks.private_network import OPT_IN, run

SERVERS = """
import os, tensorflow as tf
from servers import listening, sockets_of

def listeners(host_pid):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
    trainer = tf.distribute.Server.create_local_server()
    ours = sockets_of(os.getpid())
    return len(ours & listening(os.getpid())), len(ours & listening(host_pid))
"""
NETWORK = "os.readlink('/proc/self/ns/net')"


@pytest.fixture
def no_namespace(monkeypatch):
    monkeypatch.setattr(private_network, "why_unavailable", lambda: "Operation not permitted")
    monkeypatch.delenv(OPT_IN, raising=False)


@pytest.fixture
def opted_in(monkeypatch):
    """For scripts that open no port, so that their tests run on any computer."""
    monkeypatch.setenv(OPT_IN, "1")


@pytest.mark.more
def test_no_server_listens_in_the_hosts_network(monkeypatch):
    skip_unless_private()
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{ROOT / 'tests'}")
    [(inside, on_the_host)] = run(SERVERS, f"listeners({os.getpid()})")
    assert inside >= 3 and on_the_host == 0


def test_the_calls_share_a_private_network_even_after_opting_in(monkeypatch):
    skip_unless_private()
    monkeypatch.setenv(OPT_IN, "1")
    first, second = run("import os", NETWORK, NETWORK)
    assert first == second != os.readlink("/proc/self/ns/net")


@pytest.mark.parametrize("value", [None, "", "0", "false"])
def test_nothing_starts_without_a_namespace(no_namespace, monkeypatch, value):
    if value is not None:
        monkeypatch.setenv(OPT_IN, value)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("A process started."))
    with pytest.raises(PermissionError, match=f"Operation not permitted.*{OPT_IN}=1"):
        run("", "1")


def test_opting_in_runs_the_calls_without_a_namespace(no_namespace, monkeypatch, capsys):
    monkeypatch.setenv(OPT_IN, "1")
    assert run("import math", "math.sqrt(4)", "print('é')") == [2, None]
    assert capsys.readouterr().out == "é\n"


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_are_told_why(monkeypatch, platform):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="only Linux"):
        patch.setattr(sys, "platform", platform)
        private_network.enter()


def test_a_failure_is_reported_without_waiting_for_the_other_calls(opted_in):
    with pytest.raises(RuntimeError, match=r"(?s)ZeroDivisionError.*1 / 0 ended with exit code 1"):
        run("import time", "time.sleep(600)", "1 / 0")


def test_a_call_that_hangs_is_stopped(opted_in):
    started = time.monotonic()
    with pytest.raises(RuntimeError, match="Still running after"):
        run("import time", "time.sleep(600)", timeout=0.5)
    assert time.monotonic() - started < 300


@pytest.mark.more
def test_the_test_run_says_what_it_left_out(tmp_path):
    (tmp_path / "refusing.py").write_text(
        "from notebooks import private_network\n"
        "private_network.why_unavailable = lambda: 'Operation not permitted'\n"
    )
    notebook = "notebooks/53_distributed_input.ipynb"
    files = [notebook, "tests/book/test_notebooks.py", "tests/pipelines/test_service.py"]
    runs = "53_distributed_input and (ipynb or other_parameters or run_again)"
    chosen = f"({runs}) or test_service"
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "refusing", "--nbval", "-k", chosen, *files],
        cwd=ROOT,
        env=os.environ | {OPT_IN: "0", "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0 and " passed" not in ended.stdout, ended.stdout
    summary = ended.stdout.split("Left out: ")[1]
    assert re.findall(r"(\S+): \d+ skipped", summary) == files
    assert "Operation not permitted" in summary and f"{OPT_IN}=1" in summary


def test_whatever_makes_a_server_has_a_private_network():
    makes = re.compile(r"\b(Dispatch|Worker|distribute\.)Server\(|MultiWorker\w+Strategy\(")
    for path in NOTEBOOKS:
        assert starts_servers(path) or not makes.search(path.read_text("utf-8")), path
    for folder in ("benchmarks", "recipes", "tests", "tools"):
        for path in [*ROOT.glob(f"{folder}/**/*.py"), *ROOT.glob(f"{folder}/**/*.toml")]:
            text = path.read_text("utf-8")
            assert path == Path(__file__) or "privately(" in text or not makes.search(text), path
