"""JSON over HTTP with the standard library, so that an image needs no tracker's client."""

from __future__ import annotations

import json
import os
import re
import ssl
import urllib.request
from base64 import b64encode
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlencode, urlsplit

_LARGEST_ANSWER = 16 * 2**20


class ServerError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=://).*@", "", url)


class Server:
    """Variables that start with `prefix` say how to log in and whom to trust, as they do for MLflow."""

    def __init__(self, url: str, prefix: str, timeout_s: float) -> None:
        self._url, self._prefix, self._timeout_s = url, prefix, timeout_s

    def get(self, path: str, **query: object) -> Any:
        return self._exchange(f"{path}?{urlencode(query)}" if query else path, None)

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        return self._exchange(path, json.dumps(body).encode())

    def _exchange(self, path: str, body: bytes | None) -> Any:
        url = without_credentials(self._url).partition("#")[0].rstrip("/") + path
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        if authorization := self._authorization():
            request.add_unredirected_header("Authorization", authorization)  # a redirect may lead anywhere
        try:
            with urllib.request.urlopen(request, timeout=self._timeout_s, context=self._trust()) as response:
                answer = response.read(_LARGEST_ANSWER)
        except HTTPError as error:
            raise ServerError(f"HTTP {error.code} {error.reason}{_explanation(error)}", error.code) from None
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise ServerError(getattr(reason, "strerror", None) or str(reason)) from None
        try:
            return json.loads(answer)
        except ValueError:
            raise ServerError("the answer is not JSON: a login page, or another service, is there") from None

    def _setting(self, name: str) -> str:
        return os.environ.get(self._prefix + name, "").strip()

    def _authorization(self) -> str:
        parts = urlsplit(self._url)
        user = unquote(parts.username or "") or self._setting("USERNAME")
        password = unquote(parts.password or "") or self._setting("PASSWORD")
        if user and password:
            return "Basic " + b64encode(f"{user}:{password}".encode()).decode()
        token = self._setting("TOKEN")
        if not (token.isascii() and token.isprintable()):  # http.client's own complaint would quote it
            raise ServerError(f"{self._prefix}TOKEN holds characters that no token has")
        return f"Bearer {token}" if token else ""

    def _trust(self) -> ssl.SSLContext | None:
        if not self._url.startswith("https:"):
            return None
        context = ssl.create_default_context(cafile=self._setting("SERVER_CERT_PATH") or None)
        if self._setting("INSECURE_TLS").lower() in ("true", "1"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate := self._setting("CLIENT_CERT_PATH"):
            context.load_cert_chain(certificate)
        return context


def _explanation(error: HTTPError) -> str:
    """Nothing for a refused login, whose answer may repeat the credentials."""
    try:
        text = error.read(1000).decode(errors="replace").strip() if error.code != 401 else ""
    except (OSError, HTTPException):
        return ""
    text = re.sub(r"(?i)\b(Basic|Bearer) \S+", r"\1 [redacted]", text)
    return f": {text[:200]}" if text and not text.startswith("<") else ""
