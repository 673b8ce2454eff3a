"""What would give a wrong batch is refused, with a fix that works. Only speed gets a warning."""

import re

import numpy as np
import pytest
import tensorflow as tf
from helpers import first, rows_of
from processes import output_of

from recipes import batches, from_sequences, packed_batches, to_ragged

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IDS, MASK = [[5, 6, 7], [8, 9]], [[1, 1, 1], [1, 1]]
MANY = rows_of(range(1, 200))


def warning_of(call, match):
    with pytest.warns(UserWarning, match=match) as caught:
        call()
    assert [warning.filename for warning in caught] == [__file__]
    return str(caught[0].message)


@pytest.mark.parametrize(
    ("data", "value", "fix"),
    [
        ({"input_ids": IDS, "attention_mask": MASK}, 50256, {"input_ids": 50256}),
        ({"input_ids": IDS, "attention_mask": MASK, "token_type_ids": IDS}, 1, {"input_ids": 1}),
        (({"ids": IDS, "mask": MASK}, [0, 1]), 3, ({"ids": 3, "mask": None}, None)),
        (({"ids": IDS, "mask": MASK}, [0, 1]), (3, None), ({"ids": 3, "mask": None}, None)),
        ((IDS, MASK), 3, (3, None)),
    ],
)
def test_a_pad_id_in_a_mask(data, value, fix):
    with pytest.raises(ValueError, match="looks like a mask") as caught:
        batches(data, 2, pad_value=value)
    assert eval(re.search(r"pad_value=(.*)\.$", str(caught.value))[1]) == fix
    found = str(first(batches(data, 2, pad_value=fix)))
    assert "[1, 1, 0]" in found and f"[8, 9, {tf.nest.flatten(value)[0]}]" in found


@pytest.mark.parametrize("source", [lambda x: x, from_sequences], ids=["memory", "dataset"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_a_segmentation_mask_may_share_the_pad_value_255(source, dtype):
    masks = [np.array([[0, 1]], dtype), np.array([[1], [0]], dtype)]
    data = source({"image": [np.zeros((*mask.shape, 3)) for mask in masks], "mask": masks})
    found = first(batches(data, 2, pad_value=255.0))
    assert found["mask"] == [[[0, 1], [255, 255]], [[1, 255], [0, 255]]]
    assert found["image"][0] == [[[0] * 3] * 2, [[255] * 3] * 2]
    with pytest.raises(ValueError, match="looks like a mask"):
        batches(data, 2, pad_value=114)


def test_255_is_no_pad_value_for_a_mask_of_what_is_real():
    with pytest.raises(ValueError, match="looks like a mask"):
        batches(from_sequences({"ids": IDS, "mask": MASK}), 2, pad_value=255)
    ones = [np.ones((1, 2)), np.ones((2, 1))]
    with pytest.raises(ValueError, match="looks like a mask"):
        batches({"image": [3 * x for x in ones], "pixel_mask": ones}, 2, pad_value=255)


def test_a_mask_is_known_by_its_name_in_a_dataset_too():
    data = from_sequences({"ids": IDS, "special_tokens_mask": MASK})
    for make in (lambda **o: batches(data, 2, **o), lambda **o: packed_batches(data, 6, 1, **o)):
        with pytest.raises(ValueError, match="looks like a mask"):
            make(pad_value=1)
    found = first(batches(data, 2, pad_value={"special_tokens_mask": 1}))
    assert found["special_tokens_mask"] == [[1, 1, 1]] * 2


@pytest.mark.parametrize(
    "batched",
    [
        lambda rows: rows.ragged_batch(2),
        lambda rows: rows.padded_batch(2).cache().shuffle(9).prefetch(1),
        lambda rows: rows.bucket_by_sequence_length(tf.size, [2], [2, 2]),
        lambda _: tf.data.Dataset.from_tensor_slices(to_ragged(IDS)).batch(2).map(lambda x: x + 1),
        lambda rows: batches(rows, 2).take(1),
        lambda _: batches(IDS, 2),
    ],
)
def test_batches_are_not_batched_again(batched):
    data = batched(from_sequences(IDS))
    with pytest.raises(ValueError, match="in batches already"):
        batches(data, 2)
    with pytest.raises(ValueError, match="in batches already"):
        packed_batches(data, 8, 2)
    assert np.ndim(first(batches(data, 2, multiple_of=[1, 1]))) == 3


def test_batch_may_make_the_sequences():
    assert first(batches(tf.data.Dataset.range(1, 4).batch(2), 2)) == [[1, 2], [3, 0]]


def test_many_shapes_where_keras_compiles(monkeypatch):
    batches(MANY, 2)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    warning_of(lambda: batches(MANY, 2), r"about 100 shapes.*shapes=8")
    batches(MANY, 2, shapes=40)
    batches(MANY, 2, buckets=8, pad_to_bucket=True)


MIRRORED = """
import numpy as np, tensorflow as tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, recipes

rows = [[1] * n for n in [17] * 3 + list(range(1, 30)) * 2 + [40]]
data, strategy = (rows, np.ones(len(rows))), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    ids, mask = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="bool")
    x = keras.layers.Embedding(2, 1)(ids)
    plain = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(x))
    mean = keras.layers.GlobalAveragePooling1D()(x, mask=mask)
    masked = keras.Model({"values": ids, "mask": mask}, mean)
    plain.compile("sgd", "mse")
    masked.compile("sgd", "mse")
    in_scope = recipes.batches(data, max_tokens=60)
    dataset = recipes.batches(data, 4, with_mask=True)
cast = dataset.map(lambda x, y: (x | {"mask": tf.cast(x["mask"], tf.int32)}, y))
for model, dataset in [
    (plain, in_scope),
    (plain, recipes.batches(data, max_tokens=60, shuffle=True)),
    (plain, recipes.batches(data, 4, shapes=4, shuffle=True, seed=0)),
    (masked, cast),
]:
    losses = model.fit(dataset, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert 0 < losses[1] < losses[0], losses
"""


@pytest.mark.more
def test_fit_under_mirrored_strategy():
    output_of(MIRRORED)
