"""Every fix that `explain` gives, pasted as it is, and then under other kinds of data.

`paste` runs the lines that the reader sees, after stand-ins for the reader's variables, or with a
`Reader`'s. The entry's `check` then compares the result with that data, or with each example alone.
"""

import ast
import builtins
import copy
import dataclasses
import re
import symtable
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import recipes
from recipes._notebook.catalogue import catalogue, undefined, whole_fix

from .provoking import traced

pytestmark = pytest.mark.filterwarnings("ignore")
STAND_INS = tomllib.loads(Path(__file__).with_name("stand_ins.toml").read_text("utf-8"))
MODULES = {
    "tempfile": tempfile,
    "keras": keras,
    "np": np,
    "recipes": recipes,
    "tf": tf,
    "layers": layers,
}


@dataclasses.dataclass
class Reader:
    """Someone's data and models. A public attribute replaces the stand-in of the same name."""

    rows: list
    labels: list
    tags: list
    pad_value: object
    operation: Callable
    _pixel: str | None  # the dtype of their images
    _features: int

    def _random(self, *shape):
        return np.random.default_rng(shape).normal(size=shape)

    def _model(self, *parts, width=None, feature_axis=False, **options):
        first, front = array(self.rows[0]), []
        shape, dtype = first.shape[1:], "float32"
        if first.dtype == object:
            dtype, front = "string", [layers.Hashing(50), layers.Embedding(50, 2)]
        elif first.dtype.kind == "i" and joined(self.rows).min() >= 0:
            dtype, front = first.dtype.name, [layers.Embedding(1000, 2)]
        elif feature_axis:
            shape = shape or (1,)
        elif not shape:
            front = [layers.Reshape((-1, 1))]
        return keras.Sequential(
            [keras.Input((width, *shape), dtype=dtype, **options), *front, *parts]
        )

    def _head(self):
        return layers.Dense(np.size(self.labels[0]), bias_initializer="ones")

    def _pooled(self, **options):
        """It has no mask, so any padding changes its output."""
        pool = layers.GlobalAveragePooling1D()
        return self._model(layers.Conv1D(2, 3, padding="same"), pool, self._head(), **options)

    @property
    def model(self):
        return self._pooled()

    @property
    def ragged_model(self):
        return self._pooled(ragged=True)

    @property
    def fixed(self):
        return self._model(layers.Flatten(), self._head(), width=max(map(len, self.rows)) + 9)

    @property
    def rnn(self):
        return self._model(layers.LSTM(2), self._head(), feature_axis=True)

    @property
    def tagger(self):
        return self._model(layers.Dense(1) if self.loss == "mse" else layers.Dense(5, "softmax"))

    @property
    def loss(self):
        floats = array(self.tags[0]).dtype.kind == "f"
        return "mse" if floats else "sparse_categorical_crossentropy"

    @property
    def vectors(self):
        """What a model makes of the rows, whatever they hold."""
        return [np.float32(self._random(len(row), self._features)) for row in self.rows]

    @property
    def spectrograms(self):
        return [each.T for each in self.vectors]

    @property
    def pad_vector(self):
        return [-0.5 - i for i in range(self._features)]

    @property
    def transcripts(self):
        return [np.array([0, 0, 0, self._features - 2, 0][i:]) for i in range(len(self.rows))]

    @property
    def images(self):
        sizes = [(7 * self._features, 9, self._features), (5, 40, self._features)]
        return [(self._random(*size) * 30).astype("int16").astype(self._pixel) for size in sizes]

    @property
    def dtype(self):
        return {"i": tf.int64, "f": tf.float32, "O": tf.string}[array(self.rows[0]).dtype.kind]

    def feature(self, values):
        kind = {tf.int64: "int64_list", tf.float32: "float_list", tf.string: "bytes_list"}
        return tf.train.Feature(**{kind[self.dtype]: {"value": array(values).tolist()}})


