"""`inject` as a library call. Nothing is written: see `workloads.output` for that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fabricheck.model.errors import InputError
from fabricheck.workloads.gpudirect import check_request
from fabricheck.workloads.inject import Injection, gpudirect_request, inject_source
from fabricheck.workloads.options import InjectOptions
from fabricheck.workloads.survey import survey_files

_CAPTURE = "kubectl refuses its prompt or code fence, which -i and --diff keep and other output leaves out"


@dataclass(frozen=True)
class Injected:
    files: list[Injection]
    notes: list[str]


def inject(paths: Iterable[str | Path], options: InjectOptions | None = None) -> Injected:
    options = options or InjectOptions()
    options.check()
    if request := gpudirect_request(options.gpudirect):
        check_request(request)
    found = survey_files(paths, "inject", skip_unknown=options.skip_unknown)
    files = [inject_source(source, options, found) for source in found.sources]
    notes = [f"{one.place}: {one.message}; passed on as it is" for one in found.skipped]
    notes += [f"{file}: its folder was left out; run {line}" for file, line in found.unrendered.items()]
    notes += [f"{source.name}: {_CAPTURE}" for source in found.sources if source.is_capture]
    notes += [note for file in files for note in file.notes]
    if not any(file.templates for file in files):
        if options.remove:
            notes.append("there is no injected detection to remove")
        elif options.container:
            raise InputError(f"no workload has a container named {' or '.join(options.container)}")
        elif notes:
            notes.append("nothing was added; --container NAME chooses a container by name")
        else:
            notes.append("no pod asks for GPUs, so nothing was added; --container NAME chooses one by name")
    elif options.detection.shared_detector and not options.remove:
        prefix = options.detection.configmap_prefix
        install = "fabricheck inject --print-detector" + (f" --configmap-prefix {prefix}" if prefix else "")
        notes.append(
            f"the pods start only in a namespace that has the detector: {install} | kubectl apply -f -"
        )
    return Injected(files, notes)
