"""Connections between supervisors. Each side proves that it has the run's token without sending it."""

from __future__ import annotations

import asyncio
import hmac
import os
import resource
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Callable

from fabricheck.agent.wire import LINE_LIMIT, Message, pack, unpack

_NONCE = 16
_PROOF = 32
_HANDSHAKE_S = 5.0
# When thousands call at once, a leader answers late. Hanging up and calling again would only add to its work.
_LONGEST_HANDSHAKE_S = 60.0
_FIRST_RETRY_S, _RETRY_S = 0.02, 0.3  # the leader is usually only a moment behind
_BROKEN = (OSError, EOFError, asyncio.TimeoutError)


@dataclass(frozen=True)
class Link:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @property
    def own_address(self) -> str:
        return str(self.writer.get_extra_info("sockname")[0]).removeprefix("::ffff:")

    def send(self, message: Message) -> None:
        if not self.writer.is_closing():
            self.writer.write(pack(message))

    async def deliver(self, data: bytes) -> None:
        """Returns once the other side has room for more."""
        self.writer.write(data)
        await self.writer.drain()


async def messages(
    reader: asyncio.StreamReader, on_bytes: Callable[[], object] = lambda: None
) -> AsyncIterator[Message]:
    """Until the stream ends or breaks. A line may be longer than the reader's buffer, which is kept small."""
    line = bytearray()
    with suppress(OSError, EOFError):
        while len(line) <= LINE_LIMIT:
            try:
                line += await reader.readuntil(b"\n")
            except asyncio.LimitOverrunError as overrun:
                line += await reader.readexactly(overrun.consumed)
            on_bytes()
            if line.endswith(b"\n"):
                message, line = unpack(bytes(line)), bytearray()
                if message:
                    yield message


def allow_open_files(wanted: int) -> int:
    """As far as the hard limit lets us. Returns how many are allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    if 0 <= soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            return soft
    return max(soft, wanted)


def listen(address: str, ports: Sequence[int]) -> socket.socket:
    """On the first free port; an empty address means every interface."""
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server((address, port), family=family, dualstack_ipv6=both)
        except OSError as error:
            refusal = error
    raise refusal


async def admit(link: Link, token: str) -> bool:
    """The listening side of the handshake."""

    async def exchange() -> bool:
        nonces = await link.reader.readexactly(_NONCE) + os.urandom(_NONCE)
        link.writer.write(nonces[_NONCE:] + _proof(token, b"leader", nonces))
        return hmac.compare_digest(await link.reader.readexactly(_PROOF), _proof(token, b"member", nonces))

    try:
        return await asyncio.wait_for(exchange(), _LONGEST_HANDSHAKE_S)
    except _BROKEN:
        return False


async def dial(address: str, ports: Sequence[int], token: str, timeout_s: float) -> Link:
    """Keep trying: the leader may not be up yet, nor its name in the DNS. Commas separate its addresses."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout_s
    patience_s = dict.fromkeys(product(ports, address.split(",")), _HANDSHAKE_S)
    pause_s = _FIRST_RETRY_S
    while True:
        for (port, one_address), answer_s in patience_s.items():
            try:
                streams = await asyncio.wait_for(asyncio.open_connection(one_address, port), _HANDSHAKE_S)
                patience_s[port, one_address] = min(4 * answer_s, _LONGEST_HANDSHAKE_S)
                return await asyncio.wait_for(_introduce(*streams, token), answer_s)
            except _BROKEN as error:
                reason = str(error) or "no answer"
            if clock() > deadline:
                raise ConnectionError(f"cannot reach the leading node at {address} port {ports[0]}: {reason}")
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _RETRY_S)


async def _introduce(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str) -> Link:
    try:
        own = os.urandom(_NONCE)
        writer.write(own)
        nonces = own + await reader.readexactly(_NONCE)
        if not hmac.compare_digest(await reader.readexactly(_PROOF), _proof(token, b"leader", nonces)):
            raise ConnectionError("something else listens there")
        writer.write(_proof(token, b"member", nonces))
    except BaseException:
        writer.close()
        raise
    return Link(reader, writer)


def _proof(token: str, role: bytes, nonces: bytes) -> bytes:
    return hmac.digest(token.encode(), role + nonces, "sha256")