READERS = {
    "floats": Reader(
        rows=[[0.5, 1.25, -3.5], [2.75]],
        labels=[0.7, 1.5],
        tags=[[0.25, -1.5, 2.5], [0.75]],
        pad_value=-0.5,
        operation=tf.nn.softmax,
        _pixel="float32",
        _features=4,
    ),
    "text": Reader(
        rows=[["the", "café"], ["a", "", "long", "day"], ["12"]],
        labels=[1, 0, 2],
        tags=[[4, 0], [1, 1, 0, 3], [2]],
        pad_value="<pad>",
        operation=lambda row: row[::-1],
        _pixel=None,
        _features=2,
    ),
    "negative": Reader(
        rows=[[-3, -1], [2, 5, 1], [-4]],
        labels=[-1, 1, -2],
        tags=[[-100, 4], [0, -100, 1], [2]],
        pad_value=-9,
        operation=tf.argmax,
        _pixel="int16",
        _features=3,
    ),
    # With real zeros at both ends, a long sequence, int64 and float labels.
    "ids": Reader(
        rows=[np.array([0, 7, 0]), np.arange(150) * 3, np.array([999, 0])],
        labels=[0.7, 1.5, -2.25],
        tags=[[0, -100, 3], [1, 4, 0] * 50, [2, 0]],
        pad_value=1,
        operation=tf.reduce_min,
        _pixel="uint8",
        _features=5,
    ),
    # In float64, with a vector for each label.
    "vectors": Reader(
        rows=[np.array([[0.1, -0.2], [0.0, 0.0]]), np.linspace(-2, -1, 10).reshape(5, 2)],
        labels=np.array([[0.1, 0.9, 0.0], [0.3, 0.3, 0.4]]),
        tags=[[1, 0], [4, 3, 2, 1, 0]],
        pad_value=-1,
        operation=lambda row: tf.reduce_max(row, axis=0),
        _pixel="float64",
        _features=6,
    ),
}


def array(value):
    """As TensorFlow holds it: arrays keep their dtype, Python floats are float32, text is bytes."""
    return np.asarray(tf.convert_to_tensor(value))


def joined(rows):
    return np.concatenate([array(row) for row in rows])


def leaves(value):
    """The Python values in a Dataset, a ragged tensor or any other iterable, as nested lists."""
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if isinstance(value, str | bytes | np.ndarray) or tf.is_tensor(value) or not np.iterable(value):
        return array(value).tolist()
    return [leaves(item) for item in value]


def compare(got, wanted, equal):
    got, wanted = leaves(got), leaves(wanted)
    tf.nest.assert_same_structure(got, wanted)
    return all(map(equal, tf.nest.flatten(got), tf.nest.flatten(wanted)))


def same(got, wanted):
    """Exactly the same values, in the same places, and of the same type."""
    return compare(got, wanted, lambda a, b: type(a) is type(b) and a == b)


def close(got, wanted):
    return compare(got, wanted, lambda a, b: a == b or abs(a - b) < 1e-5 + 1e-4 * abs(b))


def widened(row, *shape, side="right", value=None):
    """The row, padded to at least `shape`, without the library."""
    row = array(row)
    if not row.ndim:
        return row
    sizes = [*map(max, row.shape, shape), *row.shape[len(shape) :]]
    result = np.empty(sizes, row.dtype)
    result[...] = array(value) if value is not None else b"" if row.dtype == object else 0
    place = [slice(n) if side == "right" else slice(-n, None) for n in row.shape]
    result[(..., *place)] = row
    return result


def padded(batches, *columns, **how):
    """Whether the batches hold each example once, in any order, whole, and else only padding."""

    def holds(got, wanted):
        got, wanted = array(got), widened(wanted, *np.shape(got), **how)
        return got.dtype.kind == wanted.dtype.kind and got.tolist() == wanted.tolist()

    batches = [batch if isinstance(batch, tuple) else (batch,) for batch in batches]
    found = [example for batch in batches for example in zip(*batch, strict=True)]
    return len(found) == len(columns[0]) and all(
        any(len(got) == len(wanted) and all(map(holds, got, wanted)) for got in found)
        for wanted in zip(*columns, strict=True)
    )


