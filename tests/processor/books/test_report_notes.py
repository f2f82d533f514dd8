from support.decisions import SETTLED, YOUNG
from support.otlp import span
from taskcost_processor.publish.terminal.report import print_report


def test_the_note_on_the_loaded_figure_is_about_the_tasks_shown(books, capsys):
    def printed():
        print_report(books.report())
        return " ".join(capsys.readouterr().out.split())

    books.send(
        span(task="settled", usd=1.0, outcome="accepted", start=SETTLED),
        span(task="young", usd=1.0, outcome="escalated", start=YOUNG),
        span(task="pending", usd=1.0, start=YOUNG),
    )
    assert "fully loaded $1.00" in printed() and "No fully loaded figure" not in printed()
    books.judge("settled", "escalated")
    assert "No fully loaded figure: 1 escalation has" in printed()
