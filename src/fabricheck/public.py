"""Every name of the public Python API. All other modules are internal and may change."""

from fabricheck.api import bench, check, judge, load_run
from fabricheck.model.benchmarks import MoeOptions, SweepOptions
from fabricheck.model.criteria import Criteria
from fabricheck.model.errors import CannotTell, FabricheckError, InputError
from fabricheck.model.findings import Finding
from fabricheck.model.locate_options import LocateOptions
from fabricheck.model.measurements import Measurement
from fabricheck.model.report import Report
from fabricheck.model.suite_options import (
    EngineOptions,
    EnvironmentOptions,
    MonitoringOptions,
    NodeOptions,
    TrainingOptions,
)
from fabricheck.runners.kubernetes.options import KubernetesOptions
from fabricheck.runners.slurm.options import SlurmOptions
from fabricheck.runners.target import Target
from fabricheck.suite.options import CheckOptions

__all__ = [
    "CannotTell",
    "CheckOptions",
    "Criteria",
    "EngineOptions",
    "EnvironmentOptions",
    "FabricheckError",
    "Finding",
    "InputError",
    "KubernetesOptions",
    "LocateOptions",
    "Measurement",
    "MoeOptions",
    "MonitoringOptions",
    "NodeOptions",
    "Report",
    "SlurmOptions",
    "SweepOptions",
    "Target",
    "TrainingOptions",
    "bench",
    "check",
    "judge",
    "load_run",
]
