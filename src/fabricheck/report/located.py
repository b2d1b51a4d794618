"""What a terminal shows of the locator beside its findings."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from fabricheck.formats.hostlist import compress
from fabricheck.model.locating import LocateEvidence
from fabricheck.model.wording import printable


def print_located(out: Console, found: LocateEvidence) -> None:
    if not found.readings:
        return
    heading = f"Safe to use ({len(found.safe_hosts):,} of {len(found.hosts):,} hosts): "
    out.print()
    out.print(
        Text.assemble((heading, "bold"), printable(compress(found.safe_hosts) or "none")), soft_wrap=True
    )
    between = (fault for fault in found.faults if all(not part.host for part in fault.parts))
    if any(between) and found.safe_hosts:
        out.print("Traffic between them may still cross the bad switch or cable until routes avoid it.")
