"""On a simulated GPU, a model from `ignore_padding` is exact, and its LSTMs stay on cuDNN."""

import judge
import keras
import numpy as np
import pytest
from keras import layers as L
from keras.utils import pad_sequences
from simulated_gpu import simulated_gpu

import recipes

pytestmark = pytest.mark.more
CLOSE = 2e-5
ROWS = [np.int32(row) for row in ([3], [1, 0, 0, 2, 4], [2, 2, 0, 1], [4, 1, 3, 2, 1, 1])]
RECURRENT = {
    "LSTM": lambda: L.LSTM(2),
    "sequences": lambda: L.GRU(2, return_sequences=True),
    "backwards": lambda: L.LSTM(2, return_sequences=True, go_backwards=True),
    "both ways": lambda: L.Bidirectional(L.GRU(2, return_sequences=True)),
}


def masked(layer):
    return keras.Sequential([keras.Input((6,)), L.Embedding(5, 3, mask_zero=True), layer])


@pytest.mark.parametrize("kind", RECURRENT)
def test_a_masked_layer_stays_on_cudnn_on_either_side_and_with_gaps(kind):
    on_cpu = judge.scramble(masked(RECURRENT[kind]()))
    for layer in on_cpu._flatten_layers():
        layer.use_cudnn = False
    right = judge.alone(on_cpu, [ROWS])
    with simulated_gpu() as gpu:
        model = masked(RECURRENT[kind]())
        model.set_weights(on_cpu.get_weights())
        fixed = recipes.ignore_padding(model)
        fixed.compile("sgd", "mse")
        gpu.reset()
        for side in ("left", "right"):
            got = judge.together(lambda x: fixed.predict(x, verbose=0), [ROWS], right, side, 1)
            assert judge.gap(got, right) < CLOSE
        x = pad_sequences([[], *ROWS])
        history = fixed.fit(x, np.zeros(fixed.predict(x, verbose=0).shape), verbose=0).history
        assert np.isfinite(history["loss"]).all()
        assert gpu.cudnn_calls >= 4 and not gpu.fallbacks


def test_check_padding_finds_that_cudnn_refuses_left_padding(gpu):
    model, x = masked(L.LSTM(2)), pad_sequences([[1, 2, 3], [4]], 6)
    assert recipes.check_padding(model, x[:, ::-1]).ok
    message = recipes.check_padding(model, x).message
    assert "cuDNN" in message and "model = recipes.ignore_padding(model)" in message
    assert recipes.check_padding(recipes.ignore_padding(model), x).ok


def test_a_ragged_input_turns_xla_off(gpu, tmp_path):
    start = keras.Input((None,), dtype="int32", ragged=True)
    model = keras.Sequential([start, L.Embedding(5, 2), L.GlobalAveragePooling1D()])
    model.compile("sgd", "mse")
    assert model.jit_compile
    right, rows = (
        np.concatenate([y for (y,) in judge.alone(model, [ROWS])]),
        recipes.to_ragged(ROWS),
    )
    fixed = recipes.ignore_padding(model)
    fixed.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert judge.gap(loaded.predict(rows, verbose=0), right) < CLOSE
    assert fixed.evaluate(rows, right, verbose=0) < CLOSE
