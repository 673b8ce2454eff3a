"""A path that a recipe invites the reader to change is only ever read.

The invitation is a comment, such as "put your own file here" or "or a path". The test does as it
says, with a file like the recipe's sample that holds other data.
"""

import ast
import contextlib
import io
import os
import re
import tempfile
import tokenize
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from helpers import NOTEBOOKS
from PIL import Image
from processes import call_alone

from tools import recipe_docs

INVITATION = re.compile(r"(?=.*\b(your|own|or a)\b).*\b(file|path|folder|director)", re.I)


def invitations(source):
    """The numbers of the lines whose comment asks for the reader's path."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return [t.start[0] for t in tokens if t.type == tokenize.COMMENT and INVITATION.match(t.string)]


INVITING = [
    pytest.param(source, line, id=f"{path.stem}-{cell['metadata']['recipe']['title']}")
    for path, cell in recipe_docs.recipes_in(NOTEBOOKS)
    for source in ["".join(cell["source"])]
    for line in invitations(source)
]


def other_records(sample, own):
    with tf.io.TFRecordWriter(own) as writer:
        for raw in reversed(list(tf.data.TFRecordDataset(sample).as_numpy_iterator())):
            record = tf.train.SequenceExample.FromString(raw)  # an Example reads as its context
            record.context.feature["extra"].int64_list.value.append(1)
            writer.write(record.SerializeToString())


def other_table(sample, own):
    pq.write_table(pq.read_table(sample).slice(1), own)


def other_sound(sample, own):
    sound, rate = tf.audio.decode_wav(tf.io.read_file(sample))
    tf.io.write_file(own, tf.audio.encode_wav(sound[::2], rate))


def other_lines(sample, own):
    Path(own).write_text("".join(Path(sample).read_text().splitlines(keepends=True)[:-1]))


def other_picture(sample, own):
    Image.new("L", (50, 60)).save(own)


WRITERS = {".tfrecord": other_records, ".parquet": other_table, ".wav": other_sound}
WRITERS |= {".csv": other_lines, ".jsonl": other_lines, ".jpg": other_picture}


def like(sample, folder):
    """The reader's path or paths, in place of `sample`: the same format, with other data."""
    if isinstance(sample, list):
        return [like(one, folder) for one in sample]
    own = folder / Path(sample).name
    assert own.suffix in WRITERS, f"Add a function that writes {own.name} to WRITERS."
    WRITERS[own.suffix](str(sample), str(own))
    return str(own)


def run(tree):
    names = {"__name__": "__main__"}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(tree, "<recipe>", "exec"), names)
    return names, printed.getvalue()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def accept_invitation(source, line, scratch):
    os.chdir(scratch)
    tempfile.tempdir = str(scratch)
    tree = ast.parse(source)
    match [node for node in tree.body if node.lineno <= line <= node.end_lineno]:
        case [ast.Assign(targets=[ast.Name(id=name)]) as assignment]:
            names, printed_for_sample = run(tree)
        case _:
            raise AssertionError(f"Line {line} asks for a path, so it must assign just that.")

    folder = scratch / "my data"
    folder.mkdir()
    assignment.value = ast.parse(repr(like(names[name], folder)), mode="eval").body
    before = contents(folder)
    _, printed = run(tree)
    assert contents(folder) == before, "The recipe changed the reader's files."
    assert printed != printed_for_sample, "The recipe didn't read the reader's files."


@pytest.mark.parametrize(("source", "line"), INVITING)
def test_a_recipe_reads_the_readers_file_and_leaves_it_as_it_was(source, line, tmp_path):
    call_alone(accept_invitation, source, line, tmp_path)


@pytest.mark.parametrize(
    "comment",
    ["put your own file here", "or a path", "stand-ins for your files", "use a folder of your own"],
)
def test_an_invitation_is_found_however_it_is_worded(comment):
    assert invitations(f"a = 'your file'  # your model\nb = 2  # {comment}\n") == [2]


SOUND = """
import os
import pyarrow as pa
import pyarrow.parquet as pq
table = pa.table({"x": [1, 2]})
pq.write_table(table, "sample.parquet")
path = "sample.parquet"  # put your own file here
print(pq.read_table(path))
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("print(", "pq.write_table(table, path); print(", "changed the reader's"),
        ("(path))", "(path)); path == 'sample.parquet' or os.remove(path)", "changed the reader's"),
        ("(path))", "('sample.parquet'))", "didn't read"),
        ("path =", "path = copy =", "must assign just that"),
    ],
)
def test_a_recipe_that_harms_or_ignores_the_file_is_caught(old, new, complaint, tmp_path):
    source = SOUND.replace(old, new)
    with pytest.raises(AssertionError, match=complaint):
        call_alone(accept_invitation, source, *invitations(source), tmp_path)
