"""`audit`'s figures against a hand calculation, and each line that it offers, pasted and run."""

import re

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers as L
from keras.utils import pad_sequences

import recipes
from recipes import audit
from recipes._audit import audit as audit_module

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
ROWS, LABELS = [[2], [1, 3], [3, 3, 3], [1, 1, 1, 1]], np.array([1, 1, 1, 0])
X = pad_sequences(ROWS, 4)
MEANS_PADDED, MEANS_ALONE = np.array([0.5, 1, 2.25, 1]), np.array([2, 2, 3, 1])
MANY = [[1 + n % 3] * (1 + n % 7) for n in range(40)]


def on_ids(*stack, start=(), loss="binary_crossentropy", mask_zero=False):
    """After an embedding that turns each id into that number."""
    embedding = L.Embedding(4, 1, mask_zero=mask_zero, weights=[np.arange(4.0)[:, None]])
    model = keras.Sequential([*start, embedding, *stack])
    model.compile("sgd", loss, metrics=["accuracy"])
    return model


def above(threshold=1.5, **options):
    """The chance of class 1 is sigmoid(x - threshold)."""
    bias = keras.initializers.Constant(-threshold)
    return L.Dense(1, "sigmoid", kernel_initializer="ones", bias_initializer=bias, **options)


def mean_model(**options):
    return on_ids(L.GlobalAveragePooling1D(name="mean"), above(), **options)


def by_hand(means, labels=LABELS):
    margins = (np.array(means) - 1.5) * (2 * np.array(labels) - 1)
    scores = {"loss": np.log1p(np.exp(-margins)).mean(), "accuracy": np.mean(margins > 0)}
    return pytest.approx(scores, rel=1e-5)


def pasted(advice, **names):
    """Run the lines as they are printed, and return their names."""
    names |= {"recipes": recipes}
    exec("\n".join(line for _, code in advice for line in code), names)
    return names


@pytest.mark.backends
@pytest.mark.parametrize("start", [[], [(4,)]], ids=["no Input", "a fixed length"])
def test_a_model_that_padding_hurts(start):
    model = mean_model(start=map(keras.Input, start))
    result = audit(model, X, LABELS)
    assert result.scores == {"as padded": by_hand(MEANS_PADDED), "each alone": by_hand(MEANS_ALONE)}
    assert (result.padding, result.layer, result.changed) == (6 / 16, "mean", 2)
    assert repr(result) == (
        "Padding is 38% of x, on the left. 1 of 4 rows fill the width of 4, and may be cut.\n"
        "It reaches the outputs, from the layer 'mean'.\n"
        "2 of 4 predicted classes differ from those of each example alone.\n\n"
        "             loss  accuracy\n"
        "as padded   0.787     0.500\n"
        "each alone  0.406      1.00\n\n"
        "To fix it, add this line after you make the model:\n"
        "    model = recipes.ignore_padding(model)\n\n"
        "The loss is no worse with that line. Training again with it may gain more."
    )
    fixed = pasted(result.advice, model=model)["model"]
    assert fixed.evaluate(X, LABELS, verbose=0, return_dict=True) == by_hand(MEANS_ALONE)
    again = audit(fixed, X, LABELS)
    assert again.changed == 0 and "Change nothing" in repr(again)


@pytest.mark.more
@pytest.mark.parametrize("form", [np.ndarray.tolist, list, pd.DataFrame, tf.constant])
def test_a_padded_array_in_another_form(form):
    model, x = mean_model(start=[keras.Input((4,))]), form(X)
    result = audit(model, x, pd.DataFrame({"label": LABELS}))
    assert result.scores == {"as padded": by_hand(MEANS_PADDED), "each alone": by_hand(MEANS_ALONE)}
    assert recipes.check_padding(model, x).message.count("ignore_padding(model)") == 1
    fixed = pasted(result.advice, model=model)["model"]
    assert audit(fixed, x, LABELS).scores["as padded"] == by_hand(MEANS_ALONE)


def test_a_dataset_is_told_how_to_become_arrays():
    dataset = tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(3)
    with pytest.raises(TypeError, match="not a Dataset") as refusal:
        audit(mean_model(), dataset)
    exec(str(refusal.value).split("fit: ")[1].removesuffix("."), names := {"dataset": dataset})
    assert audit(mean_model(), names["X"], names["y"]).scores["each alone"] == by_hand(MEANS_ALONE)


