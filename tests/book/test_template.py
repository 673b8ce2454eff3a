"""Template 60: only its data cell changes, and a new process uses what it leaves."""

import json

import nbformat
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import templates
from kernels import execute
from processes import output_of

TEMPLATE = templates.notebook(60)
SOURCES = [cell.source for cell in nbformat.read(TEMPLATE, 4).cells if cell.cell_type == "code"]
ROWS = 120
TOPICS = {"météo": "pluie neige soleil", "None": "goal match team", "007": "spy agent martini"}

# The folder alone must do: with no Keras model, no `recipes`, and through LiteRT too.
SCORE = """
import json, sys
sys.modules["recipes"] = None
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

folder, request, encoded = json.loads(sys.argv[1])
served = tf.saved_model.load(folder)
reply = served.score(*request)
converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=["score_padded"])
run = Interpreter(model_content=converter.convert()).get_signature_runner()
values = np.array([encoded], run.get_input_details()["values"]["dtype"])
lite = run(values=values, mask=np.ones(values.shape[:2], bool))["probabilities"][0]
labels = [label.decode() for label in reply["label"].numpy()]
print(json.dumps([labels, reply["probabilities"].numpy().tolist(), lite.tolist()]))
"""
CELLS = """
import json, sys
import matplotlib
matplotlib.use("agg")
names = {}
for source in json.loads(sys.argv[1]):
    exec(source, names)
"""


def in_a_process(data, tmp_path):
    """Quicker than in a kernel."""
    parameters, *rest = SOURCES
    output_of(CELLS, json.dumps([parameters, f"globals().update({data!r})", *rest]))


def in_a_kernel(data, tmp_path):
    execute(TEMPLATE, None, data, tmp_path)


def run_template(table, file, tmp_path, run=in_a_process):
    """Save `table` under column names of its own, run the notebook on it, and give its folder."""
    path, folder = tmp_path / file, tmp_path / "kept" / "my model"
    if path.suffix == ".csv":  # as a spreadsheet may save it
        lines = table.rename(columns=str.title).to_csv(sep=";", index=False)
        path.write_text(f"Exported mail;\n;\n{lines};\n", "utf-16", newline="\r\n")
    else:
        table.to_parquet(path)
    data = {"path": str(path), "model_folder": str(folder)}
    data |= dict(zip(["input_column", "label_column"], table.columns, strict=True))
    run(data, tmp_path)
    path.unlink()
    return folder


def saved(folder, name):
    return json.loads((folder / f"{name}.json").read_text("utf-8"))


def score(folder, request, first_encoded):
    """The labels that a new process gives. The request's last example is empty."""
    job = json.dumps([str(folder), request, first_encoded])
    labels, probabilities, lite = json.loads(output_of(SCORE, job))
    np.testing.assert_allclose(np.sum(probabilities, axis=1), 1, atol=1e-5)  # so none is NaN
    np.testing.assert_allclose(lite, probabilities[0], atol=1e-5)
    assert labels == [saved(folder, "classes")[i] for i in np.argmax(probabilities, axis=1)]
    return labels[:-1]


