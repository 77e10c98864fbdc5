"""Ways to make writing fail."""

import resource
from contextlib import contextmanager


@contextmanager
def file_size_limit(size):
    """As on a full disk, a write past `size` falls short, and the next one fails."""
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
