"""Telling a rank that failed by itself from one that lost contact with another."""

from __future__ import annotations

import re

# How gloo, NCCL and torch's store say that the other end went away or never answered.
_PEER_ERROR = re.compile(
    r"closed by (remote )?peer|connection (reset|refused|timed out|was likely closed)"
    r"|broken pipe|socket closed|timed out waiting|Got completion"
    r"|remote process exited|ncclRemoteError|failed to (recv|send)|(read|write) error \[",
    re.IGNORECASE,
)


def lost_contact(text: str) -> str | None:
    """The first line of an error or a log that tells of lost contact."""
    return next((line.strip() for line in text.split("\n") if _PEER_ERROR.search(line)), None)
