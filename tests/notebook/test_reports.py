"""`explain` on the public reports in reports.toml."""

import tomllib
from pathlib import Path

import pytest
from helpers import PINNED

import recipes
from recipes._notebook.catalogue import catalogue

from .provoking import provoked

PARTS = tomllib.loads(Path(__file__).with_name("reports.toml").read_text("utf-8"))
REPORTS = [report for part in PARTS.values() for report in part if not report.get("runs")]


@pytest.mark.skipif(not PINNED, reason="which error a snippet raises depends on the versions")
@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["url"].split("/", 3)[3])
def test_a_public_report_gets_its_cause(report, tmp_path):
    error = report.get("text") or provoked(report["code"], tmp_path)
    title = catalogue()[report["entry"]]["title"] if "entry" in report else None
    assert getattr(recipes.explain(error), "title", None) == title, error