def test_a_model_that_learned_on_padding_is_told_to_train_again():
    labels = np.int32(MEANS_PADDED > 1.5)
    result = audit(mean_model(), X, labels)
    assert result.scores["each alone"] == by_hand(MEANS_ALONE, labels)
    assert "Then train again" in repr(result)


def test_a_masked_model_is_told_to_change_nothing():
    result = audit(mean_model(mask_zero=True), X, LABELS)
    assert result.scores == dict.fromkeys(["as padded", "each alone"], by_hand(MEANS_ALONE))
    assert (result.layer, result.changed) == (None, 0)
    assert [(text[:14], code) for text, code in result.advice] == [("Change nothing", ())]


@pytest.mark.more
@pytest.mark.parametrize("kind", ["masked", "unmasked", "batch statistics", "fixed with options"])
def test_the_lines_for_speed_train_on_as_few_timesteps_as_they_say(kind):
    stack = [L.BatchNormalization()] * (kind == "batch statistics") + [L.GlobalAveragePooling1D()]
    model = on_ids(*stack, above(), start=[keras.Input((20,))], mask_zero=kind == "masked")
    value = -1 if kind == "fixed with options" else 0
    if value:
        model = recipes.ignore_padding(model, pad_value=value, side="left")
        model.compile("sgd", "binary_crossentropy")
    x, y = pad_sequences(MANY, 20, value=value), np.arange(40) % 2
    result = audit(model, x, y)
    assert ("buckets=1" in repr(result)) == (kind == "batch statistics")
    names = pasted(result.advice, model=model, X=x, y=y)
    assert names["model"].optimizer.iterations >= 2
    batches = [batch.numpy() for batch, _ in names["dataset"]]
    said = int(re.search(r"(\d+)% fewer timesteps", repr(result))[1])
    assert said == pytest.approx(100 - 100 * sum(map(np.size, batches)) / x.size, abs=3)
    assert sorted(row[row != value].tolist() for batch in batches for row in batch) == sorted(MANY)
    assert recipes.check_padding(names["model"], MANY).ok


@pytest.mark.parametrize("padded", [True, False], ids=["arrays", "rows"])
def test_a_taggers_scores_count_each_real_timestep_once(padded):
    tags = [[0], [0, 1], [1, 1, 0], [0, 0, 0, 1]]
    model, y = on_ids(above()), pad_sequences(tags, 4)
    result = audit(model, X, y) if padded else audit(model, ROWS, tags)
    alone = by_hand(np.concatenate(ROWS), np.concatenate(tags))
    assert result.scores == {"as padded": by_hand(X, y), "each alone": alone}
    assert "the loss and metrics count the padding" in " ".join(repr(result).split())
    fixed = pasted(result.advice, model=model)["model"]
    assert fixed.evaluate(X, y, verbose=0, return_dict=True) == alone


def test_raw_text():
    vectorize = L.TextVectorization(vocabulary=["two", "three"], output_sequence_length=4)
    model = mean_model(start=[vectorize])
    texts = tf.constant(["two", "one three", "three three three", "one one one one"])
    result = audit(model, texts, LABELS)
    assert result.scores == {"as padded": by_hand(MEANS_PADDED), "each alone": by_hand(MEANS_ALONE)}
    fixed = pasted(result.advice, model=model)["model"]
    assert fixed.evaluate(texts, LABELS, verbose=0, return_dict=True) == by_hand(MEANS_ALONE)


@pytest.mark.parametrize("value", [0, -9, np.nan])
def test_readings_need_their_pad_value(value):
    model = keras.Sequential([L.GlobalAveragePooling1D(), above()])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    x = pad_sequences(ROWS, 6, "float32", value=value)[..., None]
    with pytest.raises(ValueError, match=rf"pad_value={value}"):
        audit(model, x, LABELS)
    result = audit(model, x, LABELS, pad_value=value)
    assert result.scores["each alone"] == by_hand(MEANS_ALONE)
    fixed = pasted(result.advice[:1], model=model)["model"]
    assert fixed.evaluate(x, LABELS, verbose=0, return_dict=True) == by_hand(MEANS_ALONE)
    assert pasted(result.advice[1:], model=fixed, X=x, y=LABELS)["model"] is fixed


