"""Find the fields in nested data, and match options to them."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ._casting import Locate
from ._columns import Column, is_from, read_column

Path = tuple[Any, ...]

_ZIP_HINT = "If a column came from zip(*pairs), wrap it in list(): a tuple is read as fields."


@dataclasses.dataclass(frozen=True)
class Field:
    """What one array in an example is like."""

    path: Path
    dtype: tf.DType
    shape: tuple[int | None, ...]  # in one example, with None where the size varies
    depth: int  # how many leading axes are ragged: 0 in a fixed field

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def step(self) -> tuple[Any, ...]:
        return self.shape[self.depth :]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The fields of an example, and how they nest."""

    structure: Any
    fields: list[Field]

    @property
    def variable(self) -> list[int]:
        return [i for i, field in enumerate(self.fields) if field.depth]

    def nest(self, leaves: list[Any]) -> Any:
        return tf.nest.pack_sequence_as(self.structure, leaves)


def name_of(path: Path) -> str:
    if len(path) == 1:
        return f"field {path[0]!r}"
    return "field " + "".join(f"[{key!r}]" for key in path) if path else "the data"


def children(node: Any) -> dict[Any, Any] | None:
    """The parts of a tuple or dict, in tf.nest's order. None for anything else."""
    if isinstance(node, Mapping):
        return {key: node[key] for key in sorted(node)}
    return dict(enumerate(node)) if isinstance(node, tuple) else None


def rebuild(node: Any, parts: dict[Any, Any]) -> Any:
    """A tuple or dict like `node`, holding `parts`."""
    if isinstance(node, Mapping):
        return {key: parts[key] for key in node}
    return type(node)(*parts.values()) if hasattr(node, "_fields") else tuple(parts.values())


def leaves(node: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    parts = children(node)
    if parts is None:
        return [(path, node)]
    return [leaf for key, part in parts.items() for leaf in leaves(part, (*path, key))]


def describe(node: Any) -> str:
    if isinstance(node, Mapping):
        return f"a dict with the keys {list(node)}"
    return f"a tuple of {len(node)}" if isinstance(node, tuple) else f"one {type(node).__name__}"


def same_parts(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping):
        return isinstance(b, Mapping) and a.keys() == b.keys()
    return isinstance(b, tuple) and len(a) == len(b)


def read_structure(data: Any, path: Path = (), example: Locate | None = None) -> Any:
    """The same nesting, with a Column for each field. A list of examples is turned inside out."""
    if is_from("pandas", data, "DataFrame") or is_from("pyarrow", data, "Table", "RecordBatch"):
        names = list(getattr(data, "columns" if hasattr(data, "iloc") else "column_names"))
        if len(set(names)) < len(names):
            raise ValueError(f"The table repeats a column name, in {names}. Rename one.")
        data = {name: data[name] for name in names}
    elif isinstance(data, list) and data and (first := children(data[0])) is not None:
        for i, item in enumerate(data):
            if not same_parts(data[0], item):
                raise ValueError(
                    f"Example {i} of {name_of(path)} is {describe(item)}, but example 0 is "
                    f"{describe(data[0])}. Every example needs the same fields. If these are "
                    "sequences, make them lists: a tuple is read as fields."
                )
        data = rebuild(data[0], {key: [item[key] for item in data] for key in first})
    parts = children(data)
    if parts is not None:
        parts = {key: read_structure(part, (*path, key), example) for key, part in parts.items()}
        return rebuild(data, parts)
    if path and isinstance(data, numbers.Number | str | bytes):
        raise TypeError(f"{name_of(path)} is the single value {data!r:.60}, not rows. {_ZIP_HINT}")
    row = None if example is None else lambda i: f"{name_of(path)} in {example(i)}"
    return read_column(data, name_of(path) if path else "", row=row)


def read_table(data: Any) -> tuple[Layout, list[Column]]:
    """Read data in memory, and decide which of its columns are variable."""
    structure = read_structure(data)
    found = leaves(structure)
    if not found:
        raise ValueError("There are no rows in the data: it has no fields. Check what loads it.")
    for path, column in found:
        if len(column) != len(found[0][1]):
            raise ValueError(
                f"{name_of(path)} has {len(column)} rows, but {name_of(found[0][0])} has "
                f"{len(found[0][1])}. Every column needs one row for each example. {_ZIP_HINT}"
            )
    columns = [column for _, column in found]
    if any(column.varies for column in columns):
        columns = [column if column.varies else column.fixed() for column in columns]
    fields = [field_of(path, column) for (path, _), column in zip(found, columns, strict=True)]
    return Layout(tf.nest.map_structure(lambda _: 0, structure), fields), columns


def field_of(path: Path, column: Column) -> Field:
    sizes = [size or None for size in column.sizes]
    if sizes and (column.declared or None not in sizes):
        sizes[0] = None
    return Field(path, column.dtype, (*sizes, *column.values.shape[1:]), len(sizes))


def require_sequences(layout: Layout) -> None:
    """Batching needs a variable field, and needs time on its first axis."""
    if not layout.variable:
        raise ValueError(
            "The data has no variable field, so there is nothing to pad. A long-format table (one "
            "reading a line) needs a groupby first, as in df.groupby('id')['x'].apply(list). "
            f"{_ZIP_HINT} If an array's rows are sequences, say so with recipes.to_ragged. If a "
            "Dataset's shapes are all fixed, Dataset.batch is enough."
        )
    for field in layout.fields:
        if field.depth and field.shape[0] is not None:
            raise ValueError(
                f"The rows of {field.name} have the shape {field.shape}: the first axis is fixed "
                "and a later one varies. Time must come first, so transpose each row (row.T). If "
                "the first axis is time after all, say so with recipes.to_ragged."
            )


def per_field(name: str, option: Any, layout: Layout) -> list[Any]:
    """Spread an option over the fields. None stands for the default."""

    def spread(value: Any, node: Any, path: Path) -> list[Any]:
        given, parts = children(value), children(node)
        if given is None:
            return [value] * len(leaves(node))
        known = isinstance(value, Mapping) and isinstance(node, Mapping) and set(value) <= set(node)
        if parts is None or not (known or same_parts(node, value)):
            found = "a single column" if parts is None else describe(node)
            raise ValueError(
                f"{name} gives {describe(value)} for {name_of(path)}, which is {found}. Give one "
                "value, or a tuple or dict like the data's. A whole step is a list, as in [7, 9]."
            )
        return [
            v for key, part in parts.items() for v in spread(given.get(key), part, (*path, key))
        ]

    return spread(option, layout.structure, ())


def deciding_fields(length_of: Any, layout: Layout) -> list[int]:
    """The fields that give an example its length: all variable ones, or those named."""
    if length_of is None:
        return layout.variable
    wanted = length_of if isinstance(length_of, tuple) else (length_of,)
    paths = {i: layout.fields[i].path for i in layout.variable}
    found = [i for i, path in paths.items() if path[: len(wanted)] == wanted]
    if not found and isinstance(length_of, str):
        found = [i for i, path in paths.items() if length_of in path]
    if not found:
        choices = [path[0] if len(path) == 1 else path for path in paths.values()]
        raise ValueError(f"length_of={length_of!r} names no variable field. Choose from {choices}.")
    return found


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a positive whole number, but is {value!r}.")
    if value <= 0:
        raise ValueError(f"{name} must be a positive whole number, but is {value}.")
    return int(value)
