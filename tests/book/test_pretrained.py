"""The notebooks on pretrained models, with no network."""

import os
import socket
import subprocess
import sys

import nbformat
import pytest
from helpers import NOTEBOOKS, ROOT, downloads

PRETRAINED = list(filter(downloads, NOTEBOOKS))


@pytest.mark.parametrize("path", PRETRAINED, ids=lambda path: path.stem)
def test_the_download_stops_with_a_clear_message(path, tmp_path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    start = next(i for i, source in enumerate(cells) if "seed = 0" in source)
    code = "\n".join(cells[start : start + 3])  # the parameters, the imports and the download
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it doesn't listen, so a connection is refused
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "*"}
        ended = subprocess.run(
            [sys.executable, "-c", code],
            cwd=ROOT / "notebooks",
            env=os.environ | hub | {"HF_HUB_CACHE": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    last_line = ended.stderr.splitlines()[-1]
    assert last_line.startswith("ConnectionError: This notebook needs the model ")
