"""Manifest files: finding them, splitting them into documents, and putting back the very same bytes."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fabricheck.formats.text import read_bytes, sniff_encoding, source_name, split_capture
from fabricheck.formats.yaml_reader import MOST_VALUES
from fabricheck.model.errors import InputError
from fabricheck.workloads import unrendered
from fabricheck.workloads.layout import is_json, newline_of
from fabricheck.workloads.syntax import Document, parse

SIZE_LIMIT = 32 * 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# No scalar can hold such a line, so a stream can be cut up without parsing it.
_BOUNDARY = re.compile(r"^(?=(?:%.*\n(?:#.*\n|\s*?\n)*)?---\s)|^(?=\.\.\.\s)", re.MULTILINE)
_DOCUMENT_END = re.compile(r"\.\.\.\s")


@dataclass(frozen=True)
class Source:
    """`found` is true for a file that was not named but lay in a folder.

    `above` and `below` are the prompts or the code fence that the documents were saved with.
    """

    path: str
    found: bool
    data: bytes
    documents: tuple[Document, ...]
    encoding: str
    bom: bytes
    old_mac_lines: bool
    ends_line: bool
    above: str
    below: str

    @property
    def is_capture(self) -> bool:
        return bool(self.above or self.below)

    @property
    def name(self) -> str:
        return source_name(self.path)

    @property
    def text(self) -> str:
        return "".join(document.text for document in self.documents)

    def encode(self, text: str) -> bytes:
        """The file as it would be with this text for its documents."""
        if not self.ends_line:
            text = text.removesuffix("\n").removesuffix("\r")
        return self.encode_bare(self.above + text + self.below)

    def encode_bare(self, text: str) -> bytes:
        """In the file's encoding, with nothing around it."""
        return self.bom + (text.replace("\n", "\r") if self.old_mac_lines else text).encode(self.encoding)


def read_sources(paths: Iterable[str | Path], command: str) -> tuple[list[Source], dict[str, str]]:
    """Also returns the charts and kustomizations that were left out, each with what to run in its place."""
    files: dict[str, tuple[str, bool]] = {}
    left_out: dict[str, str] = {}
    for given in map(str, paths):
        is_folder = given != "-" and os.path.isdir(given)
        _refuse_unrendered(given, is_folder, command)
        inside = list(_manifests_in(given, command, left_out)) if is_folder else [given]
        if not inside and not left_out:
            raise InputError(f"{given} holds no {', '.join(_SUFFIXES)} file")
        for path in inside:
            files.setdefault(os.path.realpath(path), (path, is_folder))
    sources = [load(read_bytes(path, limit=SIZE_LIMIT), path, found) for path, found in files.values()]
    return sources, left_out


def _refuse_unrendered(given: str, is_folder: bool, command: str) -> None:
    if is_folder or os.path.basename(given) in (unrendered.CHART, *unrendered.KUSTOMIZATIONS):
        folder = given if is_folder else os.path.dirname(given) or "."
        if recipe := unrendered.recipe_for(folder, command):
            raise InputError(f"{folder} must be rendered first: {recipe.line}")


def load(data: bytes, path: str, found: bool = False) -> Source:
    name = source_name(path)
    bom = next((bom for bom in _BOMS if data.startswith(bom)), b"")
    encoding, text = _decode(data[len(bom) :], _BOMS.get(bom) or sniff_encoding(data), name)
    old_mac_lines = "\r" in text and "\n" not in text
    text = text.replace("\r", "\n") if old_mac_lines else text
    above, text, below = split_capture(text)
    ends_line = text.endswith("\n")  # kubectl reads every line as if it had an end
    text = text if ends_line else text + newline_of(text)
    documents = tuple(_documents(text, name, first_line=above.count("\n") + 1))
    return Source(path, found, data, documents, encoding, bom, old_mac_lines, ends_line, above, below)


def _decode(data: bytes, encoding: str, name: str) -> tuple[str, str]:
    encoding = encoding.removesuffix("-sig")
    try:
        return encoding, data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{name}:{line}: not {encoding.upper()} text; save the file as UTF-8") from error


def _documents(text: str, name: str, first_line: int) -> Iterator[Document]:
    line, values = first_line, 0
    for piece in _json_stream(text) or _yaml_stream(text):
        document = Document(name, line, piece, None) if _is_end_mark(piece) else parse(piece, name, line)
        values += document.root.size if document.root else 0
        if values > MOST_VALUES:
            raise InputError(f"{name}:{line}: with aliases expanded it has more than {MOST_VALUES:,} values")
        line += piece.count("\n")
        yield document


def _yaml_stream(text: str) -> Iterator[str]:
    directives = ""
    for piece in filter(None, _BOUNDARY.split(text)):
        if piece.startswith("%"):
            directives += piece
            continue
        if _DOCUMENT_END.match(piece):
            mark, newline, piece = piece.partition("\n")
            yield mark + newline
        if directives + piece:
            yield directives + piece
        directives = ""
    if directives:
        yield directives


def _is_end_mark(piece: str) -> bool:
    return bool(re.fullmatch(r"\.\.\.(\s+#.*)?\s*", piece))


def _json_stream(text: str) -> list[str]:
    """Objects that follow each other with no `---`, as jq prints them. Empty for anything else."""
    pieces, start = [], 0
    if is_json(text):
        with suppress(ValueError, RecursionError):
            while start < len(text):
                end = json.JSONDecoder().raw_decode(text, text.index("{", start))[1]
                rest = re.compile(r"\s*\n(?=[ \t]*\{|\Z)").match(text, end)
                if not rest:
                    return []
                pieces.append(text[start : rest.end()])
                start = rest.end()
            return pieces
    return []


def _manifests_in(folder: str, command: str, left_out: dict[str, str]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        if recipe := unrendered.recipe_for(parent, command):
            left_out[recipe.file] = recipe.line
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            path = os.path.join(parent, name)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and os.path.isfile(path):
                yield path
