"""The commands in a page's `console` blocks, and whether an output is what the page shows."""

import re

_STAMP = re.compile(r"\b(\d{8}-\d{6}-)?[0-9a-f]{8}\b")
# Measurements and job ids differ from run to run. Host names, host lists and "6 of 8" must not.
_NUMBER = re.compile(r"(?<![\w\[,.:-])(?<!\d of )(under )?\d[\d.,]*(?![\d.,]| of \d)")


def exchanges(page):
    """Each command with the lines that follow it."""
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        for exchange in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = exchange.partition("\n")
            yield command, shown


def agrees(shown, printed):
    """`...` stands for anything, and the page may break its lines elsewhere."""
    parts = _comparable(shown).split("...")
    return bool(re.fullmatch(".*".join(re.escape(part.strip()) for part in parts), _comparable(printed)))


def _comparable(text):
    text = _NUMBER.sub("N", _STAMP.sub("RUN", text))
    return " ".join(re.sub("─+", "─", text).split())
