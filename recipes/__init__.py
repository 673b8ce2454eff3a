"""Pad, bucket, pack, store and diagnose variable-length data in TensorFlow.

The names in `__all__` are the public API. The modules behind them are private.
"""

from ._batches import batches
from ._buckets import bucket_boundaries
from ._check import PaddingCheck, check_padding
from ._explain import Diagnosis, explain
from ._explain import load_ipython_extension as load_ipython_extension
from ._explain import unload_ipython_extension as unload_ipython_extension
from ._fails import fails
from ._generators import from_generator, infer_signature
from ._packing import packed_batches, segment_mask
from ._padding import pad
from ._predict import predict
from ._ragged import to_ragged
from ._reading import read_records
from ._report import PaddingReport, padding_report
from ._show import show
from ._sources import from_sequences
from ._writing import write_records

__all__ = [
    "Diagnosis",
    "PaddingCheck",
    "PaddingReport",
    "batches",
    "bucket_boundaries",
    "check_padding",
    "explain",
    "fails",
    "from_generator",
    "from_sequences",
    "infer_signature",
    "packed_batches",
    "pad",
    "padding_report",
    "predict",
    "read_records",
    "segment_mask",
    "show",
    "to_ragged",
    "write_records",
]
