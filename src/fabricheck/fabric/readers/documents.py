"""JSON or YAML that describes a topology, also inside a terminal capture."""

from __future__ import annotations

import json
import re
from typing import Any

from fabricheck.formats.yaml_reader import YamlError, YamlTooLarge, read_yaml_stream
from fabricheck.model.errors import InputError

_JSON_START = re.compile(r'^[ \t]*(?:\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
_YAML_START = re.compile(
    r"^(?:- +)?(?:apiVersion|items|kind|metadata|topology): *(?:\S+ *)?(?:#.*)?$", re.MULTILINE
)
_YAML_END = re.compile(r"^(?![\s#-]|[\w.]+:(?: |$))", re.MULTILINE)


def read_document(text: str, source: str) -> Any:
    """The parsed value, or None if the text is neither. Prompts before and after it are skipped."""
    in_json, in_yaml = _JSON_START.search(text), _YAML_START.search(text)
    if in_yaml and not (in_json and in_json.start() < in_yaml.start()):
        return _read_yaml(text, in_yaml.start(), source)
    return _read_json(text, in_json.start(), source) if in_json else None


def _read_json(text: str, start: int, source: str) -> Any:
    try:
        return json.JSONDecoder().raw_decode(text[start:].lstrip())[0]
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply") from error
    except ValueError as error:
        raise InputError(f"{source} is truncated or is not valid JSON: {error}") from error


def _read_yaml(text: str, start: int, source: str) -> Any:
    prompt = _YAML_END.search(text, start)
    end = prompt.start() if prompt else len(text)
    try:
        documents = read_yaml_stream(text[start:end], source, first_line=text.count("\n", 0, start) + 1)
    except YamlError as error:
        reason = f"line {error.line}: {error.reason.removeprefix('not valid YAML: ')}"
        if isinstance(error, YamlTooLarge):
            raise InputError(f"{source} is too large: {reason}") from error
        raise InputError(f"{source} is truncated or is not valid YAML: {reason}") from error
    return documents[0] if len(documents) == 1 else documents
