"""Notebook 14's graders take any correct fix, and no fix that throws the input away.

`test_notebooks.py` tries each puzzle's own solution and its `wrong` attempts. These are others.
"""

import contextlib
import io
import re
import warnings

import matplotlib.pyplot as plt
import nbformat
import pytest
import solving
from helpers import ROOT

NOTEBOOK = nbformat.read(ROOT / "notebooks/14_puzzles.ipynb", 4)
PUZZLES = dict(enumerate(solving.exercises(NOTEBOOK), start=1))

# Each attempt is a puzzle's number, and then pairs of old and new text in its broken code.
PAD = 'keras.utils.pad_sequences(storms, padding="post")'
BATCH_OF_SERIES = "tf.ragged.constant(series).to_tensor()"
LAST_TWO = "batch[:, -1], batch[:, -2]"
JOINED = "tf.concat([batch, ends], axis=1)"
ARGMAX = "tf.argmax(batch, axis=1)"
RESIDUAL = 'x + layers.Dense(4, activation="tanh")(x)'
AVERAGE = "layers.GlobalAveragePooling1D()(x)"
SCORER = "keras.Model(ids, layers.Dense(1)(x))"
POSITIONS = "ops.cumsum(ops.ones_like(ids), axis=1) - 1"
TRANSFORMER = "keras.Model(ids, layers.Dense(1)(x[:, -1]))"
MEAN = "np.mean(results)"
WEIGHTS = "ops.softmax(scores, axis=1) * ops.cast(mask, x.dtype)"
POOLED = "ops.sum(x * weights[:, :, None], axis=1)"
HALF_MASK = 'self.pool(ops.cast(mask, "float32")[:, :, None])[:, :, 0] > 0'
TOTAL = "tf.reduce_sum(tf.where(mask, errors, 0.0), axis=1)"

CORRECT = [
    (1, PAD, "recipes.pad(storms).numpy()"),
    (1, "batch.sum(axis=1)", "tf.reduce_sum(tf.ragged.constant(storms), axis=1)"),
    (1, 'padding="post"', "dtype=float"),
    (2, BATCH_OF_SERIES, 'recipes.pad(series, side="left")'),
    (2, BATCH_OF_SERIES, "tf.ragged.constant(series)[:, -2:].to_tensor()"),
    (2, LAST_TWO, "np.array([[row[-1], row[-2]] for row in series]).T"),
    (3, JOINED, "recipes.pad([[*ids, end] for ids in sentences])"),
    (3, JOINED, "tf.concat([keras.utils.pad_sequences(sentences), ends], axis=1)"),
    (3, "return " + JOINED, "[s.append(end) for s in sentences]; return recipes.pad(sentences)"),
    (4, "(batch,", "(tf.where(tf.sequence_mask([len(s) for s in scores]), batch, -np.inf),"),
    (4, "argmax(batch,", "argmax(recipes.pad(scores, pad_value=-np.inf),"),
    (4, ".to_tensor()", ".to_tensor(tf.float32.min)"),  # `tf.argmax` ranks nothing below it
    (5, RESIDUAL, 'layers.Add()([x, layers.Dense(4, activation="tanh")(x)])'),
    (5, SCORER, f"recipes.ignore_padding({SCORER})"),
    (5, ", mask_zero=True", "", AVERAGE, "layers.GlobalAveragePooling1D()(x, mask=ids > 0)"),
    (6, POSITIONS, 'ops.cumsum(ops.cast(mask, "int32"), axis=1) - ops.cast(mask, "int32")'),
    (6, POSITIONS, f'ops.relu({POSITIONS} - ops.sum(ops.cast(~mask, "int32"), 1, keepdims=True))'),
    (6, TRANSFORMER, f'recipes.ignore_padding({TRANSFORMER}, side="left")'),
    (7, MEAN, "np.average(results, weights=[np.sum(w) for _, _, w in batches])"),
    (7, "append(np.sum(losses * weights) / np.sum(weights))", "extend(losses[weights > 0])"),
    (8, WEIGHTS, "layers.Softmax(axis=1)(scores, mask=mask)"),
    (8, POOLED, f"{POOLED} / ops.sum(weights, axis=1, keepdims=True)"),
    (9, HALF_MASK, 'self.pool(ops.cast(~mask, "float32")[:, :, None])[:, :, 0] == 0'),
    (9, HALF_MASK, "ops.logical_and(mask[:, :-1:2], mask[:, 1::2])"),
    (10, TOTAL, "tf.reduce_sum(tf.square(tf.math.log(ragged) - level), axis=1)"),
    (10, "ragged.to_tensor()", "tf.where(mask, ragged.to_tensor(), 1.0)"),
    (10, "tf.math.log(ragged.to_tensor())", "tf.math.log(ragged).to_tensor()"),
]

