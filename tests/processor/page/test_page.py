import re
from html import unescape

import pytest

from support.decisions import SETTLED, YOUNG, tasks
from support.otlp import HOUR, NOW, span
from taskcost_processor.errors import UserError


def html(books, **parameters):
    return books.ask("GET", "/", **parameters).content.decode()


def text(books, tag="main", **parameters):
    inner = re.search(rf"<{tag}\b.*?</{tag}>", html(books, **parameters), re.S)[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", "", inner)).split())


def test_the_headline_follows_what_is_known(books):
    assert text(books, "h1") == "No task was presented in this period."

    books.send(*tasks("a", 10, accepted=5, failed=None, start=YOUNG))
    assert text(books, "h1") == "A successful task cost $1.0000 to $2.0000."
    assert "Provisional: 5 of 10 tasks" in text(books) and "Time per success1.0 s to 2.0 s" in text(books)

    books.send(*tasks("a", 5, accepted=0, failed="escalated"))
    assert text(books, "h1") == "No task has succeeded, after $5.0000 spent."

    books.send(*tasks("a", 20), *tasks("a", 5, None, accepted=0))
    assert text(books, "h1", escalation_usd=7) == (
        "A successful task cost at least $1.2500, or $3.0000 with the people who took over."
    )
    page = text(books)
    assert "Left out: 10 tasks from the last 48 hours" in page and "5 of 30 calls could not be priced" in page
    assert "5 escalations have no price" in page and "nothing to compare yet" in page


def test_the_two_largest_variants_are_compared_unless_others_are_named(books):
    books.send(*tasks("old", 300, start=SETTLED - HOUR), *tasks("new", 400, 0.5), *tasks("odd", 100, 3.0))
    assert "new is a real saving on old" in text(books)
    assert "odd is dearer than new" in text(books, baseline="new", candidate="odd")
    assert "No task of the variant 'od'" in text(books, baseline="new", candidate="od")
    with pytest.raises(UserError, match="no task of the variant"):
        html(books, baseline="new", candidate="od", saved="true")


def test_odd_ledgers_still_give_a_page(books):
    books.outcomes({"task_id": "by-hand", "outcome": "escalated", "presented_at": "1971-01-01"})
    assert "No task has succeeded" in text(books, since="1970-01-02")
    books.send(span(task="free", usd=0.0, value=-1e300, outcome="accepted"), span(task="tiny", usd=1e-9, value=1e300))
    books.send(span(task="dear", usd=999_999.0, start=NOW + 9000 * HOUR), span(usd=2.0))
    books.send(*(span(task="deep", run=str(n), parent_run=str(n - 1), usd=0.1, start=SETTLED + n) for n in range(600)))
    page = text(books, since="1970-01-02", by="model,day")
    assert "Outside any task, and left out above: $2.0000" in page and page.count("branch (none)") == 600
    assert not re.search(r"\b(nan|inf|None)\b", page)


def test_only_a_web_address_can_link_to_traces(books):
    books.send(span(task="A", usd=1.0, trace=0xABC))
    assert "Open trace" not in html(books)
    books.processor.trace_url = "https://jaeger.example/trace/{trace_id}"
    assert f'href="https://jaeger.example/trace/{0xABC:032x}"' in html(books, task="A")
    with pytest.raises(UserError, match="trace URL"):
        html(books, trace_url="javascript:alert('{trace_id}')")
