import functools
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from recipes._sources import datasets

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
TEMPLATES = [path for path in NOTEBOOKS if path.name.startswith("6")]
LESSONS = [path for path in NOTEBOOKS[1:] if path not in TEMPLATES]  # the first is a tour
PINNED = f"tensorflow=={tf.__version__}" in (ROOT / "requirements.txt").read_text()


@functools.cache  # it is asked for each cell
def downloads(notebook):
    """Whether it needs a pretrained model."""
    return "from pretrained import download" in notebook.read_text("utf-8")


def plain(value):
    """Tensors, ragged or not, as nested lists, in the same structure."""
    return tf.nest.map_structure(
        lambda t: t.to_list() if isinstance(t, tf.RaggedTensor) else np.asarray(t).tolist(), value
    )


def epoch(dataset):
    return [plain(element) for element in dataset]


def first(dataset):
    return plain(next(iter(dataset)))


def windows(data, size, shuffle=0, **options):
    return datasets.windows(data, datasets.Windowing(size, buffer=shuffle, **options))


def rows_of(lengths):
    """Row i is filled with i + 1, so that it can be recognised in a batch."""
    return [[i + 1] * n for i, n in enumerate(lengths)]


def model_of_all(inputs, output):
    """Keras 3.13 refuses a model with an unused input, so add each, times zero."""
    for x in tf.nest.flatten(inputs):
        if len(x.shape) == 2:
            zeros = keras.ops.cast(x, "float32") * 0
            output = output + keras.ops.expand_dims(keras.ops.sum(zeros, 1, keepdims=True), 2)
    return keras.Model(inputs, output)
