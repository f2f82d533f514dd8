"""The page in a real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.decisions import SETTLED, tasks
from support.needs import program
from support.otlp import span
from support.serving import Serving, taskcost
from support.week import essay_week

MARKUP = "<img src=x onerror=alert(1)></title></style><script>alert(2)</script>\"'&amp;{0}{{7*7}}"
TRACES = "http://127.0.0.1:1/trace/{trace_id}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    store = tmp_path_factory.mktemp("page") / "ledger.duckdb"
    served = Serving(store, "--escalation-usd=6.40")
    spans, verdicts = essay_week()
    served.send(*spans, *tasks(MARKUP, 30, 0.01))
    marked = {"taskcost.tag.note": MARKUP, "taskcost.control.exit.reason": MARKUP}
    labels = {"task": MARKUP, "type": MARKUP, "variant": MARKUP, "start": SETTLED, "trace": 0xABC}
    served.send(
        span(marked, usd=9.0, model=MARKUP, run="1", outcome="accepted", **labels),
        span(marked, kind="task", **labels),
        span(usd=1.0, run="2", parent_run="1", branch=MARKUP, **labels),
    )
    served.outcomes(*verdicts)
    yield served
    served.kill()


@pytest.fixture(scope="module")
def saved(processor, tmp_path_factory):
    file = tmp_path_factory.mktemp("saved") / "page.html"
    written = taskcost("report", "--html", file, "--title", MARKUP, "--trace-url", TRACES, "--endpoint", processor.url)
    assert written.returncode == 0, written.stderr
    return file.as_uri()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET, timeout=120_000)


@pytest.fixture
def page(browser):
    """A message in the console, such as a breach of the page's own policy, fails the test."""
    opened, complaints = browser.new_page(), []
    opened.set_default_timeout(60_000)
    opened.on("console", lambda message: complaints.append(message.text))
    opened.on("dialog", lambda dialog: complaints.append(dialog.message))
    yield opened
    opened.close()
    assert not complaints


def test_the_saved_file_loads_nothing_and_opens_a_tasks_tree(page, saved):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(saved)
    expect(page.locator(".verdict")).to_contain_text("cap-8 hands on work that cap-20 finished")
    expect(page.locator("#variants .strong")).to_contain_text("$0.8681")
    expect(page.locator("#variants .strong")).to_contain_text("$1.9157")
    assert page.locator("#trend circle").count() > 10 and page.locator("#tail rect.escalated").count() > 3

    dearest = page.locator("details").first
    expect(dearest.locator(".tree")).to_be_hidden()
    dearest.locator("summary").click()
    expect(dearest.get_by_text(f"branch {MARKUP}")).to_be_visible()
    expect(dearest.get_by_role("link")).to_have_attribute("href", TRACES.format(trace_id=f"{0xABC:032x}"))
    assert requests == [saved] and not page.locator("form").count()


def test_markup_stays_text(page, saved, processor):
    page.goto(saved)
    assert page.title() == MARKUP
    for section in ("#variants", "#money", "#tail", "#levers", "#tasks"):
        expect(page.locator(section)).to_contain_text(MARKUP)
    assert not page.locator("img, script").count()

    page.goto(processor.url)
    page.get_by_label("Candidate").fill(MARKUP)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".verdict h2")).to_contain_text(MARKUP)
    assert page.get_by_label("Candidate").input_value() == MARKUP and not page.locator("img, script").count()


def test_when_served_it_shows_any_task(page, processor):
    page.goto(f"{processor.url}/?since=30d")
    for task_id, heading in (("cap-8/999", "is escalated"), (MARKUP, "cost $10.00"), ("<b>none", "no task '<b>none'")):
        page.get_by_label("Task id").fill(task_id)
        page.get_by_role("button", name="Show").click()
        expect(page.locator("main")).to_contain_text(heading)
    page.get_by_role("link", name="Back to the overview").click()
    assert page.url.endswith("?since=30d")


def test_it_follows_the_colour_scheme_and_fits_a_phone(page, saved):
    def lightness(name):
        return sum(map(int, page.evaluate(f"getComputedStyle(document.body).{name}")[4:-1].split(","))) / 765

    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(saved)
    page.locator("summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        assert sign * (lightness("backgroundColor") - lightness("color")) > 0.7


def test_the_page_is_never_written_over_another_kind_of_file(processor, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for name, message in (("notes.txt", "left as it is"), ("absent/page.html", "cannot write")):
        assert message in taskcost("report", "--html", tmp_path / name, "--endpoint", processor.url).stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
