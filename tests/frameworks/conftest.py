import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def device(request):
    """The frameworks have no twin: their GPU half runs only on a real one."""
    return request.param
