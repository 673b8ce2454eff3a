"""`fails`: a notebook cell that must fail, in one known way."""

import contextlib
import re
import textwrap
from collections.abc import Iterator

_COLOURS = re.compile(r"(?:\x1b|\\x1b)\[[0-9;]*m")
# What TensorFlow adds around a message: names and numbers that differ from run to run.
_WRAPPING = re.compile(
    r"\{\{function_node [^}]*\}\}|\[\[.*?\]\]+(?=\s|$)(?<=\}\}\]\])|\[Op:[^\]]*\]( name: ?\S*)?"
    r"|Error in user-defined function passed to \S+ transformation with iterator: \S+"
    r"|Got error code \w+ and message: \{|\} from running user-defined function.*"
    r"|Exception encountered when calling \S+|assertion failed: "
)


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text)


@contextlib.contextmanager
def fails(error_type: type[BaseException], match: str) -> Iterator[None]:
    """Show the error that the block raises, in short form. `match` is a regular expression.

    If the block raises nothing, or another error, that is an error: the lesson is out of date.

    >>> with fails(ZeroDivisionError, "by zero"):
    ...     1 / 0
    ZeroDivisionError: division by zero
    """
    try:
        yield
    except error_type as error:
        text = uncoloured(str(error))
        if not re.search(match, text):
            raise AssertionError(f"Expected an error that matches {match!r}.") from error
        # Tracebacks inside a message repeat it, and quote source lines. Take the plain line.
        lines = [line for line in text.splitlines() if re.search(match, line)] or [text]
        line = next((line for line in lines if not line.startswith("  ")), lines[-1])
        short = textwrap.shorten(_WRAPPING.sub("", line), 480, placeholder=" ...")
        print(textwrap.fill(f"{type(error).__name__}: {short}", 100, break_on_hyphens=False))
    else:
        raise AssertionError(f"Expected {error_type.__name__} ({match!r}), but nothing was raised.")
