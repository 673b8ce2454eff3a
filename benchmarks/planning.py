"""How fast the bucket bounds are found, and how tightly rows are packed."""

import time
import tracemalloc
from statistics import median

import numpy as np

import recipes

from .workloads import print_table, progress, reviews


def planning(rounds: int) -> None:
    lengths = np.random.default_rng(0).integers(16_000, 116_000, 1_000_000)
    table = [["Task", "Result"]]
    for count in (8, 32):
        progress(f"Planning: {count} bounds")
        seconds = []
        for _ in range(rounds):
            start = time.perf_counter()
            recipes.bucket_boundaries(lengths, count)
            seconds.append(time.perf_counter() - start)
        tracemalloc.start()
        recipes.bucket_boundaries(lengths, count)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        task = f"{count} bounds for a million lengths, {len(np.unique(lengths)):,} distinct"
        table.append([task, f"{median(seconds):.2f} s, {peak:.0f} MB"])
    rows = reviews()
    for name, source in (("memory", rows), ("a Dataset", recipes.from_sequences(rows))):
        progress(f"Planning: packing from {name}")
        packed = recipes.packed_batches(source, 1024, 64, truncate="right", shuffle=True, seed=0)
        real = np.concatenate([batch["segment_ids"] for batch in packed]) != 0
        assert real.sum() == sum(min(len(row), 1024) for row in rows)
        table.append([f"Packing the reviews, cut at 1,024, from {name}", f"{real.mean():.2%} full"])
    print_table("Planning", table)
