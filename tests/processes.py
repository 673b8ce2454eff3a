"""Run code in a new process, forked from one that has imported TensorFlow and run nothing.

That saves the seconds that the import takes. To test an import itself, use `subprocess`.
"""

import contextlib
import gc
import multiprocessing
import sys

import simulated_gpu

CONTEXT = multiprocessing.get_context("forkserver")
IMPORTED = ["tensorflow", "keras", "pytest"]
CONTEXT.set_forkserver_preload(IMPORTED)
SECONDS = 300  # only a hang takes this long


def collect_garbage_seldom():
    gc.freeze()  # so that no collection has to go through all that TensorFlow imported
    gc.set_threshold(50_000)


def call_alone(function, *arguments):
    """Call it in a new process, and raise its error here."""
    with CONTEXT.Pool(1, collect_garbage_seldom) as pool:
        pool.apply_async(function, arguments).get(SECONDS)


def _main(code, arguments, pipe, on_gpu):
    collect_garbage_seldom()
    sys.argv = ["-c", *map(str, arguments)]
    with (
        open(pipe.fileno(), "w", 1, closefd=False) as file,
        contextlib.redirect_stdout(file),
        simulated_gpu.simulated_gpu() if on_gpu else contextlib.nullcontext(),
    ):
        exec(code, {"__name__": "__main__"})


@contextlib.contextmanager
def started(code, *arguments):
    """The process, as by `python -c`, and a file of what it prints. It is killed at the end."""
    ours, theirs = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=_main, args=(code, arguments, theirs, simulated_gpu.is_on()))
    with theirs:
        process.start()
    try:
        with ours, open(ours.fileno(), closefd=False) as printed:
            yield process, printed
    finally:
        process.kill()
        process.join()


def output_of(code, *arguments, exit_code=0):
    """What it prints, which must be no more than a pipe holds. Its errors go to stderr."""
    with started(code, *arguments) as (process, printed):
        process.join(SECONDS)
        assert process.exitcode == exit_code
        return printed.read()
