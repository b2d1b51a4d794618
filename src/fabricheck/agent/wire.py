"""Messages between controller, supervisors and tasks: one versioned JSON object a line."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

PROTOCOL = 1
LINE_LIMIT = 192 * 2**20
LONGEST_DETAIL = 600  # characters on why a task ended
HEARTBEAT_S = 1.0
FORK_REQUEST_BYTES = 512  # each is padded to this, since a stream keeps no boundaries
END_OF_OUTPUT = b"\0fabricheck: end of the task's output\n"  # of a process that stays for the next
TOKEN_VARIABLE = "FABRICHECK_AGENT_TOKEN"
_WORTH_SQUEEZING = 1500  # bytes; less fits a packet as it is

Message = dict[str, Any]

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class ProtocolError(ValueError):
    pass


def pack(message: Message) -> bytes:
    return _compact({"fabricheck": PROTOCOL, **message}).encode() + b"\n"


def unpack(line: bytes) -> Message | None:
    """None for a line that is not ours: container runtimes and login scripts print on the same stream."""
    start = line.find(b'{"fabricheck":')
    try:
        message: Message = json.loads(line[start:]) if start >= 0 else {}
    except ValueError:
        return None
    if message and message["fabricheck"] != PROTOCOL:
        raise ProtocolError(f"the other side speaks protocol {message['fabricheck']!r}, this one {PROTOCOL}")
    return message if "type" in message else None


def in_columns(records: list[Any]) -> list[Any] | Message:
    """Objects with the same keys become a list for each key, which is far quicker to decode. Others stay."""
    keys = records[0].keys() if len(records) > 1 and isinstance(records[0], dict) else None
    if keys and all(isinstance(record, dict) and record.keys() == keys for record in records):
        return {key: [record[key] for record in records] for key in keys}
    return records


def squeeze(value: list[Any] | Message) -> Any:
    """A part of a message. A long one becomes a compressed string, which a relay need not open."""
    text = _compact(value)
    return value if len(text) < _WORTH_SQUEEZING else compress(text)


def compress(json_text: str, level: int = 1) -> str:
    return base64.b64encode(zlib.compress(json_text.encode(), level)).decode()


def unsqueeze(part: Any) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(part))) if isinstance(part, str) else part
