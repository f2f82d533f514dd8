import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# Before any client is imported: no real key, host, metadata look-up or library telemetry can be reached from a test.
for name in list(os.environ):
    if name.startswith(("TASKCOST_", "OTEL_", "OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "AZURE_")):
        del os.environ[name]
os.environ.update(
    TASKCOST_ENDPOINT="none",
    TASKCOST_SPOOL=tempfile.mkdtemp(prefix="taskcost-spool-"),
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_TELEMETRY="False",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_ETAG_TIMEOUT="300",  # long enough for a mirror, and short enough for a socket to accept
    DO_NOT_TRACK="1",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["support.fixtures", "support.servers"]


@pytest.fixture(autouse=True)
def no_swallowed_faults():
    """A fault that the SDK keeps from the application fails the test. A test that causes one clears the count."""
    from taskcost import faults
    from taskcost.control.budget import books

    books.forget()
    faults.counts.clear()
    faults._warned.clear()
    yield
    assert not faults.counts