def test_two_inputs_in_a_list():
    inputs, mean = [keras.Input((4,)), keras.Input((6,))], on_ids(L.GlobalAveragePooling1D())
    embed, pool = mean.layers
    model = keras.Model(inputs, above()(L.Average()([pool(embed(x)) for x in inputs])))
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    result = audit(model, [X, pad_sequences(ROWS, 6, padding="post")], LABELS)
    assert result.scores["each alone"] == by_hand(MEANS_ALONE)
    assert "of x[0], on the left" in repr(result) and "58% of x[1], on the right" in repr(result)


def test_a_model_that_is_refused_still_gets_both_scores_and_a_way_to_predict():
    class Mean(keras.Layer):
        def call(self, x):
            return tf.reduce_mean(x, 1)

    model = on_ids(Mean(name="it"), above(kernel_regularizer=keras.regularizers.L2(0.5)))
    result = audit(model, X, LABELS)
    for way, means in (("as padded", MEANS_PADDED), ("each alone", MEANS_ALONE)):
        scores = result.scores[way]
        assert scores | {"loss": scores["loss"] - 0.5} == by_hand(means)
    assert "can't fix 'it'" in repr(result)
    chances = pasted(result.advice, model=model, X=X)["predictions"][:, 0]
    assert chances == pytest.approx(1 / (1 + np.exp(1.5 - MEANS_ALONE)))


def test_a_model_that_needs_its_width_has_one_score():
    model = on_ids(L.Flatten(name="it"), above())
    result = audit(model, X, LABELS)
    assert result.scores == {"as padded": by_hand(X.sum(1))} and result.layer == "it"
    assert "Replace it with GlobalAveragePooling1D()" in " ".join(repr(result).split())
    assert len(result.chart().axes) == 1


def test_rows_that_a_kernel_leaves_nothing_of_are_counted():
    model = on_ids(L.Conv1D(1, 3), L.GlobalAveragePooling1D(), above())
    for result in (audit(model, X), audit(recipes.ignore_padding(model), X)):
        assert "2 of these rows are too short" in repr(result) and not result.scores
        assert "Change nothing" not in repr(result)


def test_it_says_how_many_rows_it_sampled(monkeypatch):
    monkeypatch.setattr(audit_module, "_MOST_ROWS", 10)
    result = audit(mean_model(), pad_sequences(MANY, 7), np.ones(40))
    assert "5 of 40 rows fill" in repr(result) and "on 10 random rows" in repr(result)
    assert result.predictions == len(result.chart().axes[1].collections[0].get_offsets()) == 10


def test_an_array_with_no_padding_is_not_cleared_outright():
    text = repr(audit(mean_model(), np.array([[1, 2, 3], [3, 1, 2]])))
    assert text.startswith("No padding was found") and "give it as pad_value" in text


def test_on_a_gpu_a_masked_lstm_with_left_padding_is_fixed_by_the_line(gpu):
    model = on_ids(L.LSTM(2), above(), mask_zero=True)
    result = audit(model, X, LABELS)
    assert "cuDNN" in repr(result) and list(result.scores) == ["each alone"]
    fixed = pasted(result.advice, model=model)["model"]
    scores = fixed.evaluate(X, LABELS, verbose=0, return_dict=True)
    assert scores == pytest.approx(result.scores["each alone"])


def test_bad_input():
    with pytest.raises(TypeError, match="check_padding"):
        audit(lambda x: x, X)
    with pytest.raises(ValueError, match="compile the model first"):
        audit(keras.Sequential([L.Embedding(4, 1)]), X, LABELS)
    with pytest.raises(ValueError, match="x has 4 rows, but y has 3"):
        audit(mean_model(), X, LABELS[:3])
    with pytest.raises(ValueError, match="Row 3 has 4 timesteps, but the model takes 3"):
        audit(mean_model(start=[keras.Input((3,))]), ROWS)
    with pytest.raises(ValueError, match=r"both ends.*side='right'"):
        audit(mean_model(), np.array([[0, 1, 0], [0, 2, 3]]))
