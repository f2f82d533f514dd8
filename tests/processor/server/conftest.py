import pytest

from support.serving import Serving


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    """One processor with the default settings. Each test uses task ids of its own."""
    serving = Serving(tmp_path_factory.mktemp("running") / "ledger.duckdb")
    yield serving
    serving.kill()