@pytest.mark.more
def test_a_csv_of_raw_text_with_three_text_labels(tmp_path):
    random, topics = np.random.default_rng(0), sorted(list(TOPICS) * (ROWS // 3))
    texts = [
        ", ".join(random.choice([*TOPICS[topic].split(), "THE", 'a "b"\n'], random.integers(2, 15)))
        for topic in topics
    ]
    texts[:3] = ["", "?!", "NA"]
    table = pd.DataFrame({"body": texts, "topic": topics})
    folder = run_template(table, "mail.csv", tmp_path, in_a_kernel)

    assert saved(folder, "classes") == ["007", "None", "météo"]
    spy = saved(folder, "vocabulary").index("spy") + 1
    request = ["Spy, unheard-of", "PLUIE! Neige?", "the team", ""]
    assert score(folder, [request], [spy, 0, 0]) == ["007", "météo", "None"]


@pytest.mark.more
def test_a_parquet_column_of_ids(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(ROWS) % 4 * 10
    own_id = {0: 0, 10: -1, 20: 7, 30: 2**53 + 1}
    rows = [random.choice([own_id[label]] * 2 + [5], random.integers(2, 30)) for label in labels]
    rows[0] = rows[0][:0]
    table = pd.DataFrame({"clicks": rows, "shop": labels}, index=np.arange(ROWS) // 2)
    folder = run_template(table, "clicks.parquet", tmp_path)

    vocabulary = saved(folder, "vocabulary")
    assert sorted(vocabulary) == [-1, 0, 5, 7, 2**53 + 1]
    request = [[2**53 + 1, 2**53 + 1, 2**53, 0, -1, 5], [3, 1, 2, 0]]
    encoded = [vocabulary.index(2**53 + 1) + 1] * 2 + [0]
    assert score(folder, request, encoded) == ["30", "0", "10"]


@pytest.mark.more
def test_a_parquet_column_of_float_vectors(tmp_path):
    random, storms = np.random.default_rng(0), np.arange(ROWS) % 2 == 0
    rows = [
        random.normal([980 if storm else 1020, 0.5, 0], [5, 0.1, 0], (random.integers(1, 20), 3))
        for storm in storms
    ]
    table = pd.DataFrame({"readings": [row.tolist() for row in rows[:-1]] + [[]], "storm": storms})
    folder = run_template(table, "weather.parquet", tmp_path)

    scaling, values = saved(folder, "scaling"), [[978.0, 0.5, 0], [981, 0.4, 0], [1022, 0.5, 0]]
    assert scaling["mean"] == pytest.approx([1000, 0.5, 0], rel=0.05)
    encoded = (np.array(values[:2]) - scaling["mean"]) / scaling["std"]
    assert score(folder, [values, [2, 1, 0]], encoded.tolist()) == ["True", "False"]


def run_cells(starts, names):
    """Run the cells that begin with each of `starts`, in this process."""
    for start in starts:
        (source,) = [source for source in SOURCES if source.startswith(start)]
        exec(source, names)
    return names


def read(path, input_column="text", label_column="label", **csv_options):
    """Run the notebook's cells from the file as far as the sequences, and give their names."""
    names = templates.run_cells(60, {})
    names["exact_labels"] = csv_options.pop("exact_labels", False)
    names |= {"path": path, "input_column": input_column, "label_column": label_column}
    starts = ("def read_csv_as_text", "def number_classes", "def split_words", "def to_sequences")
    return run_cells(starts, names | {"csv_options": csv_options})


def save_untrained(inputs, folder):
    """Run the notebook's cells from a column of `inputs` to the saved folder, without training."""
    path = folder.with_suffix(".parquet")
    pd.DataFrame({"text": inputs, "label": ["a", "b", "a"]}).to_parquet(path)
    names = run_cells(("order = ", "def make_model"), read(path))
    features = names["sequences"].shape[2] if names["kind"] == "vectors" else None
    model = names["make_model"](2, len(names["vocabulary"]), features)
    names |= {"model": model, "model_folder": folder}
    run_cells(("def score_sequences", "folder = "), names)
    return {str(file.relative_to(folder)) for file in folder.rglob("*")}


def test_a_second_run_leaves_no_stale_file_and_keeps_the_readers_own(tmp_path):
    tokens, vectors = [[1], [2, 3], [4]], [[0.5], [1.5, 2.5], [3.5]]
    folder = tmp_path / "model"
    folder.mkdir()
    own = {"notes.txt": "mine", "scaling.json": "mine too, though the notebook uses this name"}
    for name, text in own.items():
        (folder / name).write_text(text)

    first = save_untrained(tokens, folder)
    assert {name: (folder / name).read_text() for name in own} == own
    (folder / "scaling.json").unlink()
    assert save_untrained(vectors, folder) == first - {"vocabulary.json"}
    assert save_untrained(tokens, folder) == first - {"scaling.json"}
    assert {"vocabulary.json", "saved_model.pb", "notes.txt"} <= first


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("text,label\nNA,a\nso so,b\n", {}),
        ("\ufeff text , label\r\n\r\nNA, a\r\nso so,b \r\n,\r\n", {}),
        ("label,other,text\na,1,NA\nb,,so so\n", {}),
        ("Reviews\ntext;label\nNA;a\nso, so;b\n", {"sep": ";", "skiprows": 1}),
        ("text,label\nNA,a\nso so,b\n", {"header": 0}),
        ("text,label\nNA,a\nso so,b\n", {"header": "infer"}),
        ("Reviews, 2024\n\nText;LABEL;\nNA;a;\nso, so;b;\n", {}),
        ("text\tlabel\nNA\ta\t\nso so\tb\t\n", {}),
        ("Reviews\ntext,label\nNA,a\nso so,b\n", {"header": 1}),
        ("Reviews\ntext,label\nNA,a\nso so,b\n", {"header": 0, "skiprows": 1}),
        ("NA,a\nso so,b\n", {"names": ["text", "label"]}),
        ("NA,a\nso so,b\n", {"header": None, "names": ["text", "label"]}),
        ("x,y\nNA,a\nso so,b\n", {"header": 0, "names": ["text", "label"]}),
    ],
)
def test_a_csv_as_people_save_it(content, options, tmp_path):
    (tmp_path / "a.csv").write_bytes(content.encode())
    found = read(tmp_path / "a.csv", **options)
    assert found["sequences"].to_list() == [[b"na"], [b"so", b"so"]]
    assert (found["classes"], found["labels"].tolist()) == (["a", "b"], [0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("review,label\nx,a\ny,b\n", r"column named 'text', and has \['review', 'label'\]"),
        ("text,label,label\nx,a,b\ny,b,a\n", "one column named 'label'"),
        ("text:label\nx:a\ny:b\n", "a.csv.*delimiter.*set sep"),
        ("text,label\nx, y,a\nz,b\n", "line 2.*double quotes"),
        ("text,label\nx,a\ny, \nz,b\nw,\n", "'label' is missing from 2 of the rows.*line 3 of"),
        ("text,label\nx,a\nz,b\nw\n", "a.csv, line 4"),
        ("text,label\n,a\n?,b\n", "Every row of column 'text' is empty"),
        ("text,label\nx,a\ny,a\n", "'label' has 1 different labels"),
        ("text,label\n" + "".join(f"x,{n}.5\n" for n in range(30)), "30 different labels in 30"),
        ('text,label\n"[1, 2]",a\n[3],b\n', "'text' holds lists saved as text"),
    ],
)
def test_a_mistake_in_a_csv_is_named(content, message, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "a.csv")


def test_labels_that_look_like_typos_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nw,spam\nx,Spam\ny,ham\nz,spam.\n")
    with pytest.raises(ValueError, match=r"\['Spam', 'spam', 'spam.'\].*line 2.*exact_labels"):
        read(tmp_path / "a.csv")
    assert len(read(tmp_path / "a.csv", exact_labels=True)["classes"]) == 4


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        ([[1], [2, 3], [4]], [0, 1, None], "'label' is missing.*row 2 of"),
        ([[1], None, [4]], [0, 1, 0], "'text' must hold text or lists.*[Rr]ow 1"),
        ([1, 2, 3], [0, 1, 0], "'text' must hold text or lists"),
        ([[[1.0]], [[2.0]], [[3.0], [np.inf]]], [0, 1, 0], "'text' has a missing.*row 2"),
        ([[[1.0, 2.0]], [[3.0]], [[4.0]]], [0, 1, 0], "'text' must have a vector of the same"),
        ([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]], [0, 1, 0], "'text'.*exactly 2 floats.*embeddings"),
        ([[0.1, 0.2], [], [0.5, 0.6]], [0, 1, 0], "'text'.*exactly 2 floats.*embeddings"),
    ],
)
def test_a_mistake_in_a_parquet_file_is_named(inputs, labels, message, tmp_path):
    pd.DataFrame({"text": inputs, "label": labels}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "a.parquet")


