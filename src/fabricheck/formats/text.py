"""The one place where users' files become text: any encoding, line end or terminal capture."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, cast

from fabricheck.model.errors import InputError
from fabricheck.model.units import format_size

DEFAULT_LIMIT = 512 * 2**20
_BLOCK = 2**16  # with larger blocks the allocator maps and unmaps pages for each one
_LONGEST_LINE = 2**20
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78])")
_FENCE = re.compile(r"^```\w*[ \t\r]*$", re.MULTILINE)
_PROMPT = re.compile(
    r"^(?:\([\w.-]+\) )?"  # conda's (base)
    r"(?:[\w.-]+@[\w.-]+:[~/]\S*[$#]"  # Debian's me@login:~$
    r"|\[[\w.-]+@[\w.-]+ [^\]\n]*\][$#]"  # Red Hat's [me@login ~]$
    r"|[\w.-]+@[\w.-]+ \S+ %"  # macOS's me@laptop ~ %
    r"|PS [A-Z]:\\[^>\n]*>"  # PowerShell's PS C:\Users\me>
    r"|\$)(?P<command> .*)?$",
    re.MULTILINE,
)
_ESCAPED_OR_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_OBJECT_START = re.compile(r'^[ \t]*\{\s*"', re.MULTILINE)
_MOST_LINES_AROUND = 12  # of prompts, comments and a login's banner; with more, the text is a log
_LONE_RETURNS = re.compile(r"\r+\n?")


def source_name(source: str | Path) -> str:
    return "standard input" if str(source) == "-" else str(source)


def read_text(source: str | Path, *, limit: int = DEFAULT_LIMIT) -> str:
    """The whole of a file, or of standard input for `-`, cleaned as by `stream_text`."""
    return "".join(stream_text(source, limit=limit))


def stream_text(source: str | Path, *, limit: int | None = None) -> Iterator[str]:
    """Blocks of whole lines, unzipped and decoded, with `\\n` line ends and no colour codes."""
    return decode_blocks(read_blocks(source, limit))


def decode_blocks(blocks: Iterable[bytes]) -> Iterator[str]:
    """A line longer than a mebibyte is passed on in pieces, so that memory stays bounded."""
    decoder, rest = None, ""
    for block in blocks:
        decoder = decoder or codecs.getincrementaldecoder(sniff_encoding(block))("replace")
        text = rest + decoder.decode(block)
        cut = text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1  # a last \r may be half of \r\n
        if not cut and len(text) > _LONGEST_LINE:
            cut = len(text)
        rest = text[cut:]
        if cut:
            yield clean(text[:cut])
    if decoder and (rest := rest + decoder.decode(b"", final=True)):
        yield clean(rest)


def read_bytes(source: str | Path, *, limit: int = DEFAULT_LIMIT) -> bytes:
    """The bytes of a file or of standard input, unzipped if they are gzip."""
    return b"".join(read_blocks(source, limit))


def sniff_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows as a zero in every other byte and hardly any between.
    sample = start[:400]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 3 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def clean(text: str) -> str:
    """Undo what terminals, editors and mail do to text."""
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    if "\r" in text:
        text = _LONE_RETURNS.sub("\n", text)
    if not text.isascii():
        text = text.replace("\xa0", " ").replace("\ufeff", "").replace("\u200b", "")
    return text


def unfenced(text: str) -> str:
    """Without the lines that mark code in a ticket or a chat. The other lines keep their numbers."""
    return _FENCE.sub("", text) if "```" in text else text


def without_prompts(text: str) -> str:
    """For a list or a table, in which a shell's prompt would pass for a row. The lines keep their numbers."""
    return _PROMPT.sub("", text) if "$" in text or "@" in text or "PS " in text else text


def is_prompt_or_fence(line: str) -> bool:
    line = clean(line).strip("\n")
    return bool(_FENCE.fullmatch(line) or _PROMPT.fullmatch(line))


def split_capture(text: str) -> tuple[str, str, str]:
    """The prompts and fences above a document, the document, and those below it, which add up to the text.

    Lines in between are never touched, since a value may hold a script or a README.
    """
    start = _length_above(text)
    end = len(text) - _length_below(text[start:])
    end -= _length_of_joined_prompt(text[:start], text[start:end])
    return text[:start], text[start:end], text[end:]