def unpadded(batch, rows):
    return [got[: len(row)] for got, row in zip(batch, rows, strict=True)]


def with_mask(rows, side="right"):
    width = max(map(len, rows)) + 1
    fields = {"values": rows, "mask": [[True] * len(row) for row in rows]}
    return {
        name: tf.stack([widened(row, width, side=side) for row in column])
        for name, column in fields.items()
    }


def alone(model, rows):
    batches = [tf.constant(array(row))[None] for row in rows]
    if len(getattr(model, "input_shape", ())) > batches[0].ndim:
        batches = [batch[..., None] for batch in batches]
    return [np.asarray(model(batch))[0] for batch in batches]


def logged(model):
    return model.history.history["loss"][0]


def loss_alone(model, rows, labels):
    return np.mean([(y - label) ** 2 for y, label in zip(alone(model, rows), labels, strict=True)])


def loss_per_token(tagger, rows, tags):
    outputs, tags = np.concatenate(alone(tagger, rows)), joined(tags)
    if tags.dtype.kind == "f":
        return np.mean((outputs[:, 0] - tags) ** 2)
    return -np.mean(np.log(outputs[tags >= 0, tags[tags >= 0]]))


def f1_per_token(tagger, rows, tags):
    """As in Keras, every class that ties for the highest score is predicted."""
    outputs, tags = np.concatenate(alone(tagger, rows)), joined(tags)
    predicted = (outputs == outputs.max(axis=1, keepdims=True))[tags >= 0]
    true = np.eye(outputs.shape[1])[tags[tags >= 0]]
    return np.mean(2 * (predicted * true).sum(0) / np.maximum((predicted + true).sum(0), 1))


def ctc_alone(logits, ids):
    """CTC's forward algorithm. The last class is the blank."""
    path = np.insert(ids, range(len(ids) + 1), -1)
    can_skip = path[2:] != path[:-2]
    scores = np.where(np.arange(len(path)) == 0, 0, -np.inf)
    for frame in np.asarray(tf.nn.log_softmax(logits)):
        before = scores.copy()
        scores[1:] = np.logaddexp(scores[1:], before[:-1])
        scores[2:] = np.logaddexp(scores[2:], np.where(can_skip, before[:-2], -np.inf))
        scores += frame[path]
    return -np.logaddexp(*scores[-2:])


def narrow(value):
    """TFLite has no float64."""
    return np.float32(value) if array(value).dtype == "float64" else array(value)


def run_lite(converted, *inputs):
    run = tf.lite.Interpreter(model_content=converted).get_signature_runner()
    fed = {}
    for (name, spec), value in zip(sorted(run.get_input_details().items()), inputs, strict=True):
        value = np.asarray(value, spec["dtype"])
        fed[name] = value if value.ndim == len(spec["shape"]) else value[..., None]
    return tuple(output for _, output in sorted(run(**fed).items()))


def in_lite(function, *inputs):
    inputs = [narrow(x) for x in inputs]
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    concrete = tf.function(function).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    return run_lite(converter.convert(), *inputs)


CHECKS = [array, joined, same, close, widened, padded, unpadded, with_mask, alone]
CHECKS += [logged, loss_alone, loss_per_token, ctc_alone, narrow, run_lite, in_lite, traced]
CHECKS += [f1_per_token]


