"""Run notebooks and save their outputs in place: `make notebooks`, or name some to run."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from .book import ROOT


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": path.parent}}
    NotebookClient(
        notebook, record_timing=False, coalesce_streams=True, resources=resources
    ).execute()
    nbformat.write(notebook, path)


if __name__ == "__main__":
    # As in the tests. A lesson's short answer imports Keras before any cell could set these.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("PYTHONWARNINGS", "ignore:IProgress not found")
    for path in [Path(name) for name in sys.argv[1:]] or sorted(ROOT.glob("notebooks/*.ipynb")):
        print(path.name, flush=True)
        refresh(path)
