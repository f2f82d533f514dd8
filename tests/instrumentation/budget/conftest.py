import uuid

import pytest

from support.billing import Till, asker
from taskcost.control.budget import books


@pytest.fixture(autouse=True)
def no_remembered_tasks():
    books.forget()
    yield
    books.forget()


@pytest.fixture
def shared(redis_url, monkeypatch):
    monkeypatch.setenv("TASKCOST_BUDGET_URL", redis_url)
    return redis_url


@pytest.fixture(params=["memory", "redis"])
def either_store(request):
    if request.param == "redis":
        request.getfixturevalue("shared")


@pytest.fixture
def task_id():
    return uuid.uuid4().hex


@pytest.fixture
def till(provider, recorded):
    return Till(provider)


@pytest.fixture
def ask(provider, till):
    with provider.openai() as client:
        yield asker(client)


@pytest.fixture
def noted(recorded):
    """The values of one `taskcost.control.budget.` attribute, on all records."""

    def values(name):
        key = f"taskcost.control.budget.{name}"
        return [span.attributes[key] for span in recorded.exporter.get_finished_spans() if key in span.attributes]

    return values
