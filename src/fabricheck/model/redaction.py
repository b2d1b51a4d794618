"""Keeping secrets out of plans, logs and reports."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

REDACTED = "[redacted]"

_SECRET_NAME = (
    r"\w*?(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|WEBHOOK"
    r"|_(?:KEY|PASS|PWD|PAT|JWT|AUTH))(?:_\w*)?"
)
_ASSIGNMENT = re.compile(rf"\b({_SECRET_NAME}(?:=| set by environment to ))[^\s\"']+")
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@\"']{1,512}@")
_WORD = re.compile(r"[\w.-]+")
# Replacing every "1" or "true" in a log would protect nothing and ruin it.
_SHORTEST_SECRET = 6
# These fields hold our own words and host names. A password such as "monitoring" must not garble them.
_VOCABULARY = frozenset(
    {"id", "level", "kind", "ending", "op", "runner", "host", "hosts", "step"}
    | {"suites", "begun", "finished", "tested", "not_tested"}
)


def looks_secret(name: str) -> bool:
    return re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) is not None


class Redactor:
    """Hides the values of the given variables whose names look secret, and passwords in URLs."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        values = {value for env in environments for name, value in env.items() if looks_secret(name)}
        self._secrets = sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return _URL_PASSWORD.sub(REDACTED + "@", _ASSIGNMENT.sub(rf"\1{REDACTED}", text))

    def json(self, value: Any) -> Any:
        """Also hides `{"HF_TOKEN": ...}` and Kubernetes' `{"name": "HF_TOKEN", "value": ...}`."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.json(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {key: self._field(value, key) for key in value}

    def _field(self, mapping: dict[str, Any], key: str) -> Any:
        item = mapping[key]
        words = item if isinstance(item, list) else [item]
        if key in _VOCABULARY and all(isinstance(word, str) and _WORD.fullmatch(word) for word in words):
            return item
        return REDACTED if _holds_secret(mapping, key) else self.json(item)


def _holds_secret(mapping: dict[str, Any], key: str) -> bool:
    name = mapping.get("name") if key == "value" else key
    return isinstance(mapping[key], str) and isinstance(name, str) and name.isupper() and looks_secret(name)