def captured_document(text: str) -> str:
    """Without the prompts and fences around it. The lines keep their numbers."""
    above, document, _ = split_capture(text)
    return "\n" * above.count("\n") + document


def _length_above(text: str) -> int:
    length = position = 0
    continues_command = False
    for line in text.split("\n", _MOST_LINES_AROUND)[:_MOST_LINES_AROUND]:
        position += len(line) + 1
        if continues_command or is_prompt_or_fence(line):
            length, continues_command = position, line.rstrip().endswith(" \\")
        elif line.strip():
            break
    return min(length, len(text))


def _length_below(text: str) -> int:
    length, position = 0, -1
    for line in text.rsplit("\n", _MOST_LINES_AROUND)[::-1][:_MOST_LINES_AROUND]:
        position += len(line) + 1
        if is_prompt_or_fence(line) and not _may_end_a_value(line):
            length = position
        elif line.strip():
            break
    return length


def _length_of_joined_prompt(above: str, document: str) -> int:
    """After a file with no last line end, the shell repeats its prompt on that line, as if in the value."""
    prompts = [found[0].removesuffix(found["command"] or "") for found in _PROMPT.finditer(clean(above))]
    if not prompts or prompts[-1] == "$":  # a value may well end in a bare $
        return 0
    before, prompt, command = document.rstrip().rpartition(prompts[-1])
    is_joined = before and not before[-1].isspace()
    if is_joined and is_prompt_or_fence(prompt + command) and not _may_end_a_value(prompt + command):
        return len(document) - len(before)
    return 0


def _may_end_a_value(line: str) -> bool:
    """The last line of a quoted script can look like a prompt, but it closes what it did not open."""
    prompt = _PROMPT.match(clean(line))
    if not prompt or not prompt["command"]:
        return False
    bare = _ESCAPED_OR_QUOTED.sub("", prompt["command"])
    is_a_key = prompt[0].startswith("$") and ": " in bare
    closes_a_bracket = bare.count("]") > bare.count("[") or bare.count("}") > bare.count("{")
    return is_a_key or closes_a_bracket or '"' in bare or "'" in bare


def from_json_object(text: str) -> str:
    """The text from its JSON object on, if only a few lines, such as a prompt, come first. Else nothing."""
    start = _OBJECT_START.search(text)
    return text[start.start() :].lstrip() if start and _is_brief(text[: start.start()]) else ""


def load_captured_json(text: str, parse_float: Callable[[str], float] = float) -> Any:
    """As `json.loads`, but an object may have a prompt, a comment or a code fence above and below it."""
    if not (rest := from_json_object(text)):
        return json.loads(text, parse_float=parse_float)
    value, end = json.JSONDecoder(parse_float=parse_float).raw_decode(text, len(text) - len(rest))
    after = text[end:]
    if _OBJECT_START.search(after) or not _is_brief(after):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def is_unfinished_json(text: str) -> bool:
    """Of text that did not load: it stops inside an object, as when its writer died."""
    return text.count("{") > text.count("}")


def _is_brief(text: str) -> bool:
    return text.strip().count("\n") < _MOST_LINES_AROUND


def read_blocks(source: str | Path, limit: int | None = None) -> Iterator[bytes]:
    name, total = source_name(source), 0
    try:
        with ExitStack() as stack:
            stream = _open(source, limit, stack)
            while block := stream.read(_BLOCK):
                total += len(block)
                _refuse_past(limit, total, name)
                yield block
    except EOFError as error:
        raise InputError(f"{name} is a truncated gzip file") from error
    except (OSError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _open(source: str | Path, limit: int | None, stack: ExitStack) -> IO[bytes] | gzip.GzipFile:
    raw: io.BufferedReader
    if str(source) == "-":
        raw = io.BufferedReader(cast(io.RawIOBase, sys.stdin.buffer))
        stack.callback(raw.detach)
    else:
        _refuse_past(limit, Path(source).stat().st_size, str(source))
        raw = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    return gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw


def _refuse_past(limit: int | None, size: int, name: str) -> None:
    if limit is not None and size > limit:
        raise InputError(f"{name} is larger than the limit of {format_size(limit)}")
