import pytest

pytest.register_assert_rewrite("daemon")

from daemon import Daemon  # noqa: E402  (after the line above, so that its asserts explain)


@pytest.fixture(scope="session")
def daemon():
    """A daemon with no flags, shared by all tests: compare its counters before and after."""
    with Daemon() as running:
        yield running
