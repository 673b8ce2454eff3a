"""Template 64, on graphs and sets that it wasn't written with."""

import json

import numpy as np
import pandas as pd
import pytest
from templates import run, run_cells

pytestmark = pytest.mark.more
STEPS = ["def read_graphs", "seen = np", "def graph_model", "def as_fields", "results = "]
COLUMNS = {"node_column": "nodes", "edge_column": "edges", "target_column": "y"}


def saved(rows, tmp_path):
    lines = "\r\n\r\n".join(map(json.dumps, rows))
    (tmp_path / "graphs.jsonl").write_text(lines, "utf-8-sig", newline="")
    return COLUMNS | {"path": str(tmp_path / "graphs.jsonl")}


def test_directed_graphs_of_one_size_numbered_from_1(tmp_path):
    """The class is the direction of the only edge, so a set, or two-way edges, can't learn it."""
    random, rows = np.random.default_rng(0), []
    for number in range(60):
        nodes = random.permutation(["cat", "dog", "bird"]).tolist()
        edge = [nodes.index("cat") + 1, nodes.index("dog") + 1][:: 1 if number % 2 else -1]
        rows.append({"nodes": nodes, "edges": [edge], "y": "chases" if number % 2 else "flees"})
    data = saved(rows, tmp_path) | {"first_node": 1, "two_way": False, "target_is_class": True}
    edges, results, errors = run(64, data, "(graphs['edges'], results, errors)", tmp_path)

    assert [(one + 1).tolist() for one in edges] == [row["edges"] for row in rows]
    assert results["predicted"].tolist() == [rows[i]["y"] for i in results.index]
    assert len(results) == 12 and errors["as a set"] > 0.2


def test_sets_of_plain_numbers_with_zeros_and_empty_sets(tmp_path):
    random = np.random.default_rng(0)
    sets = [random.integers(-3, 4, number % 7) * 100.0 for number in range(140)]
    pd.DataFrame({"nodes": sets, "y": map(np.sum, sets)}).to_parquet(tmp_path / "sets.parquet")
    data = COLUMNS | {"path": str(tmp_path / "sets.parquet"), "edge_column": None}
    results = run_cells(64, data | {"nodes_are_categories": False}, *STEPS)["results"]
    sums = np.array([sets[i].sum() for i in results.index])
    assert np.abs(results["predicted"] - sums).mean() < 0.15 * np.abs(sums).mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [[1, 2]]}, r"the edge \[1 2\].*first_node"),
        ({"edges": [[-1, 0]]}, "the edge"),
        ({"edges": [[0, 1, 1], [1, 0, 0]]}, "the edge"),
        ({"nodes": "milk,bread"}, "must be a list"),
        ({"nodes": [[1.0], None]}, "no null"),
        ({"edges": None}, "'edges' is missing"),
        ({"y": float("nan")}, "'y' is missing"),
        ({"y": "high"}, "could not convert.*high"),
        ({"nodes": [[1.0], [float("inf")]]}, "NaN or infinity"),
        ({"nodes": [[1.0, 2.0], [3.0, 4.0]]}, "differ in shape"),
    ],
)
def test_a_wrong_row_is_named(change, message, tmp_path):
    row = {"nodes": [[1.0], [2.0]], "edges": [[0, 1]], "y": 1}
    data = saved([row, row | change], tmp_path) | {"nodes_are_categories": False}
    with pytest.raises(ValueError, match=f"graphs.jsonl, line 3: .*{message}"):
        run_cells(64, data, "def read_graphs")