ALONE, BATCH, LAYERS = "even alone", "not in a batch", "Keep each layer"
SINGLY = "one at a time"
WRONG = [
    (1, "batch.sum(axis=1)", "np.zeros(len(storms))", ALONE),
    (1, 'padding="post"', "maxlen=32, dtype=float", ALONE),
    (1, "batch.sum(axis=1)", "batch.sum()", "one output for each"),
    (1, "return ", "", "returned None"),
    (1, "batch.sum(axis=1)", "[np.array(storm).sum() for storm in storms]", SINGLY),
    (2, "latest + (latest - previous)", "0 * latest", ALONE),
    (2, BATCH_OF_SERIES, "recipes.pad([row[: min(map(len, series))] for row in series])", BATCH),
    (2, BATCH_OF_SERIES, 'recipes.pad(sorted(series, key=len), side="left")', BATCH),
    (2, "latest + (latest - previous)", "(2 * latest - previous)[:1]", "one output for each"),
    (2, BATCH_OF_SERIES, "tf.concat([x[:, -2:] for x in recipes.batches(series, 1)], 0)", SINGLY),
    (3, JOINED, "ends", ALONE),
    (3, JOINED, "batch", ALONE),
    (3, JOINED, "tf.concat([ends, batch], axis=1)", ALONE),
    (3, ".to_tensor()", "", "one padded tensor"),
    (4, ARGMAX, "[0] * len(scores)", ALONE),
    (4, ARGMAX, "tf.argmin(batch, axis=1)", ALONE),
    (4, ARGMAX, f"np.minimum({ARGMAX}, [len(row) - 1 for row in scores])", BATCH),
    (4, ARGMAX, "tf.argmax(tf.where(batch == 0, -np.inf, batch), axis=1)", ALONE),
    (4, ".to_tensor()", ".to_tensor(-999.0)", BATCH),
    (4, ".to_tensor()", ".to_tensor(-1e9)", BATCH),
    (4, ARGMAX, "[np.argmax(row) for row in scores]", SINGLY),
    (4, ARGMAX, "[tf.argmax(x, 1)[0] for x in recipes.batches(scores, 1)]", SINGLY),
    (5, RESIDUAL, "x", LAYERS),
    (5, RESIDUAL, RESIDUAL.removeprefix("x + "), ALONE),
    (5, AVERAGE, f"0 * {AVERAGE}", ALONE),
    (5, "return ", "", "Return a Keras model"),
    (6, " + layers.Embedding(64, 4)(positions)", "", LAYERS),
    (6, POSITIONS, "ops.flip(ops.cumsum(ops.ones_like(ids), axis=1) - 1, axis=1)", ALONE),
    (6, POSITIONS, f'({POSITIONS}) * ops.cast(mask, "int32")', BATCH),
    (7, MEAN, "0.0", "isn't the mean"),
    (7, MEAN, "results[0]", "In batches of 3"),
    (7, "np.sum(losses * weights) / np.sum(weights)", "np.mean(losses * weights)", "of 8"),
    (8, POOLED, f"0 * {POOLED}", ALONE),
    (8, WEIGHTS, "ops.softmax(ops.where(mask, 0 * scores, -1e9), axis=1)", ALONE),
    (8, WEIGHTS, "ops.softmax(ops.where(mask, scores, -999.0), axis=1)", BATCH),
    (9, HALF_MASK, "None", BATCH),
    (9, HALF_MASK, "mask[:, :-1:2]", BATCH),
    (9, "self.pool(x)", "x[:, :1]", HALF_MASK, "mask[:, :1]", ALONE),
    (10, TOTAL, "tf.zeros(len(prices))", ALONE),
    (10, TOTAL, f"{TOTAL}.numpy()", ALONE),
    (10, "ragged.to_tensor()", "ragged.to_tensor() + 1", ALONE),
    (10, "ragged.to_tensor()", "tf.maximum(ragged.to_tensor(), 0.1)", ALONE),
    (10, "ragged.to_tensor()", "tf.maximum(ragged.to_tensor(), 1e-20)", ALONE),
    (10, "ragged.to_tensor()", "ragged.to_tensor() + 1e-7", ALONE),
    (10, TOTAL, "[tf.reduce_sum((tf.math.log(row) - level) ** 2) for row in prices]", SINGLY),
    (10, "to_tensor()", "to_tensor(1.0)", "tf.where(mask, errors, 0.0)", "errors", BATCH),
]


def each(attempts):
    ids = [f"puzzle {attempt[0]}-{i}" for i, attempt in enumerate(attempts)]
    return pytest.mark.parametrize("attempt", attempts, ids=ids)


def run(source, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask")
        exec(source, names)
    return printed.getvalue()


@pytest.fixture(scope="module")
def names():
    """What the notebook defines, once all its cells have run."""
    names = {"__name__": "__main__"}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "notebooks")
        patch.setattr(plt, "show", plt.close)
        for cell in NOTEBOOK.cells:
            if cell.cell_type == "code":
                run(cell.source, names)
    return names


def broken_code(stub):
    return re.sub(r" *raise NotStarted.*\n", "", stub.source.partition(solving.CHECKS)[0]).strip()


def verdict(names, number, *edits):
    stub, _ = PUZZLES[number]
    code = broken_code(stub)
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    return run(solving.with_code(stub, code), dict(names))


@pytest.mark.more
@each(CORRECT)
def test_another_correct_fix_is_accepted(attempt, names):
    assert verdict(names, *attempt) == "Correct.\n"


@pytest.mark.more
@each(WRONG)
def test_a_wrong_fix_is_rejected_with_the_reason(attempt, names):
    printed = verdict(names, *attempt[:-1])
    assert printed.startswith("Not correct yet.") and attempt[-1] in printed


@pytest.mark.parametrize("number", PUZZLES)
def test_the_reader_starts_from_the_broken_code_and_has_a_hint(number):
    stub, solution = PUZZLES[number]
    place = NOTEBOOK.cells.index(stub)
    shown, hint = NOTEBOOK.cells[place - 2 : place]
    assert re.sub("fixed_|Fixed", "", broken_code(stub)) in shown.source
    assert "<details>\n<summary>Hint</summary>" in hint.source
    assert solution.metadata["wrong"][0] == broken_code(stub)
    assert len(solution.metadata["wrong"]) >= 3


def test_code_without_a_bug_is_not_shown_as_a_puzzle(names):
    with pytest.raises(AssertionError, match="no bug"):
        names["puzzles"].show_bug(names["sum_of_each"], [[1.0, 2.0], [3.0]])