def test_an_arrow_column_of_fixed_size_embeddings_is_refused(tmp_path):
    embeddings = pa.FixedSizeListArray.from_arrays(np.arange(12, dtype="float32"), 4)
    pq.write_table(pa.table({"text": embeddings, "label": [0, 1, 0]}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"exactly 4 floats.*save it as one timestep"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("inputs", "kind", "sequences"),
    [
        (["A b", None], "text", [[b"a", b"b"], []]),
        ([["A", "b"], ["c"]], "tokens", [[b"A", b"b"], [b"c"]]),
        ([[0.5, 1.5], [2.5]], "vectors", [[[0.5], [1.5]], [[2.5]]]),
        ([[0.5], [2.5]], "vectors", [[[0.5]], [[2.5]]]),
        # The two forms that the refusal of embeddings offers:
        ([[[0.5, 1.5]], [[2.5, 3.5]]], "vectors", [[[0.5, 1.5]], [[2.5, 3.5]]]),
        ([[[0.5], [1.5]], [[2.5], [3.5]]], "vectors", [[[0.5], [1.5]], [[2.5], [3.5]]]),
    ],
)
def test_the_other_kinds_of_parquet_column(inputs, kind, sequences, tmp_path):
    pd.DataFrame({"text": inputs, "label": ["a", "b"]}).to_parquet(tmp_path / "a.parquet")
    found = read(tmp_path / "a.parquet")
    assert (found["kind"], found["sequences"].to_list()) == (kind, sequences)
