"""Several variable axes, held to plain NumPy."""

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from helpers import epoch, first, plain
from hypothesis import given, settings

from recipes import batches, from_sequences, pad

SIDES = st.sampled_from(["left", "right"])
SOURCES = pytest.mark.parametrize(
    "source", [lambda d: d, from_sequences], ids=["memory", "dataset"]
)


def images(*sizes):
    return [np.arange(1, np.prod(size) + 1, dtype="int32").reshape(size) for size in sizes]


def shapes_of(dataset):
    return [tuple(tf.nest.flatten(batch)[0].shape) for batch in dataset]


def cut(image, caps, ends):
    kept = zip(caps, ends, strict=True)
    return image[tuple(slice(-n, None) if n and end == "left" else slice(n) for n, end in kept)]


def padded(image, shape, sides, value):
    gaps = np.subtract(shape, image.shape)
    edges = [
        (n, 0) if side == "left" else (0, n) for n, side in zip(gaps, [*sides, ""], strict=True)
    ]
    return np.pad(image, edges, constant_values=value)


@pytest.mark.more
@SOURCES
@settings(max_examples=12)
@given(st.data())
def test_batches_and_pad(source, data):
    draw = data.draw
    depth = draw(st.integers(2, 3))

    def each(strategy):
        return draw(st.lists(strategy, min_size=depth, max_size=depth))

    rows = images(*[(*each(st.integers(1, 5)), 2) for _ in range(draw(st.integers(1, 7)))])
    sides, ends, multiples = each(SIDES), each(SIDES), each(st.integers(1, 3))
    way = draw(st.sampled_from([{}, {"buckets": 2}, {"buckets": "shape"}, {"shapes": 3}]))
    units = each(st.integers(1, 4) if "shapes" in way else st.none() | st.integers(1, 4))
    caps = [n and n * multiple for n, multiple in zip(units, multiples, strict=True)]
    options = {"side": sides, "multiple_of": multiples, "truncate": ends if any(caps) else None}
    kept = [cut(row, caps, ends) for row in rows]

    def least(picked):
        sizes = np.max([kept[i].shape[:depth] for i in picked], 0)
        return (*(-(-sizes // multiples) * multiples), 2)

    data = source((rows, np.arange(len(rows))))
    dataset = batches(data, 2, max_length=caps, pad_value=-1, with_mask=True, **options, **way)
    found = [(x["values"].numpy(), x["mask"].numpy(), picked.numpy()) for x, picked in dataset]
    for values, mask, picked in found:
        assert "shapes" in way or values.shape[1:] == least(picked)
        assert way != {"buckets": "shape"} or len({least([i]) for i in picked}) == 1
        expected = [padded(kept[i], values.shape[1:], sides, -1) for i in picked]
        np.testing.assert_array_equal(values, expected)
        np.testing.assert_array_equal(mask, values[..., 0] != -1)
    assert sorted(np.concatenate([picked for *_, picked in found])) == list(range(len(rows)))
    assert len({values.shape for values, *_ in found}) <= way.get("shapes", np.inf)
    shape = [cap or size for cap, size in zip([*caps, 2], least(range(len(rows))), strict=True)]
    expected = [padded(image, shape, sides, 0) for image in kept]
    np.testing.assert_array_equal(pad(rows, length=caps, **options), expected)


@SOURCES
def test_one_value_means_the_first_axis_and_a_list_every_axis(source):
    data = source((images((20, 30, 3), (22, 200, 3)), [0, 1]))
    assert shapes_of(batches(data, 2, multiple_of=32)) == [(2, 32, 200, 3)]
    assert shapes_of(batches(data, 2, multiple_of=[32, 32])) == [(2, 32, 224, 3)]
    with pytest.raises(ValueError, match=r"write a list: multiple_of=\[32, 32\]"):
        batches(data, 2, multiple_of=(32, 32))
    assert shapes_of(batches(data, 2, multiple_of=([32, None], None))) == [(2, 32, 200, 3)]


def test_a_tuple_is_accepted_if_it_means_the_same_for_axes_and_for_fields():
    x = [np.array([[1, 2, 3]]), np.array([[4], [5]])]
    options = {"side": ("right", "right"), "multiple_of": (1, 1), "truncate": ("left", "left")}
    expected = [[[2, 3], [0, 0]], [[4, 0], [5, 0]]]
    assert first(batches((x, x), 2, max_length=[2, 2], **options)) == (expected, expected)
    for unlike in ({"side": ("left", "left")}, {"truncate": ("left", "right")}):
        with pytest.raises(ValueError, match="one value for each axis, or one for each field"):
            batches((x, x), 2, max_length=[2, 2], **unlike)


@SOURCES
def test_grey_is_never_padded_into_red(source):
    data = source([np.full((1, 2, 3), 9), np.full((2, 1, 1), 20)])
    with pytest.raises((ValueError, tf.errors.OpError), match=r"Row 1 .* 1 channels, but .* 3"):
        epoch(batches(data, 2))
    with pytest.raises(ValueError, match="give them all the same number of channels"):
        batches(data, 2, multiple_of=[2, 2])
    assert first(batches(data, 2, multiple_of=[1, 1, 1]))[1][0][0] == [20, 0, 0]
    assert sorted(shapes_of(batches(data, 2, buckets="shape"))) == [(1, 1, 2, 3), (1, 2, 1, 1)]
    volumes = source([np.ones((1, 2, 3)), np.ones((2, 1, 7))])
    assert shapes_of(batches(volumes, 2)) == [(2, 2, 2, 7)]


@SOURCES
def test_buckets_by_shape_need_no_padding(source):
    data = source(images(*[(4, 6), (6, 4), (4, 9)] * 2))
    assert shapes_of(batches(data, 4, buckets="shape")) == [(2, 4, 6), (2, 6, 4), (2, 4, 9)]
    assert sorted(shapes_of(batches(data, max_tokens=8, buckets="shape")))[:2] == [(1, 6, 4)] * 2


@SOURCES
def test_lines_of_one_height_are_batched_by_width(source):
    data = source(images((32, 5, 1), (32, 50, 1), (32, 7, 1), (32, 49, 1)))
    with pytest.raises(ValueError, match=r"multiple_of=\[1, 1\]"):
        batches(data, 2)
    dataset = batches(data, 2, buckets=2, multiple_of=[1, 4])
    assert shapes_of(dataset) == [(2, 32, 8, 1), (2, 32, 52, 1)]
    assert dataset.element_spec.shape.as_list() == [None, 32, None, 1]


@SOURCES
def test_words_are_capped_on_the_inner_axis(source):
    data = source(
        {"chars": [[[1], [2] * 9], [[3] * 473, [4], [5, 6]]], "tags": [[1, 2], [3, 4, 5]]}
    )
    with pytest.raises((ValueError, tf.errors.OpError), match=r"Row 1 .* 473 timesteps on axis 1"):
        epoch(batches(data, 2, max_length={"chars": [80, 20]}))
    found = first(batches(data, 2, max_length={"chars": [80, 2]}, truncate="right"))
    assert found["chars"] == [[[1, 0], [2, 2], [0, 0]], [[3, 3], [4, 0], [5, 6]]]
    cut_away = batches(data, 2, max_length=[2, 9], truncate=["left", None], aligned=True)
    assert first(cut_away)["tags"] == [[1, 2], [4, 5]]


def test_a_square_field_stays_square_or_is_refused():
    data = ([np.ones((n, 1)) for n in (3, 5)], [np.eye(n) for n in (3, 5)])
    with pytest.raises(ValueError, match="field 1 is square"):
        batches(data, 2, side="left")
    for side in (["left", "left"], ("left", ["left", "left"])):
        x, a = next(iter(batches(data, 2, side=side)))
        assert plain(a @ x)[0] == [[0], [0], [1], [1], [1]]
    streamed = batches(from_sequences(data), 1, shapes=3, max_length=[8, 8])
    assert [a.shape for _, a in streamed] == [(1, 5, 5)] * 2


def test_a_shared_list_does_not_pad_the_corners_of_boxes():
    boxes = [np.ones((1, 4)), np.ones((3, 4))]
    x, y = next(iter(batches((images((2, 3, 1), (3, 5, 1)), boxes), 2, multiple_of=[8, 8])))
    assert (x.shape, y.shape) == ((2, 8, 8, 1), (2, 8, 4))
    with pytest.raises(ValueError, match="Give each field its own"):
        batches((images((2, 5, 1), (3, 5, 1)), boxes), 2, multiple_of=[8, 8])


def test_a_list_must_fit_the_axes():
    with pytest.raises(ValueError, match="an entry for each of the first 2 axes"):
        batches(images((2, 3), (3, 5)), 2, multiple_of=[8])
    with pytest.raises(ValueError, match="entry for 2 axes"):
        batches([[1], [2, 3]], 2, multiple_of=[8, 8])


@SOURCES
def test_weights_for_each_pixel(source):
    x = images((1, 2), (2, 1))
    assert first(batches(source((x, x, x)), 2, step_weights=True))[2] == [
        [[1, 2], [0, 0]],
        [[1, 0], [2, 0]],
    ]
    with pytest.raises((ValueError, tf.errors.OpError), match="Row 1 is not aligned"):
        epoch(batches(source((x, x, images((1, 2), (2, 3)))), 2, step_weights=True))
