"""The simulated GPU computes what the CPU does, and refuses what a real one refuses."""

import keras
import numpy as np
import pytest
import simulated_gpu as simulation
import tensorflow as tf
from keras import layers
from processes import output_of
from simulated_gpu import holds_cudnn, simulated_gpu

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
RIGHT_PADDED = np.arange(4) < np.array([[4], [1], [3]])
pytestmark = [
    pytest.mark.more,
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
]
KINDS = pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])


def outputs_and_gradients(layer, mask):
    x = tf.constant(X)
    states = [tf.constant(X[:, :3, i]) for i in range(2 if isinstance(layer, layers.LSTM) else 1)]
    with tf.GradientTape() as tape:
        tape.watch([x, states])
        outputs = layer(x, initial_state=states, mask=mask)
        loss = sum(tf.reduce_sum(tf.sin(y + 1)) for y in outputs)
    return [*outputs, *tape.gradient(loss, [x, *states, *layer.trainable_weights])]


@KINDS
@pytest.mark.parametrize(
    ("mask", "backwards", "traced"),
    [(None, False, False), (RIGHT_PADDED, False, True), (RIGHT_PADDED, True, False)],
    ids=["no mask", "traced", "backwards"],
)
def test_outputs_and_gradients_equal_the_cpus(gpu, kind, mask, backwards, traced):
    options = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    plain, fast = (kind(3, go_backwards=backwards, use_cudnn=c, **options) for c in (False, "auto"))
    for layer in (plain, fast):
        layer.build(X.shape)
        random = np.random.default_rng(1)
        layer.set_weights([random.normal(size=weight.shape) for weight in layer.weights])
    mask = mask if mask is None else tf.constant(mask)
    got = (tf.function(outputs_and_gradients) if traced else outputs_and_gradients)(fast, mask)
    assert (gpu.cudnn_calls, gpu.fallbacks) == (1, [])
    for ours, theirs in zip(got, outputs_and_gradients(plain, mask), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert (gpu.cudnn_calls, gpu.fallbacks) == (1, [plain.name])


@KINDS
def test_outputs_past_the_length_are_zero(gpu, kind):
    """On a CPU they repeat the last real one, unless the layer is told otherwise."""
    layer = kind(3, return_sequences=True)
    layer.build(X.shape)
    outputs = np.array(layer(X, mask=tf.constant(RIGHT_PADDED)))
    assert outputs[RIGHT_PADDED].all() and not outputs[~RIGHT_PADDED].any()


@pytest.mark.parametrize("row", [[0, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], ids=str)
def test_any_other_mask_falls_back_eagerly_and_fails_in_a_graph(gpu, row):
    layer, mask = layers.LSTM(3), tf.constant([row] * 3) > 0
    layer(X, mask=mask)
    assert (gpu.cudnn_calls, gpu.fallbacks) == (0, [layer.name])
    with pytest.raises(tf.errors.InvalidArgumentError, match="right-padded"):
        tf.function(lambda mask: layer(X, mask=mask))(mask)


def test_a_row_of_length_0_is_refused(gpu):
    with pytest.raises(tf.errors.UnknownError, match="CUDNN_STATUS_BAD_PARAM"):
        tf.raw_ops.CudnnRNNV3(
            input=tf.ones([2, 3, 1]),
            input_h=tf.zeros([2, 1, 1]),
            input_c=0,
            params=tf.ones([12]),
            sequence_lengths=tf.constant([3, 0]),
            rnn_mode="gru",
            time_major=False,
        )


def test_compile_chooses_xla_unless_a_layer_uses_cudnn(gpu):
    for layer, xla in [(layers.Dense(1), True), (layers.LSTM(1), False)]:
        model = keras.Sequential([keras.Input((None, 2)), layer])
        model.compile()
        assert model.jit_compile is xla
    with pytest.raises(tf.errors.InvalidArgumentError, match=simulation.NAME):
        tf.function(model, jit_compile=True)(X)


@pytest.mark.parametrize("use_cudnn", ["auto", False])
def test_an_export_shows_whether_it_needs_a_gpu(gpu, use_cudnn, tmp_path):
    model = keras.Sequential([keras.Input((None, 2)), layers.LSTM(1, use_cudnn=use_cudnn)])
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda x: model(x), [tf.TensorSpec([1, None, 2])])
    archive.write_out(str(tmp_path))
    assert holds_cudnn(tmp_path) == bool(use_cudnn)
    if use_cudnn:
        with pytest.raises(Exception, match=r"PyFunc' op is neither a custom op"):
            tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), ["serve"]).convert()


def test_it_reaches_a_child_process_and_leaves_nothing_behind():
    def state():
        patched = tf.raw_ops.CudnnRNNV3, tf.config.list_physical_devices, layers.RNN.inner_loop
        return patched, layers.LSTM(1).supports_jit, simulation.is_on()

    before = state()
    with simulated_gpu():
        assert output_of("import keras; print(keras.layers.LSTM(1).supports_jit)") == "False\n"
    assert state() == before
