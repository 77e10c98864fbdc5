"""A file that replaces another takes over its mode, owner, group and extended attributes."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_ACL = "system.posix_acl_access"


def copy(earlier: Path, draft: Path) -> None:
    """As far as this user may. What cannot be kept never lets more people in."""
    status = earlier.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    has_its_acl = _copy_attributes(earlier, draft)
    mode, now = stat.S_IMODE(status.st_mode), draft.stat()
    if now.st_uid != status.st_uid:
        mode &= ~stat.S_ISUID
    if now.st_gid != status.st_gid or not has_its_acl:
        # The group's bits now apply to other people, who get what everyone had.
        mode &= ~(stat.S_ISGID | stat.S_IRWXG) | (mode & stat.S_IRWXO) << 3
    if mode != stat.S_IMODE(now.st_mode):  # a file system without modes refuses any change
        draft.chmod(mode)


def _copy_attributes(earlier: Path, draft: Path) -> bool:
    """Returns whether the two have the same access control list, if any."""
    names = _attributes(earlier)
    if _ACL in _attributes(draft):  # inherited from the folder
        os.removexattr(draft, _ACL)
    for name in sorted(names, key=_ACL.__eq__):  # the list may take away the right to set the others
        with suppress(OSError):
            os.setxattr(draft, name, os.getxattr(earlier, name))
    return _ACL not in names or _ACL in _attributes(draft)


def _attributes(path: Path) -> list[str]:
    with suppress(OSError):
        return os.listxattr(path) if hasattr(os, "listxattr") else []
    return []
