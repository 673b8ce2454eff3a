"""Write docs/errors.md from the catalogue that `explain` reads: `make docs`."""

import collections
import re
import tomllib
from pathlib import Path

from recipes._notebook.catalogue import catalogue, whole_fix

ROOT = Path(__file__).parent.parent
INTRODUCTION = """\
# Errors

The messages that `recipes.explain` knows, word for word. Your shapes, dtypes and names will differ.
Each fix runs as it is, on stand-ins for your data.

This page is made from [the catalogue](../recipes/_notebook/errors). To add an error, add an entry
as [`catalogue.py`](../recipes/_notebook/catalogue.py) describes, and run `make docs`. The tests
then provoke it and run its fix.

## How often it is right

Of {held_out} held-out public reports, {scored} still fail. On those, `explain` was
**right on {right}, wrong on {wrong}, and had no answer for {none}**. The catalogue was tuned on
{tuning} other reports. Once it learns from a held-out one, it takes new reports to measure it.

The reports are GitHub issues, found by searches that describe a situation and quote no message.
Each search gave up to four: its first new results that report an error on uneven data in enough
detail to rebuild. Each was rebuilt as [a snippet](../tests/notebook/reports.toml) before `explain`
saw any of them, and they were scored once. A diagnosis is right if it gives the report's cause,
alone or among causes that it tells apart. The snippets and verdicts are model-labelled, by the
model that wrote the catalogue, and the sample is small.
"""


def introduction() -> str:
    reports = tomllib.loads((ROOT / "tests/notebook/reports.toml").read_text("utf-8"))
    counts = collections.Counter(each["first"] for each in reports["held_out"] if "first" in each)
    shares = {
        verdict: f"{counts[verdict]} ({counts[verdict] / counts.total():.0%})"
        for verdict in ("right", "wrong", "none")
    }
    sizes = {part: len(found) for part, found in reports.items()}
    return INTRODUCTION.format(scored=counts.total(), **sizes, **shares)


def page() -> str:
    parts = [introduction()]
    for entry in catalogue().values():
        messages = "\n".join([*entry.get("messages", []), *entry.get("other", [])])
        cause = re.sub(r"(?m)^((?!- ).*)\n|\n(?!- )", r"\1\n\n", entry["cause"].strip())
        parts.append(
            f"## {entry['title']}\n\n```text\n{messages}\n```\n\n{cause}\n\n"
            f"```python\n{whole_fix(entry)}\n```\n\n"
            f"Read [{entry['notebook']}](../notebooks/{entry['notebook']}).\n"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs/errors.md").write_text(page(), "utf-8", newline="\n")
