"""Options and evidence of the monitoring suite."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from fabricheck.model.options import option
from fabricheck.model.units import parse_duration

TrackerName = Literal["TensorBoard", "Aim", "MLflow"]
Series = dict[str, tuple[tuple[int, float], ...]]  # a metric's name to its steps and values


@dataclass(frozen=True)
class MonitoringOptions:
    shared_dir: tuple[str, ...] = option(
        (),
        "A directory that all nodes must share; with :ro it is only listed. Repeatable.",
        metavar="DIR[:ro]",
    )
    tensorboard_url: str | None = option(None, "The TensorBoard server.", metavar="URL")
    tensorboard_dir: str | None = option(None, "Its log directory, as the nodes see it.", metavar="DIR")
    aim_url: str | None = option(None, "Aim's tracking server, as aim://HOST:PORT.", metavar="URL")
    mlflow_url: str | None = option(None, "MLflow's tracking server.", metavar="URL")
    mlflow_experiment: str | None = option(
        None, "The experiment to log to.  [default: a new one]", metavar="NAME"
    )
    monitoring_timeout: float = option(
        60.0, "How long a tracker or a directory may take.", metavar="TIME", parse=parse_duration, minimum=1
    )

    @property
    def tracker_urls(self) -> dict[TrackerName, str]:
        urls: dict[TrackerName, str | None]
        urls = {"TensorBoard": self.tensorboard_url, "Aim": self.aim_url, "MLflow": self.mlflow_url}
        return {name: url for name, url in urls.items() if url}


@dataclass(frozen=True)
class DirectoryJob:
    action: Literal["list", "write", "read", "remove"]
    path: str
    file: str = ""  # its name also decides its content
    patience_s: float = 0.0


@dataclass(frozen=True)
class TrackerJob:
    tracker: TrackerName
    url: str
    run: str
    series: Series
    patience_s: float
    keep: bool = False
    place: str = ""  # TensorBoard's directory or MLflow's experiment
    settings: dict[str, str] = field(default_factory=dict)  # from the environment; they may be secret


@dataclass(frozen=True)
class MonitoringJob:
    """The task's parameters: one of the two."""

    directory: DirectoryJob | None = None
    tracker: TrackerJob | None = None


@dataclass(frozen=True)
class DirectoryResult:
    path: str
    host: str
    action: str
    error: str = ""
    file_system: str = ""
    writer: str = ""  # of the file that was read


@dataclass(frozen=True)
class TrackerResult:
    tracker: str
    url: str  # without credentials
    host: str
    run: str
    sent: Series
    returned: Series = field(default_factory=dict)
    error: str = ""
    no_client: bool = False  # the error is that the node lacks the tracker's Python package
    left_behind: str = ""  # why the test run could not be removed
    kept: bool = False


@dataclass(frozen=True)
class MonitoringEvidence:
    directories: tuple[DirectoryResult, ...] = ()
    trackers: tuple[TrackerResult, ...] = ()