@pytest.fixture
def paste(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # The weights stay as they are, so that a logged loss can be compared with each example's own.
    monkeypatch.setattr(keras.optimizers.Adam, "update_step", lambda *arguments: None)

    def run(entry, reader=None, **swaps):
        """Whether the entry's check holds after its fix, with the reader's data."""
        program = f"{stand_ins_for(entry)}\n{whole_fix(entry)}"
        script = tmp_path / f"fix_{len(list(tmp_path.iterdir()))}.py"
        script.write_text(program, "utf-8")  # so that AutoGraph finds the source
        start = stand_ins_for(entry).count("\n") + 1
        swapped = {*swaps, *(dir(reader) if reader else [])}
        names, data = dict(MODULES), {}
        for statement in ast.parse(program).body:
            is_stand_in = statement.lineno <= start
            if is_stand_in and (name := defined_by(statement)) in swapped:
                names[name] = swaps[name] if name in swaps else copy.copy(getattr(reader, name))
            else:
                exec(compile(ast.Module([statement], []), str(script), "exec"), names)
            if is_stand_in:
                data = {k: copy.deepcopy(v) for k, v in names.items() if k in DATA}
        assert not reader or swapped & set(names), "this entry reads none of the reader's data"
        checks = {function.__name__: function for function in CHECKS}
        return eval(entry["check"], names | data | checks)

    return run


DATA = {"rows", "labels", "tags", "vectors", "spectrograms", "images", "transcripts"}


def stand_ins_for(entry):
    """Code that defines what the fix and its check read."""
    given = entry.get("given", "")
    for name, code in reversed(STAND_INS.items()):
        if name in undefined(f"{given}\n{entry['fix']}\n({entry['check']})"):
            given = f"{code}\n{given}".strip()
    return given


def defined_by(statement):
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    return getattr(statement, "name", None)


def kinds_for(entry):
    left_out = " ".join(entry.get("not_for", {})).split()
    assert set(left_out) < set(READERS) and all(entry.get("not_for", {}).values())
    return [kind for kind in READERS if kind not in left_out]


@pytest.mark.parametrize("key", catalogue())
def test_a_fix_works_as_it_is_shown(key, paste):
    entry = catalogue()[key]
    assert paste(entry)
    assert max(map(len, whole_fix(entry).splitlines())) <= 100
    assert "padded(" not in entry["check"].replace("unpadded(", "") or re.search(
        "# .*padding", whole_fix(entry)
    ), "say that the result holds padding"


@pytest.mark.parametrize("key", catalogue())
def test_a_fix_names_what_it_reads_and_replaces_none_of_it(key):
    entry = catalogue()[key]
    fix = whole_fix(entry)
    described = set(re.findall(r"^# (\w+): ", fix, re.M))
    assert undefined(fix) - set(dir(builtins)) == described
    readers = {defined_by(statement) for statement in ast.parse(stand_ins_for(entry)).body}
    symbols = symtable.symtable(fix, "fix", "exec").get_symbols()
    assigned = {symbol.get_name() for symbol in symbols if symbol.is_assigned()}
    assert not assigned & {*readers, *DATA, "X", "x", "y", "model", "loss"}


@pytest.mark.more
@pytest.mark.parametrize(
    ("key", "kind"),
    [(key, kind) for key, entry in catalogue().items() for kind in kinds_for(entry)],
)
def test_a_fix_keeps_the_readers_data(key, kind, paste):
    assert paste(catalogue()[key], READERS[kind])


def test_a_generator_may_yield_batches(paste):
    def make_batches():
        for n in (3, 3, 5):
            yield np.full((2, n), 0.5), np.array([0.7, 1.5])

    for key in ("structure", "shape", "type", "not-callable", "signature"):
        entry = catalogue()[f"generator-{key}"] | {"check": "same(dataset, make_examples())"}
        assert paste(entry, make_examples=make_batches)


def test_a_recurrent_model_with_no_input_layer_takes_one_number_for_each_timestep(paste):
    entry, reader = catalogue()["missing-axis"], READERS["floats"]
    failed = keras.Sequential([layers.LSTM(1)])
    failed.compile("adam", "mse")
    with pytest.raises(ValueError, match="expected ndim=3") as caught:
        failed.fit(recipes.pad(reader.rows), np.array(reader.labels))
    assert recipes.explain(caught.value).title == entry["title"]
    check = "close(logged(retry), loss_alone(retry, rows, labels)) and retry.layers == rnn.layers"
    assert paste(entry | {"check": check}, reader, rnn=failed)


def test_two_inputs_in_a_list_stay_two_inputs(paste):
    def make_examples():
        yield [[0.5, 1.5], [7, 9]], 1

    inputs = tf.TensorSpec([None], tf.float32), tf.TensorSpec([None], tf.int32)
    signature = inputs, tf.TensorSpec([], tf.int32)
    entry = catalogue()["generator-structure"] | {"check": "same(dataset, make_examples())"}
    assert paste(entry, make_examples=make_examples, signature=signature)


@pytest.mark.parametrize("key", ["non-rectangular", "array-element", "object-array"])
def test_data_that_must_not_be_padded_is_sent_to_its_shape_first(key):
    assert re.search("flattened pictures.*08_shapes_of_data.ipynb", catalogue()[key]["cause"])


def test_labels_may_be_padded_with_any_negative_number_already(paste):
    tags = [[4, -1], [0, -100, 1], [2]]
    assert paste(catalogue()["padded-label"], READERS["negative"], tags=tags)


def test_a_tagger_may_still_hold_time_distributed(paste):
    reader = READERS["negative"]
    tagger = reader._model(layers.TimeDistributed(layers.Dense(5, "softmax")))
    entry = catalogue()["steps-differ"]
    check = "close(logged(plain), loss_per_token(plain, rows, tags))"
    assert paste(entry | {"check": check}, reader, tagger=tagger)
    assert tagger.layers[-1].layer.kernel is tagger.weights[-2]


def test_a_model_may_still_hold_the_mask_that_it_drops(paste):
    parts = [layers.Embedding(9, 2, mask_zero=True), layers.Conv1D(2, 3, padding="same")]
    inputs = keras.Input((None,), dtype="int32")
    model = keras.Sequential([inputs, *parts, layers.GlobalMaxPooling1D()])
    assert paste(catalogue()["mask-destroyed"], model=model)


def test_a_sequence_too_long_for_a_fixed_width_is_refused_and_not_cut(paste):
    with pytest.raises(ValueError, match="truncate"):
        paste(catalogue()["fixed-width-input"], rows=[[1] * 9, [2]])


SIGNATURE = "(tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32))"
ROW_SIGNATURE = "(tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.int32))"
GENERATE = "dataset = tf.data.Dataset.from_generator(make_examples, output_signature={})"
BAD_FIXES = {
    "casts the values": ("generator-shape", "floats", GENERATE.format(SIGNATURE)),
    "casts the labels": ("generator-shape", "ids", GENERATE.format(ROW_SIGNATURE)),
    "cuts": (
        "padded-too-small",
        "ids",
        "dataset = recipes.batches(examples, 32, max_length=128, truncate='right')",
    ),
    "cuts the data in place": (
        "slot-size",
        "ids",
        "rows[:] = [row[:3] for row in rows]; batch = recipes.pad(rows)",
    ),
    "lets padding win": (
        "ragged-into-op",
        "negative",
        "results = tf.argmax(ragged.to_tensor(), 1)",
    ),
    "takes id 0 for padding": (
        "mask-destroyed",
        "ids",
        "masked = recipes.ignore_padding(model, side='right')\n"
        "dataset = recipes.batches((rows, labels), 32)",
    ),
    "adds class 0": (
        "label-sets",
        "negative",
        "classes = np.unique(recipes.pad(label_sets))\n"
        "multi_hot = [np.isin(classes, row) for row in recipes.pad(label_sets)]",
    ),
}


@pytest.mark.parametrize(("key", "kind", "fix"), BAD_FIXES.values(), ids=BAD_FIXES)
def test_a_fix_that_changes_the_data_is_caught(key, kind, fix, paste):
    assert not paste(catalogue()[key] | {"fix": fix}, READERS[kind])
