import pytest

from support.helpdesk import command
from support.otlp import span
from taskcost_processor.errors import UserError


def test_an_amount_that_is_text_is_quoted_with_the_cause(books):
    refused = books.send(span({"taskcost.outcome.usd": "6,40"}, task="1", outcome="escalated"))
    assert refused.message.endswith("with a point and no quotes, not the text '6,40'")
    with pytest.raises(UserError, match=r"no quotes, not the text '6\.40'"):
        books.judge("1", "escalated", usd="6.40")


@pytest.mark.parametrize("usd", ["nan", "inf", "-inf"])
def test_an_option_that_is_no_amount_is_named(tmp_path, usd):
    with pytest.raises(UserError, match=f"--usd must be a number .* not {usd}"):
        command("outcome", "1", "escalated", f"--usd={usd}", "--store", tmp_path / "ledger.duckdb")


def test_the_command_takes_unix_seconds(new_store):
    store = "--store", new_store()
    command("outcome", "1", "escalated", "--at=1797174240", "--presented-at=1797174180.5", *store)
    task = command("show", "1", "--json", *store)
    assert (task["outcomes"][0]["at"], task["presented_at"]) == ("2026-12-13T15:04:00Z", "2026-12-13T15:03:00.500000Z")
