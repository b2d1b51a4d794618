"""The files behind what the user named: folders are walked, and archives unpacked."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath

from fabricheck.explain.archives import has_archive_name, is_archive, unpack
from fabricheck.explain.flight.files import head_of, is_recording
from fabricheck.formats.text import decode_blocks, read_blocks, sniff_encoding, source_name
from fabricheck.model.errors import InputError
from fabricheck.model.wording import natural

# Programs, settings and notes lie beside logs, and hold the words of errors that they handle or describe.
_WRITTEN_BY_PEOPLE = (
    *(".py", ".pyi", ".ipynb", ".sh", ".bash", ".sbatch", ".slurm", ".go", ".rs", ".js", ".diff", ".patch"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"),
    *(".md", ".rst", ".yaml", ".yml", ".toml", "readme", "readme.txt", "makefile", "dockerfile"),
)
_NO_LOGS_INSIDE = ("site-packages", "node_modules", "__pycache__", "__MACOSX")
_MOST_FILES = 200_000
_MOST_UNDECODABLE = 0.05  # of the characters of a file that is still taken for text
# Of the archives that are only found in a folder, together. A data set's shards are archives too.
_MOST_FOUND_PACKED_BYTES = 256 * 2**20
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Input:
    name: str  # as the user knows it
    path: str
    listed: bool  # it was named, and not only found in a folder or an archive
    begun: Iterator[bytes] | None = None  # standard input cannot be opened a second time

    def text(self) -> Iterator[str]:
        """Nothing, for a file that was only found and is no log. Checkpoints and core dumps are large."""
        if not self.listed and self.name.lower().endswith(_WRITTEN_BY_PEOPLE):
            return
        blocks = decode_blocks(self.begun or read_blocks(self.path))
        first = next(blocks, "")
        if self.listed or _is_text(first):
            yield first
            yield from blocks


class Inputs:
    """Each file once. What had to be copied is removed when `stack` closes."""

    def __init__(self, paths: Sequence[str | Path], stack: ExitStack) -> None:
        self.files: list[Input] = []
        self.containers: list[str] = []  # the folders and archives that were named
        self.broken: dict[str, str] = {}  # archives that were not read to their end, and why
        self.left_packed: list[str] = []
        self._stack = stack
        self._found_packed_bytes = 0
        for file in self._expand(paths):
            self._add(self._standard_input() if file.path == "-" else file)

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="fabricheck-")))

    def _expand(self, paths: Sequence[str | Path]) -> Iterable[Input]:
        files: dict[str, Input] = {}
        for path in map(str, paths):
            if path != "-" and not os.path.exists(path):
                raise InputError(f"cannot read {path}: No such file or directory")
            is_folder = path != "-" and os.path.isdir(path)
            self.containers += [path] if is_folder else []
            for file in _files_in(path) if is_folder else [path]:
                files.setdefault(os.path.realpath(file), Input(source_name(file), file, not is_folder))
                _refuse_too_many(len(files), path)
        return files.values()

    def _standard_input(self) -> Input:
        """A log is read as it comes, since it may be of any size. All else needs a file."""
        name, blocks = source_name("-"), read_blocks("-")
        head = next(blocks, b"")
        if not is_archive(head) and not is_recording(name, head):
            return Input(name, "-", True, chain([head], blocks))
        try:
            with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy:
                copy.writelines(chain([head], blocks))
        except OSError as error:
            raise InputError(f"cannot keep a copy of {name}: {error.strerror}") from error
        return Input(name, copy.name, True)

    def _add(self, file: Input) -> None:
        # PyTorch's checkpoints are zip files, so one that was not named needs an archive's name too.
        may_be_packed = (file.listed or has_archive_name(file.name)) and not file.begun
        if not (may_be_packed and os.path.isfile(file.path) and is_archive(head_of(file.path))):
            self.files.append(file)
        elif file.listed:
            self.containers.append(file.name)
            self._unpack(file)
        elif (size := self._found_packed_bytes + os.path.getsize(file.path)) <= _MOST_FOUND_PACKED_BYTES:
            self._found_packed_bytes = size
            self._unpack(file)
        else:
            self.left_packed.append(file.name)

    def _unpack(self, archive: Input, *, is_inner: bool = False) -> None:
        """An archive may hold one for each host. Those are unpacked too, and no deeper ones."""
        members: dict[str, str] = {}  # of one name, tar means the last
        try:
            for member, copy in unpack(archive.path, self._scratch, _may_matter):
                members[f"{archive.name}/{member}"] = copy
                _refuse_too_many(len(self.files) + len(members), "it")
        except InputError as error:
            self.broken[archive.name] = str(error)
        for name in sorted(members, key=natural):
            file = Input(name, members[name], False)
            if not (has_archive_name(name) and is_archive(head_of(file.path))):
                self.files.append(file)
            elif is_inner:
                self.left_packed.append(name)
            else:
                self._unpack(file, is_inner=True)


def is_run_directory(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "plan.json")) and os.path.isdir(os.path.join(path, "logs"))


def _files_in(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(filter(_may_hold_logs, folders), key=natural)
        if is_run_directory(folder):  # its reports quote its logs
            folders[:], names = ["logs"], []
        paths = (os.path.join(folder, name) for name in sorted(names, key=natural))
        yield from filter(os.path.isfile, paths)


def _may_hold_logs(folder: str) -> bool:
    return not folder.startswith(".") and folder not in _NO_LOGS_INSIDE


def _may_matter(member: PurePosixPath, head: bytes) -> bool:
    """PyTorch dumps into `.cache`, which an archive may have in its paths. macOS adds a `._` file to each."""
    if member.name.startswith("._") or any(part in (".git", *_NO_LOGS_INSIDE) for part in member.parts):
        return False
    if head.startswith(_GZIP) or has_archive_name(member.name) or is_recording(member.name, head):
        return True
    return _is_text(head.decode(sniff_encoding(head), "replace"))


def _is_text(start: str) -> bool:
    return start.count("\ufffd") <= _MOST_UNDECODABLE * len(start)


def _refuse_too_many(files: int, holder: str) -> None:
    if files > _MOST_FILES:
        raise InputError(f"{holder} holds more than {_MOST_FILES:,} files; name the logs or their folder")
