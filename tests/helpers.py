from pathlib import Path

import numpy as np
import tensorflow as tf

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
PINNED = f"tensorflow=={tf.__version__}" in (ROOT / "requirements.txt").read_text()


def plain(value):
    """Tensors, ragged or not, as nested lists, in the same structure."""
    return tf.nest.map_structure(
        lambda t: t.to_list() if isinstance(t, tf.RaggedTensor) else np.asarray(t).tolist(), value
    )


def epoch(dataset):
    return [plain(element) for element in dataset]


def first(dataset):
    return plain(next(iter(dataset)))


def rows_of(lengths):
    """Row i is filled with i + 1, so that it can be recognised in a batch."""
    return [[i + 1] * n for i, n in enumerate(lengths)]
