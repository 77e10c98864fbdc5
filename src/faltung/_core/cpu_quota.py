"""The share of the CPU that Linux's control groups leave this process, as in a container."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

# By the type of file system: the name under which the process's group is listed, and the files that
# between them hold its quota and period.
_HIERARCHIES = {"cgroup2": ("", ["cpu.max"]), "cgroup": ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])}


@cache
def cores(process: Path = Path("/proc/self")) -> int | None:
    """The tightest quota on the process's group or one above it, rounded up to whole cores."""
    quotas = []
    with suppress(OSError, ValueError):
        for folder, files in _groups(process):
            with suppress(OSError):  # a group without the CPU controller has no such files
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    quotas.append(-(-int(quota) // int(period)))
    return min(quotas, default=None)


def _groups(process: Path) -> Iterator[tuple[Path, list[str]]]:
    """A container mounts only its own branch of the hierarchy, and the groups above are out of sight."""
    listed = (line.split(":", 2) for line in (process / "cgroup").read_text().splitlines())
    paths = {name: PurePosixPath(path) for _, names, path in listed for name in names.split(",")}
    for line in (process / "mountinfo").read_text().splitlines():
        _, _, _, branch, mount_point, *_, file_system, _, _ = line.split(" ")
        name, files = _HIERARCHIES.get(file_system, (None, []))
        if name in paths and paths[name].is_relative_to(branch):
            own = paths[name].relative_to(branch)
            yield from ((mount_point / Path(group), files) for group in (own, *own.parents))
