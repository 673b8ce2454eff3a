from ._batches import batches
from ._buckets import bucket_boundaries
from ._generators import from_generator, infer_signature
from ._packing import packed_batches, segment_mask
from ._padding import pad
from ._ragged import to_ragged
from ._sources import from_sequences
