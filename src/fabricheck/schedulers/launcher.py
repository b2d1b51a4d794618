"""How a program is started on a node: bare, in Apptainer or Singularity, or through Pyxis."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from shlex import quote
from typing import Protocol

from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.redaction import Redactor
from fabricheck.schedulers.target import Target

_CARRIER = "FABRICHECK_HIDDEN_"
_REGISTRY_NAME = re.compile(r"[^/.][^\s]*[:#][^\s]+|[\w-]+(\.[\w-]+)+/[^\s]+")
_FILE_ENDINGS = (".sif", ".simg", ".img", ".sqsh", ".squashfs")
_ONE_ARGUMENT = re.compile(r"--[\w-]+=(?![\"'])(?!.*\s--?[A-Za-z]).*")
_START_FIXES = {
    "no runtime": "Install Apptainer on the nodes, or load its module before running fabricheck.",
    "no image": "Give --image a path that every node can read.",
    "401 Unauthorized|403 Forbidden|unauthorized:|authentication required": (
        "Check the image's name (Pyxis takes REGISTRY#IMAGE:TAG), and the credentials for its registry."
    ),
    "404 Not Found|manifest unknown": "Check the image's name and tag.",
    "429 Too Many|toomanyrequests": "The registry limits pulls: import the image to a file, and give that.",
    "SSL certificate|x509:": "Let the nodes trust the registry's certificate, or give the image as a file.",
    "invalid image reference": "Check the image's name (Pyxis takes REGISTRY#IMAGE:TAG).",
    r"\[ERROR\] Command not found": "Install that program on the nodes: Enroot needs it.",
    "unsatisfied condition: cuda": "Use an image with an older CUDA, or update the nodes' GPU driver.",
    "nvidia-container-cli": "Check the GPU driver there with `nvidia-smi`, and reboot after an upgrade.",
    "exec format error": "Use an image, or a --python, that was built for the nodes' kind of processor.",
    r"Killed +\S*squashfs|child \d+ terminated with signal 9": "Give the job more memory for unpacking.",
    "user namespace": "Let users create user namespaces on the nodes.",
    "no space left|quota exceeded": "Make room where the nodes unpack images, and in their /tmp.",
    "ovlfs|failed to mount: overlay": "Put ENROOT_TEMP_PATH on a local file system such as ext4 or tmpfs.",
    "create directory.*(enroot|/run/user)": "Let this user write to the paths that enroot.conf names.",
    "could not resolve|failed to connect|timed out|no such host": (
        "The nodes cannot reach the registry: import the image to a file, and give that."
    ),
    "file already exists": "Give each node an ENROOT_DATA_PATH of its own.",
    "fuse": "Let users open /dev/fuse on the nodes, or add --container-arg=--unsquash.",
    "image format|not a sif|could not open image": "Build or copy the image again.",
    "needs Python|SyntaxError|TypeError": "Give --python a Python of version 3.9 or later.",
    "mount source|container creation failed|failed to mount|--container-mounts": (
        "Check that every --bind directory exists on every node."
    ),
    "sqsh|squashfs": "Give --image a path that every node can read.",
    "not found|no such file": "Give --python the path of a Python that the nodes, or the image, have.",
    "/tmp/": "Make room in /tmp on the nodes.",
}


class ContainerOptions(Protocol):
    @property
    def container(self) -> str: ...

    @property
    def bind(self) -> tuple[str, ...]: ...

    @property
    def container_arg(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Launcher:
    python: str
    runtime: str = ""  # empty: no container. `auto`: Apptainer or Singularity, whichever the node has
    image: str = ""
    on_gpu: bool = False
    binds: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def _wraps(self) -> bool:
        return self.runtime not in ("", "pyxis")

    def hidden(self) -> dict[str, str]:
        """Secrets travel in the job's environment, so that no script or command line holds them."""
        redactor = Redactor(os.environ, self.variables)
        return {
            _CARRIER + name: value
            for name, value in self.variables.items()
            if redactor.text(f"{name}={value}") != f"{name}={value}"
        }

    def srun_arguments(self) -> list[str]:
        if self.runtime != "pyxis":
            return []
        # The controller reaches the leading supervisor through pipes in the node's /tmp.
        mounts = ["/tmp:/tmp", *(bind if ":" in bind else f"{bind}:{bind}" for bind in self.binds)]
        return [f"--container-image={self.image}", f"--container-mounts={','.join(mounts)}", *self.arguments]

    def preparation(self) -> list[str]:
        """Lines of bash that end in `fail MESSAGE` if something is missing."""
        lines, hidden = [], self.hidden()
        if self._wraps:
            names = ("apptainer", "singularity") if self.runtime == "auto" else (self.runtime,)
            lookup = " || ".join(f"command -v {name}" for name in names)
            lines.append(f"runtime=$({lookup}) || fail {quote(f'no runtime: {names[0]} is not on PATH')}")
            # Without this, values are read as shell code.
            lines.append("export APPTAINER_NO_EVAL=1 SINGULARITY_NO_EVAL=1")
            if self.image.startswith("/"):
                complaint = quote(f"no image: cannot read {self.image}")
                lines.append(f"[ -r {quote(self.image)} ] || fail {complaint}")
        for name, value in self.variables.items():
            text = f'"${_CARRIER}{name}"' if _CARRIER + name in hidden else quote(value)
            # Only a prefixed variable wins over one that the image sets.
            prefixes = ("APPTAINERENV_", "SINGULARITYENV_") if self._wraps else ("",)
            lines.append("export " + " ".join(f"{prefix}{name}={text}" for prefix in prefixes))
        return [*lines, "unset " + " ".join(hidden)] if hidden else lines

    def prefix(self, *shell_binds: str) -> str:
        """What goes before a command. `shell_binds` are already quoted."""
        if not self._wraps:
            return ""
        flags = ["--nv"] if self.on_gpu else []
        if os.geteuid() == 0:  # root runs with an ordinary user's rights, since that is how training will run
            flags.append("--no-privs")
        binds = [f"--bind {bind}" for bind in (*shell_binds, *map(quote, self.binds))]
        parts = ['"$runtime" exec', *flags, *map(quote, self.arguments), *binds, quote(self.image)]
        return " ".join(parts) + " "

    def describe(self) -> str:
        runtime = "apptainer or singularity" if self.runtime == "auto" else self.runtime
        return f"{self.image} through {runtime}"


