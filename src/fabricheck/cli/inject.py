"""`fabricheck inject`."""

from __future__ import annotations

import sys
from typing import Any

import click

from fabricheck.cli.common import Command, build, emit, files_or_stdin, options_from, output_option, progress
from fabricheck.workloads.options import DetectionOptions, GpuDirectOptions, InjectOptions, PlacementOptions

_COMMON = (
    "--in-place --diff --output --remove --require-rdma --replace-hardcoded --shared-detector --gpudirect "
    "--topology --flight-recorder"
)


@click.command("inject", cls=Command, common=_COMMON.split())
@click.argument("files", nargs=-1, metavar="[FILE]...", type=click.Path(allow_dash=True, readable=False))
@click.option("-i", "--in-place", is_flag=True, help="Edit the files: all of them, or none.")
@click.option("--diff", is_flag=True, help="Print what would change.")
@output_option
@click.option(
    "--print-detector", is_flag=True, help="Print only the ConfigMap that --shared-detector refers to."
)
@options_from(InjectOptions)
@options_from(DetectionOptions, "RDMA detection")
@options_from(GpuDirectOptions, "GPUDirect on GKE")
@options_from(PlacementOptions, "Placement")
def command(
    files: tuple[str, ...],
    in_place: bool,
    diff: bool,
    output: str | None,
    print_detector: bool,
    **values: Any,
) -> None:
    """Add RDMA detection or GPUDirect to the GPU pods of Kubernetes manifests.

    Takes files, folders or standard input. Lines that need no change stay as they are.

    \b
    Examples:
      fabricheck inject job.yaml | kubectl apply -f -
      fabricheck inject -i --replace-hardcoded --topology required manifests/
      fabricheck inject --diff --gpudirect tcpxo job.yaml
    """
    from fabricheck.workloads.config_map import shared_config_map
    from fabricheck.workloads.inject_files import inject
    from fabricheck.workloads.output import as_diff, as_stream, write_in_place

    parts = {"detection": DetectionOptions, "gpudirect": GpuDirectOptions, "placement": PlacementOptions}
    options = build(InjectOptions, values, **{name: build(kind, values) for name, kind in parts.items()})
    output = output or None
    if print_detector:
        if files or in_place or diff:
            raise click.UsageError("--print-detector takes no FILE, and goes with neither -i nor --diff")
        options.check()
        emit(shared_config_map(options.detection.configmap_prefix).encode(), output)
        return
    files = files_or_stdin(files)
    if in_place and (diff or output or "-" in files):
        raise click.UsageError("-i edits named files, and goes with neither --diff nor --output")
    result = inject(files, options)
    for note in result.notes:
        progress(f"Note: {note}.")
    if in_place:
        for path in write_in_place(result.files):
            progress(f"Changed {path}")
        return
    shorten = sys.stdout.isatty() and not output
    emit(as_diff(result.files, shorten=shorten) if diff else as_stream(result.files), output)
