"""Many inputs in one command: the output of each in a folder, and a run that goes on past a failure."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from faltung._files import formats, job, signals
from faltung._files.formats import zarr_groups
from faltung._files.formats.names import ENDINGS, format_of, has_ending, located


class Reporter(job.Reporter, Protocol):
    def fail(self, error: Exception) -> None: ...

    def each(self, sources: Sequence[Path]) -> AbstractContextManager[Iterator[Path]]:
        """Gives them in turn. What is reported meanwhile is about the latest."""


def run(
    given: Sequence[Path], last: Path, request_for: Callable[[Path, Path], job.Request], reporter: Reporter
) -> None:
    if format_of(last):
        if len(given) > 1:
            raise ValueError(
                f"there are {len(given)} inputs, so the last argument takes a folder; {last} has the name of "
                f"a file or an array. If it is an input too, add a folder after it"
            )
        job.run(request_for(given[0], last), reporter)
        return
    if last.exists() and not last.is_dir():
        raise NotADirectoryError(f"{last} is no folder, and has none of the endings {ENDINGS}")
    sources = [source for each in given for source in _files_in(each)]
    images = _images(sources)
    requests = {source: request_for(source, last / _name(source)) for source in sources}
    _check_apart([requests[source] for source in sources], images)
    is_like_a_file = len(sources) == 1 and last.suffix[1:2].isalpha() and not last.exists()
    with _folders_down_to(last):
        _run_all(requests, images, reporter)
    if is_like_a_file:
        reporter.warn(f"{last} has no known ending, so it is a folder")


def _files_in(given: Path) -> list[Path]:
    """A folder stands for what lies directly in it and has a known ending."""
    if format_of(given) or not given.is_dir():
        return [given]
    found = sorted(each for each in given.iterdir() if has_ending(each) and not each.name.startswith("."))
    if not found:
        raise FileNotFoundError(f"the folder {given} has no file with one of the endings {ENDINGS}")
    return found


def _name(source: Path) -> Path:
    """Of the file; or for an array in a Zarr group, its path from the group's name on."""
    file = located(source).file
    top = next((each for each in (file, *file.parents) if has_ending(each)), file)
    return file.relative_to(top.parent) if format_of(file) else Path(file.name)


def _images(sources: Sequence[Path]) -> dict[Path, str]:
    """For the inputs that share a file, the one name of the image that each chooses."""
    places = {source: located(source) for source in sources}
    counts = Counter(os.path.realpath(file) for file, _ in places.values())
    images = {}
    for source, (file, member) in places.items():
        if member and counts[os.path.realpath(file)] > 1:
            images[source] = member
            with suppress(Exception):  # it fails in its turn, with the cause
                images[source] = formats.module_for(source).name_of(file, member)
    return images


def _check_apart(requests: Sequence[job.Request], images: Mapping[Path, str]) -> None:
    """No output may take the place of another, or of what is still to be read."""
    places = [(each, located(each.source).file, images.get(each.source, "")) for each in requests]
    read = {os.path.realpath(file): str(file) for _, file, _ in places}
    kernel = requests[0].kernel
    weights = os.path.realpath(located(Path(kernel)).file) if isinstance(kernel, str) else None
    writers: dict[str, list[tuple[Path, str, str]]] = {}
    for request, file, member in places:
        source, own, output = request.source, os.path.realpath(file), os.path.realpath(request.target)
        for other, its_file, its_member in writers.setdefault(output, []):
            if not (own == its_file and member and its_member and member != its_member):
                raise ValueError(f"{other} and {source} would both be written to {request.target}")
        writers[output].append((source, own, member))
        if output != own and output in read:
            raise ValueError(f"the result of {source} would replace the input {read[output]}")
        if output == weights and len(requests) > 1:
            raise ValueError(f"the result of {source} would replace the kernel {kernel}")


def _run_all(requests: Mapping[Path, job.Request], images: Mapping[Path, str], reporter: Reporter) -> None:
    written: list[Path] = []
    failed: list[Path] = []
    siblings: dict[Path, list[str]] = {}
    for source, image in images.items():
        siblings.setdefault(requests[source].target, []).append(image)
    try:
        with reporter.each(list(requests)) as sources:
            for source in sources:
                request = replace(requests[source], siblings=siblings.get(requests[source].target, ()))
                folder = request.target.parent
                if request.siblings and request.target in written:  # it holds the result of another image
                    request = replace(request, target=request.target / images[source], force=True)
                try:
                    with _folders_down_to(folder, groups_like=source.parent):
                        job.run(request, reporter)
                    written.append(request.target)
                except Exception as error:
                    if len(requests) == 1:
                        raise
                    reporter.fail(error)
                    failed.append(source)
    except SystemExit:
        latest = f", the last of them {written[-1]}" if written else ""
        reporter.warn(f"stopped with {len(written)} of {len(requests)} results written{latest}")
        raise
    if failed:
        raise RuntimeError(f"{len(failed)} of {len(requests)} inputs failed: {', '.join(map(str, failed))}")


@contextmanager
def _folders_down_to(folder: Path, groups_like: Path | None = None) -> Iterator[None]:
    """Makes those that are absent, as Zarr groups if asked. They stay only if something is written there."""
    absent = list(takewhile(lambda each: not each.exists(), (folder, *folder.parents)))
    name, header = zarr_groups.empty(groups_like) if absent and groups_like else (None, None)
    with ExitStack() as stack:
        for each in reversed(absent):
            with signals.postponed():
                try:
                    each.mkdir(exist_ok=True)
                except OSError as error:
                    raise OSError(f"cannot make the folder {each}: {error.strerror}") from error
                stack.callback(_remove_if_unused, each, name)
            if name:
                (each / name).write_text(json.dumps(header))
        yield


def _remove_if_unused(folder: Path, header: str | None) -> None:
    with suppress(OSError):
        if header and os.listdir(folder) == [header]:
            (folder / header).unlink()
        folder.rmdir()
