"""Reading /sys, /proc and /dev. Whatever is missing or unreadable reads as empty."""

from __future__ import annotations

import os

from fabricheck.model.wording import natural

BOOT_ID = "/proc/sys/kernel/random/boot_id"
_PAGE = 4096
_LARGEST_TABLE = 16 << 20
_READING = os.O_RDONLY | os.O_NONBLOCK  # a pipe in a copied tree must not hold us up


def text(path: str) -> str:
    """A one-value file, which the kernel gives in one read. GID tables have thousands of them."""
    try:
        descriptor = os.open(path, _READING)
        try:
            return os.read(descriptor, _PAGE).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return ""


def content(path: str) -> bytes:
    """A longer file, such as a table in /proc."""
    try:
        with open(os.open(path, _READING), "rb") as file:
            return file.read(_LARGEST_TABLE) or b""
    except (OSError, ValueError):
        return b""


def lines(path: str) -> list[str]:
    return content(path).decode(errors="replace").splitlines()


def number(path: str) -> int | None:
    return integer(text(path), 0)


def integer(digits: str, base: int = 10) -> int | None:
    try:
        return int(digits, base)
    except ValueError:
        return None


def entries(path: str) -> list[str]:
    """In no particular order."""
    try:
        return os.listdir(path)
    except (OSError, ValueError):
        return []


def names(path: str) -> list[str]:
    return sorted(entries(path), key=natural)


def link_name(path: str) -> str:
    """The last part of a symbolic link's target."""
    try:
        return os.path.basename(os.readlink(path).rstrip("/"))
    except (OSError, ValueError):
        return ""


def prefix_of(root: str | os.PathLike[str]) -> str:
    """What to put before `/sys`: nothing for the running system."""
    return os.path.realpath(root).rstrip("/")
