"""Follow each fix that `check_padding` offers, to the letter: the check must then pass."""

import keras
import numpy as np
import pytest
from custom_layers import Positions
from helpers import model_of_all
from keras import layers, ops

import recipes

RANDOM = np.random.default_rng(0)
IDS = [[1, 2, 3], [4], [2, 2, 1, 4, 3]]
SERIES = [RANDOM.normal(size=(n, 2)).astype("float32") for n in (3, 6, 4)]
IMAGES = [RANDOM.normal(size=(*size, 2)).astype("float32") for size in [(3, 4), (5, 2)]]
CLIPS = [RANDOM.normal(size=(n, 2, 2, 1)).astype("float32") for n in (2, 4, 3)]
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def code_in(check):
    return "\n".join(x.strip() for x in check.message.splitlines() if x.startswith("    "))


def as_offered(check, model):
    assert not check.ok and code_in(check), check
    names = {"keras": keras, "recipes": recipes, "model": model}
    exec(code_in(check), names)
    return names["model"]


def model_of(rows, make):
    if rows is IDS:
        inputs = keras.Input((None,), dtype="int32")
        x = layers.Embedding(5, 2)(inputs)
    else:
        inputs = keras.Input((None, None, 2) if rows is IMAGES else (None, 2))
        x = layers.Dense(2, bias_initializer="ones")(inputs)
    return keras.Model(inputs, make(x))


def it(kind, *args, **kwargs):
    return lambda x: kind(*args, name="it", **kwargs)(x)


BUGS = {
    "average": (IDS, it(layers.GlobalAveragePooling1D), "no mask reaches it", {}),
    "recurrent": (SERIES, it(layers.GRU, 2), "no mask reaches it", {"pad_value": [7, 9]}),
    "causal": (IDS, it(layers.Conv1D, 2, 2, padding="causal"), "takes no mask", {"side": "left"}),
    "stride": (SERIES, it(layers.Conv1D, 2, 3, 2, "same"), "takes no mask", {}),
    "valid stride": (SERIES, it(layers.Conv1D, 2, 2, 2), "", {"side": "left"}),
    "maximum": (SERIES, it(layers.GlobalMaxPooling1D), "takes no mask", {"pad_value": -1}),
    "softmax": (IDS, it(layers.Softmax, 1), "no mask reaches it", {}),
    "statistics": (SERIES, it(layers.BatchNormalization), "in training", {"training": True}),
}


@pytest.mark.more
@pytest.mark.parametrize("name", BUGS)
def test_the_layer_is_named_and_the_offered_line_fixes_it(name):
    rows, make, words, options = BUGS[name]
    model = model_of(rows, make)
    check = recipes.check_padding(model, rows, **options)
    assert check.layer == "it" and words in check.message
    assert recipes.check_padding(as_offered(check, model), rows, **options).ok


def test_the_message_is_worked_out_only_when_it_is_read(monkeypatch):
    made = []
    monkeypatch.setattr(keras.layers.Identity, "build", lambda self, shape: made.append(self))
    check = recipes.check_padding(model_of(IDS, it(layers.GlobalMaxPooling1D)), IDS)
    assert not check.ok and not made  # ignore_padding names its outputs with such layers
    assert "ignore_padding" in check.message and made


def test_a_decoder_padded_on_the_left_is_offered_what_keeps_that_side():
    def decoder(x):
        x = Positions(64, name="positions")(x)
        return layers.MultiHeadAttention(1, 2)(x, x, use_causal_mask=True)

    model = model_of(IDS, decoder)
    check = recipes.check_padding(model, IDS, side="left")
    assert check.layer == "positions" and 'ignore_padding(model, side="left")' in code_in(check)
    assert recipes.check_padding(as_offered(check, model), IDS, side="left").ok
    assert 'side="right"' in check.message and recipes.check_padding(model, IDS).ok


@pytest.mark.parametrize("rows", [IDS, {"ids": IDS, "n": [1.0, 2.0, 3.0]}])
def test_a_subclass_is_offered_the_lines_that_wrap_it(rows):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.pool = layers.Embedding(5, 2), layers.GlobalAveragePooling1D()

        def call(self, x):
            if not isinstance(x, dict):
                return self.pool(self.embed(x))
            return self.pool(self.embed(x["ids"])) * x["n"][:, None]

    model = Net()
    fixed = as_offered(recipes.check_padding(model, rows), model)
    np.testing.assert_allclose(recipes.predict(fixed, rows), recipes.predict(model, rows), 1e-5)


def test_a_sequential_model_is_told_to_make_a_mask_only_if_that_is_enough():
    def model(masked, last=layers.GlobalAveragePooling1D):
        return keras.Sequential([layers.Embedding(5, 2, mask_zero=masked), last()])

    assert "mask_zero=True" in recipes.check_padding(model(False), IDS).message
    assert recipes.check_padding(model(True), IDS).ok
    maximum = model(False, layers.GlobalMaxPooling1D)
    assert "mask_zero" not in recipes.check_padding(maximum, IDS).message
    assert "pad_value=0" in recipes.check_padding(model(True), [[2, 3], [4]], pad_value=1).message

    gru = layers.GRU(2)
    assert "layers.Masking(0.0)" in recipes.check_padding(keras.Sequential([gru]), SERIES).message
    assert recipes.check_padding(keras.Sequential([layers.Masking(0.0), gru]), SERIES).ok


@pytest.mark.skipif(keras.__version__ != "3.16.0", reason="it works in other versions")
def test_time_distributed_is_fixed_too():
    clips = keras.Input((None, 2, 2, 1))
    model = keras.Model(clips, layers.TimeDistributed(layers.Conv2D(1, 2))(clips))
    check = recipes.check_padding(model, CLIPS)
    assert "number of timesteps is unknown" in check.message
    assert recipes.check_padding(as_offered(check, model), CLIPS).ok


def test_what_nothing_fixes_is_batched_without_padding():
    sound = keras.Input((None,))
    mel = layers.MelSpectrogram(16, 8, num_mel_bins=4, name="mel")
    spectrum = keras.Model(sound, ops.mean(mel(sound), -1))
    sounds = [RANDOM.normal(size=n).astype("float32") for n in (40, 57, 40)]
    pooling = model_of(IMAGES, it(layers.GlobalAveragePooling2D))
    for model, rows, layer in [(spectrum, sounds, "mel"), (pooling, IMAGES, "it")]:
        check = recipes.check_padding(model, rows)
        assert check.layer == layer and not code_in(check) and 'buckets="shape"' in check.message
        outputs = np.concatenate([model(x) for x in recipes.batches(rows, 3, buckets="shape")])
        alone = np.concatenate([model(row[None]) for row in rows])
        np.testing.assert_allclose(np.sort(outputs, 0), np.sort(alone, 0), atol=1e-3)


def test_packed_attention_is_told_of_the_segment_mask():
    names = ["values", "segment_ids", "positions"]
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in names}
    x, layer = layers.Embedding(5, 2)(inputs["values"]), layers.MultiHeadAttention(1, 2)
    check = recipes.check_padding(model_of_all(inputs, layer(x, x)), IDS, packed=True)
    assert "attention_mask=recipes.segment_mask(segment_ids)" in check.message
    apart = layer(x, x, attention_mask=recipes.segment_mask(inputs["segment_ids"]))
    assert recipes.check_padding(model_of_all(inputs, apart), IDS, packed=True).ok
