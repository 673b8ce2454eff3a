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
    r"|<unknown>:0: error: loc\(.*\):|<unknown>:0: note: .*"
)


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text)


@contextlib.contextmanager
def fails(error_type: type[BaseException], match: str) -> Iterator[None]:
    """A context manager for a notebook cell that must fail. It prints the error in short form.

    If the block raises nothing, or another error, the cell fails, which shows that the notebook is
    out of date.

    Args:
        error_type: The exception to expect.
        match: A regular expression to find in its message. If it has a group named `show`, only
            that part is printed: use it to leave out a path.

    Example:
        >>> with fails(ZeroDivisionError, "by zero"):
        ...     1 / 0
        ZeroDivisionError: division by zero
    """
    try:
        yield
    except error_type as error:
        text = uncoloured(str(error))
        if not (found := re.search(match, text)):
            raise AssertionError(f"Expected an error that matches {match!r}.") from error
        shown = found.groupdict().get("show") or _passage(text, match)
        short = textwrap.shorten(_WRAPPING.sub("", shown), 480, placeholder=" ...")
        print(textwrap.fill(f"{type(error).__name__}: {short}", 100, break_on_hyphens=False))
    else:
        raise AssertionError(f"Expected {error_type.__name__} ({match!r}), but nothing was raised.")


def _passage(text: str, match: str) -> str:
    """The paragraph that matches, without the tracebacks that TensorFlow puts in a message."""
    paragraphs = re.split(r"\n\s*\n|\n(?=Traceback|\s*\[\[\{)", text)
    matching = [part for part in paragraphs if re.search(match, part)] or [text]
    return next((part for part in matching if 'File "' not in part), matching[-1])
