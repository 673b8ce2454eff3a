"""What is legal and almost surely wrong warns once, with a cure that works."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from helpers import first, rows_of
from processes import output_of

from recipes import batches, from_sequences, packed_batches

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IDS, MASK = [[5, 6, 7], [8, 9]], [[1, 1, 1], [1, 1]]
MANY = rows_of(range(1, 200))


def warning_of(call, match):
    with pytest.warns(UserWarning, match=match) as caught:
        call()
    assert [warning.filename for warning in caught] == [__file__]
    return str(caught[0].message)


@pytest.mark.parametrize(
    ("data", "value", "cure"),
    [
        ({"input_ids": IDS, "attention_mask": MASK}, 50256, {"input_ids": 50256}),
        ({"input_ids": IDS, "attention_mask": MASK, "token_type_ids": IDS}, 1, {"input_ids": 1}),
        (({"ids": IDS, "mask": MASK}, [0, 1]), 3, ({"ids": 3, "mask": None}, None)),
        ((IDS, MASK), 3, (3, None)),
    ],
)
def test_a_pad_id_in_a_mask(data, value, cure):
    message = warning_of(lambda: batches(data, 2, pad_value=value), "looks like a mask")
    assert eval(re.search(r"pad_value=(.*)\.$", message)[1]) == cure
    found = str(first(batches(data, 2, pad_value=cure)))
    assert "[1, 1, 0]" in found and f"[8, 9, {value}]" in found


def test_a_mask_is_known_by_its_name_in_a_dataset_too():
    data = from_sequences({"ids": IDS, "special_tokens_mask": MASK})
    warning_of(lambda: batches(data, 2, pad_value=1), "looks like a mask")
    batches(data, 2, pad_value={"special_tokens_mask": 1})


@pytest.mark.parametrize(
    ("make", "weights"),
    [
        (lambda data: batches(data, 2, step_weights=True), [[0, 1, 0], [0, 1, 0]]),
        (lambda data: packed_batches(data, 6, 1, step_weights=True), [[0, 1, 0, 0, 1, 0]]),
    ],
)
def test_ignored_labels_with_a_weight(make, weights):
    names = {"np": np, "y": [[-100, 1, -100], [-100, 1]]}
    message = warning_of(lambda: make((IDS, names["y"])), "-100")
    original = names["y"]
    exec("\n".join(re.findall(r"\w = \[np.*? in y\]", message)), names)
    assert first(make((IDS, names["y"], names["w"])))[2] == weights
    assert first(make((IDS, original, names["w"])))[2] == weights


def test_many_shapes_where_keras_compiles(monkeypatch):
    batches(MANY, 2)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    warning_of(lambda: batches(MANY, 2), r"about 100 shapes.*shapes=8")
    batches(MANY, 2, shapes=40)
    batches(MANY, 2, buckets=8, pad_to_bucket=True)


def test_shuffling_without_a_seed_on_one_of_several_workers(monkeypatch):
    cluster = {"worker": ["localhost:1", "localhost:2"]}
    monkeypatch.setenv(
        "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
    )
    warning_of(lambda: batches(MANY, 2, shuffle=True), r"shard=\(index, count\)")
    batches(MANY, 2, shuffle=True, seed=0)


MIRRORED = """
import re, warnings
import numpy as np, tensorflow as tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, recipes

rows = [[1] * n for n in [17] * 3 + list(range(1, 30)) * 2 + [40]]
data, strategy = (rows, np.ones(len(rows))), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope(), warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    ids, mask = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="bool")
    x = keras.layers.Embedding(2, 1)(ids)
    plain = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(x))
    mean = keras.layers.GlobalAveragePooling1D()(x, mask=mask)
    masked = keras.Model({"values": ids, "mask": mask}, mean)
    plain.compile("sgd", "mse")
    masked.compile("sgd", "mse")
    in_scope = recipes.batches(data, max_tokens=60)
    dataset = recipes.batches(data, 4, with_mask=True)
(cure,) = [code for w in caught for code in re.findall("dataset.map.*", str(w.message))]
for model, dataset in [
    (plain, in_scope),
    (plain, recipes.batches(data, max_tokens=60, shuffle=True)),
    (plain, recipes.batches(data, 4, shapes=4, shuffle=True, seed=0)),
    (masked, eval(cure)),
]:
    losses = model.fit(dataset, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert 0 < losses[1] < losses[0], losses
"""


def test_fit_under_mirrored_strategy():
    output_of(MIRRORED)
