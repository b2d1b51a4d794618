"""The three ways in which `inject` hands over its result."""

from __future__ import annotations

import os
import re

from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.workloads import config_map
from fabricheck.workloads.inject import Injection
from fabricheck.workloads.lines import unified_diff

_OPENS_DOCUMENT = re.compile(r"%|---\s")
_BASE64 = re.compile(r"([A-Za-z0-9+/]{40})[A-Za-z0-9+/=]{200,}")


def as_stream(injections: list[Injection]) -> bytes:
    """One file comes back in its own encoding. Several become one YAML stream with each ConfigMap once.

    This is for kubectl, so the prompts or the code fence of a capture are left out.
    """
    if len(injections) == 1:
        only = injections[0]
        return only.source.encode_bare(only.text) if only.source.is_capture else only.data
    pieces, seen = [], set[config_map.Address]()
    for injection in injections:
        documents = config_map.without_config_maps(injection.documents, seen)
        seen |= config_map.addresses_in(documents)
        for document in documents:
            needs_mark = document.root and not _OPENS_DOCUMENT.match(document.text)
            pieces.append(("---\n" if needs_mark else "") + document.text)
    return "".join(pieces).encode()


def as_diff(injections: list[Injection], *, shorten: bool = False) -> bytes:
    """A unified diff that `patch -p0` applies; `shorten` cuts the ConfigMap's base64 for a reader."""
    lines: list[str] = []
    for injection in injections:
        source = injection.source
        if injection.changed:
            before, after = (data.decode(source.encoding) for data in (source.data, injection.data))
            lines += unified_diff(before, after, source.name)
    text = _BASE64.sub(r"\1...", "".join(lines)) if shorten else "".join(lines)
    return text.encode(errors="surrogateescape")


def write_in_place(injections: list[Injection]) -> list[str]:
    """All the files or none. Returns those that changed."""
    changed = [injection for injection in injections if injection.changed]
    for injection in changed:
        _check_editable(injection)
    for index, injection in enumerate(changed):
        try:
            write_atomically(injection.source.path, injection.data)
        except InputError:
            for earlier in changed[:index]:
                write_atomically(earlier.source.path, earlier.source.data)
            raise
    return [injection.source.path for injection in changed]


def _check_editable(injection: Injection) -> None:
    path = injection.source.path
    if not os.path.isfile(path) or not os.access(path, os.W_OK):
        raise InputError(f"cannot edit {path} in place: it is not a file that you may write")
    with open(path, "rb") as file:
        if file.read(len(injection.source.data) + 1) != injection.source.data:
            raise InputError(f"cannot edit {path} in place: it is compressed, or has just changed")
