import json

import pytest

from support.books import Books
from support.helpdesk import command, saved
from support.otlp import HOUR, NOW, SECOND, span
from taskcost_processor.errors import UserError
from taskcost_processor.ledger import pages

PRICES = b"[models.own]\ninput = 2\noutput = 10\n"
MILLION = 1_000_000


def own(task, **more):
    return span(**{"task": task, "model": "own", "input": MILLION, "output": MILLION // 10} | more)


def reprice(books, content=PRICES, **parameters):
    return books.ask("POST", "/api/reprice", content, **parameters)


def records(books):
    return books.ask("GET", "/api/repricings")["repricings"]


def test_a_dry_run_says_what_the_real_one_does_and_only_that_leaves_a_record(books):
    books.send(own("1"), own("1"), own(None))
    books.judge("1", "accepted")
    dry = reprice(books, dry_run=True)
    assert (books.total()["unpriced_calls"], records(books)) == (2, [])
    assert reprice(books, name="ours.toml")["total"] == dry["total"]
    total = books.total()
    assert (total["usd_per_success"], total["unattributed_usd"], total["unpriced_calls"]) == (6, 3, 0)
    assert (total["usd_by_kind"]["input"], total["usd_by_kind"]["output"]) == (4, 2)
    (record,) = records(books)
    assert (record["calls"], record["usd_before"], record["usd_after"]) == (3, 0, 9)
    assert "ours.toml (sha256" in books.ask("GET", "/api/spend")["prices"]["summary"]
    assert reprice(books)["total"]["changed_calls"] == 0


def test_what_was_reported_unmetered_or_estimated_stays_so(books):
    books.send(
        own("reported", usd=0.5),
        span(task="unmetered", kind="call", model="own"),
        own("cut", attributes={"taskcost.usage.estimated": True}, record="a" * 32),
        own("guessed", usd=0.5, source="estimated"),
    )
    total = reprice(books)["total"]
    assert (total["changed_calls"], total["kept_reported"], total["kept_no_usage"]) == (2, 1, 1)
    steps = {name: books.task(name)["runs"][0]["steps"][0] for name in ("reported", "unmetered", "cut", "guessed")}
    assert [(step["usd"], step["source"]) for step in steps.values()] == [
        *[(0.5, "reported"), (None, "unpriced")],
        *[(3, "estimated"), (3, "estimated")],
    ]


def test_prices_that_say_nothing_of_a_model_do_not_take_away_its_own(books):
    books.send(own("1"), own("2", provider="openai", model="gpt-4o"))
    reprice(books, PRICES + b"[discounts]\nopenai = 0.5\n")
    assert (books.task("1")["usd"], books.task("2")["usd"]) == (3, 1.75)
    total = reprice(books, b"")["total"]
    assert (total["changed_calls"], total["kept_no_price"], total["kept_earlier"]) == (0, 1, 1)
    reprice(books, b"", apply_list=True)
    assert (books.task("1")["usd"], books.task("2")["usd"]) == (3, 3.5)


def test_only_apply_list_undoes_an_alias(books):
    books.send(own("1", provider="openai", model="gpt-4"))
    reprice(books, b'[aliases]\n"gpt-4" = "gpt-4o"\n')
    for content in (PRICES, b""):
        assert reprice(books, content)["total"]["kept_earlier"] == 1
        assert books.task("1")["usd"] == 3.5
    reprice(books, b"", apply_list=True)
    assert books.task("1")["usd"] == 36


def test_another_librarys_cost_yields_to_own_prices_as_it_does_on_arrival(books):
    theirs = {"gen_ai.usage.cost": 9.0}
    books.send(own("1", attributes=theirs), own("2", attributes=theirs, model="gpt-4o"))
    books.send(own("3", attributes=theirs, usd=7.0))
    reprice(books, apply_list=True)
    assert [books.task(name)["usd"] for name in "123"] == [3, 9, 7]


def test_only_the_chosen_period_and_models_change(books):
    books.send(own("old", start=NOW - 9 * HOUR), own("new"), own("other", model="other"))
    reprice(books, PRICES + b"[models.other]\ninput = 1\n", since="5h", model="OWN")
    assert [books.task(name)["usd"] for name in ("old", "new", "other")] == [0, 3, 0]


def test_a_call_billed_in_parts_stays_unpriced_until_every_part_has_a_price(books):
    parts = [{"gen_ai.request.model": name, "gen_ai.usage.input_tokens": MILLION} for name in ("own", "other")]
    attributes = {"taskcost.call.parts": json.dumps(parts)}
    books.send(own("1", attributes=attributes, record="a" * 32, input=2 * MILLION, output=0))
    reprice(books)
    assert [books.total()[name] for name in ("calls", "unpriced_calls", "usd")] == [1, 1, 2]
    reprice(books, PRICES + b"[models.other]\ninput = 1\n")
    assert [books.total()[name] for name in ("calls", "unpriced_calls", "usd")] == [1, 0, 3]


def test_repricing_in_pages_gives_the_ledger_that_those_prices_would_have_made(new_store, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 25)
    path = saved(tmp_path, PRICES, "prices.toml")
    calls = [own(f"T-{n % 7}", input=1000 * n, cache_read=n, start=NOW - HOUR + n * SECOND) for n in range(60)]
    late, right = Books(new_store()), Books(new_store(), prices=str(path))
    for books in (late, right):
        books.send(*calls)
    late.processor.close()
    answer = command("reprice", "--prices", path, "--store", late.store, "--json")
    late.restart()
    for table, order in (("task_total", "task_id"), ("run_total", "run_id"), ("observation", "id")):
        assert late.sql(f"SELECT * FROM {table} ORDER BY {order}") == right.sql(
            f"SELECT * FROM {table} ORDER BY {order}"
        )
    (record,) = records(late)
    assert (record["calls"], record["scope"]) == (60, "all calls")
    assert (
        record["usd_after"] == answer["total"]["usd_after"] == answer["models"][0]["usd_after"] == right.total()["usd"]
    )
    for books in (late, right):
        books.processor.close()


def test_the_commands_work_through_a_running_processor(serve, tmp_path):
    served = serve()
    served.send(own("1"))
    endpoint = "--endpoint", served.url
    assert "model=own" in command("doctor", "--ignore=spool", *endpoint, exit_code=3)
    with pytest.raises(UserError, match=r"the price file bad.toml is not valid.*did you mean 'input'"):
        command("reprice", "--prices", saved(tmp_path, "[models.own]\ninptu = 2", "bad.toml"), *endpoint)
    assert "$3.0000" in command("reprice", "--prices", saved(tmp_path, PRICES, "prices.toml"), *endpoint)
    assert "prices.toml" in command("reprice", "--history", *endpoint)
    assert ",3.000000000," in command("export", "task", *endpoint)
    assert command("spend", "--timezone=+01:00", "--json", *endpoint)["total"]["usd"] == 3
    assert "No problem found" in command("doctor", "--ignore=spool", *endpoint)


def test_a_mistyped_store_is_not_created(tmp_path):
    with pytest.raises(UserError, match="there is no ledger"):
        command("reprice", "--store", tmp_path / "mistyped.duckdb")
    assert not list(tmp_path.iterdir())
