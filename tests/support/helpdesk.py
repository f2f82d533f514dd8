"""Files of verdicts, read and imported as `taskcost outcomes import` does, without starting a process."""

import json

from typer.testing import CliRunner

from taskcost_processor.cli import app
from taskcost_processor.receive.helpdesk import Options, read_verdicts
from taskcost_processor.receive.imports import to_parquet

SOLVED = ("solved=accepted", "open=skip")


def saved(folder, content, name="tickets.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(folder, **sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "tickets.xlsx")
    return folder / "tickets.xlsx"


def verdicts(path, status=SOLVED, **options):
    return read_verdicts(path, Options(status=status, **options))[0].to_pylist()


def imported(books, path, dry_run=False, status=SOLVED, **options):
    said, _ = read_verdicts(path, Options(status=status, **options))
    return books.ask("POST", "/api/outcomes/import", to_parquet(said), dry_run=dry_run)


def command(*arguments, exit_code=0):
    """Returns standard output, parsed if --json is given. A refusal is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout
