"""One epoch of the same small recurrent model, with more and less padding."""

import time
import warnings
from statistics import median

import keras
import numpy as np

import recipes

from .workloads import print_table, progress, reviews


def training(rounds: int) -> None:
    warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask")
    everything = reviews()
    picked = np.random.default_rng(0).choice(len(everything), 2048, replace=False)
    rows = [everything[i] for i in picked]
    data, longest = (rows, picked % 2), max(map(len, rows))
    ways = {
        f"to the longest ({longest:,} steps)": recipes.batches(
            data, 32, shuffle=True, multiple_of=longest
        ),
        "per batch": recipes.batches(data, 32, shuffle=True),
        "8 buckets": recipes.batches(data, 32, shuffle=True, buckets=8),
    }
    layers = keras.layers
    model = keras.Sequential(
        [layers.Embedding(10_000, 16, mask_zero=True), layers.GRU(16), layers.Dense(1)]
    )
    model.compile("adam", "mse")
    model.fit(ways["8 buckets"], shuffle=False, verbose=0)  # trace before the clock starts
    ends: list[float] = []  # of each batch, so that closing the iterator isn't counted
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda i, logs: ends.append(time.perf_counter())
    )
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(rounds):
        for name, dataset in ways.items():
            progress(f"Training: round {number + 1} of {rounds}, {name}")
            start = time.perf_counter()
            model.fit(dataset, shuffle=False, verbose=0, callbacks=[clock])
            seconds[name].append(ends[-1] - start)
    times = {name: median(found) for name, found in seconds.items()}
    first = next(iter(times.values()))
    table = [[name, f"{t:.1f} s", f"{first / t:.1f}×"] for name, t in times.items()]
    print_table("Training", [["Padding", "One epoch", "Gain"], *table])