def start_fix(cause: str) -> str:
    """What to do about the last words of a program that did not start; empty if they are not known."""
    return next((fix for sign, fix in _START_FIXES.items() if re.search(sign, cause, re.IGNORECASE)), "")


def words(arguments: Iterable[str]) -> list[str]:
    """`--comment=two words` is one argument and `-C a100` is two. Others split as in a shell."""
    found: list[str] = []
    for argument in arguments:
        try:
            found += [argument] if _ONE_ARGUMENT.fullmatch(argument) else shlex.split(argument)
        except ValueError as error:
            raise InputError(f"cannot read the argument {argument!r}: {str(error).lower()}") from error
    return found


def choose_launcher(
    target: Target, options: ContainerOptions, has_pyxis: Callable[[], bool] | None
) -> Launcher:
    """`has_pyxis` is None where no srun starts the program."""
    for flag, text in (("--image", target.image), ("--python", target.python)):
        if text and not text.isprintable():
            raise InputError(f"{flag} holds a control character: {text!r}")
    if not target.image:
        if options.bind or options.container_arg or options.container != "auto":
            raise InputError("--container, --container-arg and --bind need --image")
        python = os.path.expanduser(target.python or (sys.executable if find_spec("torch") else "python3"))
        return Launcher(os.path.abspath(python) if "/" in python else python, variables=target.variables)
    runtime, image = _runtime_and_image(os.path.expanduser(target.image), options.container, has_pyxis)
    binds = tuple(_absolute(bind) for item in options.bind for bind in item.split(",") if bind)
    arguments = tuple(words(options.container_arg))
    return Launcher(
        target.python or "python3", runtime, image, not target.cpu, binds, arguments, target.variables
    )


def _runtime_and_image(image: str, runtime: str, has_pyxis: Callable[[], bool] | None) -> tuple[str, str]:
    has_scheme = "://" in image
    is_file = os.path.exists(image) or image.endswith(_FILE_ENDINGS)
    in_registry = not is_file and bool(_REGISTRY_NAME.fullmatch(image))
    if not has_scheme and not in_registry:
        # An absolute path may exist on the nodes alone, so they decide.
        if not os.path.isabs(image) and not os.path.exists(image):
            raise InputError(f"there is no image at {os.path.abspath(image)}")
        image = os.path.abspath(image)
    if runtime == "auto" and not has_scheme:
        only_pyxis = image.endswith((".sqsh", ".squashfs")) or (in_registry and "#" in image)
        if only_pyxis or (in_registry and has_pyxis and has_pyxis()):
            runtime = "pyxis"
    if runtime == "pyxis" and not has_pyxis:
        raise InputError(f"{image} needs Pyxis, which only --on slurm has; use an Apptainer image")
    if runtime == "pyxis" and has_pyxis and not has_pyxis():
        raise CannotTell(
            f"{image} needs Pyxis, and srun here has no --container-image; use an Apptainer image"
        )
    if in_registry and not has_scheme and runtime != "pyxis":
        image = f"docker://{image}"
    return runtime, image


def _absolute(bind: str) -> str:
    source, colon, rest = bind.partition(":")
    return os.path.abspath(os.path.expanduser(source)) + colon + rest
