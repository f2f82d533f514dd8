"""A file as people save it gives the same verdicts as a clean one, or a message with the row and the remedy."""

import csv
import io
import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.helpdesk import saved, verdicts, workbook
from taskcost_processor.errors import UserError
from taskcost_processor.receive.helpdesk import Options, read_verdicts
from taskcost_processor.receive.imports import outcomes_from_parquet, to_parquet
from taskcost_semconv.times import to_ns, to_rfc3339

CLEAN = "task_id,outcome,at,usd\n00042,solved,2026-12-13 15:04,\nT-7,escalated,2026-12-01 09:30,1234.5\n"
MEANT = [
    ("00042", "accepted", to_ns("2026-12-13T15:04Z"), None),
    ("T-7", "escalated", to_ns("2026-12-01T09:30Z"), 1_234_500_000_000),
]


def read(path, **options):
    return [(row["task_id"], row["verdict"], row["at_ns"], row["people_cost"]) for row in verdicts(path, **options)]


def column(folder, name, *cells, delimiter=";", **options):
    text = io.StringIO()
    rows = [("id", "status", name), *((n, "solved", cell) for n, cell in enumerate(cells))]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return verdicts(saved(folder, text.getvalue()), **options)


def times(folder, *cells, **options):
    return [row["at_ns"] and to_rfc3339(row["at_ns"]) for row in column(folder, "at", *cells, **options)]


def amounts(folder, *cells, **options):
    costs = [row["people_cost"] for row in column(folder, "usd", *cells, **options)]
    return [cost and cost / 1e9 for cost in costs]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,50"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        'Tickets; by "status", December\n\n' + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.upper(),
        CLEAN.replace("solved", "\uff53olved").replace("1234", "\uff11234"),
        CLEAN.replace("00042", '"=""00042"""').replace("1234.5", '"$1,234.50"'),
        CLEAN.replace("T-7", "task_id,outcome,at,usd\nT-7") + "Exported by the helpdesk\n",
        CLEAN.replace("15:04,", "15:04").replace("1234.5", "1234.5,,"),
        'Ticket #,Subject,Status,Solved At,People USD\n00042,"two\nlines",Solved,12/13/2026 3:04 PM,-\n'
        "T-7,x,Escalated,12/1/2026 9:30 AM,1234.50\n9,y,Open,not yet,\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert read(saved(tmp_path, content)) == MEANT


def test_a_workbook_with_a_title_typed_cells_and_other_sheets(tmp_path):
    rows = [
        ["December"],
        [],
        [None, "Ticket ID", "Status", "Solved at", "usd"],
        [None, "00042", "Solved", datetime(2026, 12, 13, 15, 4), None],
        [],
        [None, "T-7", "escalated", "01.12.2026 09:30", 1234.5],
        [None, 1042, "solved", date(2026, 12, 2), 1.234],
    ]
    path = workbook(tmp_path, Empty=[], Notes=[["Read me"]], Tickets=rows)
    assert read(path) == [*MEANT, ("1042", "accepted", to_ns("2026-12-02"), 1_234_000_000)]
    path = workbook(tmp_path, One=rows, Two=rows[:4])
    with pytest.raises(UserError, match="Choose one with --sheet"):
        read(path)
    assert read(path, sheet="two") == MEANT[:1]
    with pytest.raises(UserError, match=r"row 8, column 'Status': 'merged'"):
        read(workbook(tmp_path, Tickets=[*rows, [None, 5, "merged"]]))


def test_a_merged_status_holds_for_each_row_and_a_formulas_error_is_refused(tmp_path):
    path = workbook(tmp_path, Tickets=[["id", "status", "usd"], [1, "escalated", 5], [2], [3, "open", "#REF!"]])
    book = openpyxl.load_workbook(path)
    for cells in ("B2:B3", "C2:C3"):
        book.active.merge_cells(cells)
    book.save(path)
    assert read(path) == [("1", "escalated", None, 5 * 10**9), ("2", "escalated", None, None)]
    with pytest.raises(UserError, match=r"row 4, column 'usd': '#REF!'"):
        read(path, status=["open=rejected"])


def test_json_lines_and_a_json_list(tmp_path):
    entries = [
        {"task_id": "00042", "outcome": "solved", "at": 1797174240000, "usd": None},
        {"Task ID": "T-7", "outcome": "escalated", "at": "2026-12-01T10:30:00+01:00", "usd": 1234.5},
    ]
    assert read(saved(tmp_path, "\ufeff" + "\n\n".join(map(json.dumps, entries)), "a.jsonl")) == MEANT
    assert read(saved(tmp_path, json.dumps(entries, indent=2), "a.json")) == MEANT


def test_a_json_key_that_first_appears_late_or_is_nested_is_read(tmp_path):
    entries = [{"id": n, "status": "solved"} for n in range(1200)]
    entries.append({"id": 1200, "status": "solved", "usd": 2, "metric_set": {"reopens": 1}})
    path = saved(tmp_path, "\n".join(map(json.dumps, entries)), "a.jsonl")
    rows = read(path, rejected_if=["metric_set.reopens>0"])
    assert rows[-2:] == [("1199", "accepted", None, None), ("1200", "rejected", None, 2 * 10**9)]


@pytest.mark.parametrize(
    "spelled",
    [
        "2026-12-13T15:04:00Z",
        "2026-12-13t16:04:00.000+01:00",
        "2026-12-13 10:04:00 -0500",
        "2026-12-13 15:04:00 UTC",
        "2026/12/13 15:04",
        "13/12/2026 15:04",
        "12/13/26 3:04 pm",
        "12/13/2026, 3:04:00\u202fPM",
        "13.12.2026 15:04:00",
        "13 Dec 2026 15:04",
        "13/Dec/26 3:04 PM",
        "December 13th, 2026 at 3:04 p.m.",
        "Sun, 13 Dec 2026 15:04:00 GMT",
        "1797174240",
        "1797174240000",
        "46369.6277777778",
    ],
)
def test_spellings_of_one_moment(tmp_path, spelled):
    assert times(tmp_path, spelled, "") == ["2026-12-13T15:04:00Z", None]
    assert times(tmp_path, spelled, "2026-12-01") == ["2026-12-13T15:04:00Z", "2026-12-01T00:00:00Z"]


def test_noon_and_midnight(tmp_path):
    assert [t[11:16] for t in times(tmp_path, "2026-12-01 12:05 AM", "2026-12-01 12:05 PM")] == ["00:05", "12:05"]


def test_an_ambiguous_date_is_settled_by_its_column_or_an_option_and_never_guessed(tmp_path):
    with pytest.raises(UserError, match=r"row 3, column 'at': '01/02/2026' is ambiguous.*1 February.*--date-order"):
        times(tmp_path, "05/05/2026", "01/02/2026")
    assert times(tmp_path, "01/02/2026", "13/02/2026")[0].startswith("2026-02-01")
    assert times(tmp_path, "01/02/2026", "02/13/2026")[0].startswith("2026-01-02")
    assert times(tmp_path, "01/02/2026", date_order="mdy")[0].startswith("2026-01-02")
    assert times(tmp_path, "01.02.2026")[0].startswith("2026-02-01")
    with pytest.raises(UserError, match=r"row 3.*'02/13/2026' is no date in the order of the rows above"):
        times(tmp_path, "13/02/2026", "02/13/2026")
    with pytest.raises(UserError, match="is ambiguous"):
        times(tmp_path, "25/12/26")


@pytest.mark.parametrize(
    "cell", ["31/02/2026", "Dec 2026", "13 Dec", "15:04", "2026-12-13 25:00", "yesterday", "12345", "1969-12-31", "7"]
)
def test_what_is_no_time_is_refused(tmp_path, cell):
    with pytest.raises(UserError, match=f"row 3, column 'at': '{cell}'"):
        times(tmp_path, "2026-12-01", cell)


def test_the_time_zone_applies_only_to_times_that_name_none(tmp_path):
    cells = "2026-07-01 12:00", "2026-12-01 12:00", "2026-12-01 12:00Z", "2026-10-25 02:30 CET", "2026-10-25 02:30 CEST"
    found = times(tmp_path, *cells, timezone="europe/berlin")
    assert [text[11:16] for text in found] == ["10:00", "11:00", "12:00", "01:30", "00:30"]
    with pytest.raises(UserError, match=r"row 2.*'cet'.*--timezone"):
        times(tmp_path, "2026-12-01 12:00 CET")
    with pytest.raises(UserError, match="unknown time zone"):
        times(tmp_path, "2026-12-01", timezone="Berlin/Europe")


def test_amounts_under_either_decimal_mark(tmp_path):
    assert amounts(tmp_path, "6,40", "1.234", "1 234,5 $", "0", "n/a") == [6.4, 1234, 1234.5, 0, None]
    assert amounts(tmp_path, "6.40", "1,234", "USD 0.125") == [6.4, 1234, 0.125]
    assert amounts(tmp_path, "1.234", delimiter=",") == amounts(tmp_path, "1,234", decimal_mark=",") == [1.234]
    with pytest.raises(UserError, match=r"row 2.*'1,234' could be 1234 or 1.234. Give --decimal-mark"):
        amounts(tmp_path, "1,234")
    for cell in ("-1", "6,40 €", "1e9", "inf", "(5)"):
        with pytest.raises(UserError, match="row 2, column 'usd'"):
            amounts(tmp_path, cell)


def test_what_a_spreadsheet_did_to_ids_is_undone_or_refused(tmp_path):
    def ids(*cells, **options):
        path = saved(tmp_path, "id;status\n" + "".join(f"{cell};solved\n" for cell in cells))
        return [row["task_id"] for row in verdicts(path, **options)]

    assert ids("007", "1.0", "1e15", "a B") == ["007", "1.0", "1e15", "a B"]
    assert ids("1042.0", "7.0") == ["1042", "7"]
    assert ids("42", "x", id_digits=5, id_prefix="T-") == ["T-00042", "T-x"]
    for rounded in ("1.04E+15", "1,04E+15"):
        with pytest.raises(UserError, match=r"row 3.*a spreadsheet rounded"):
            ids("1", rounded)
    with pytest.raises(UserError, match="a spreadsheet rounded"):
        verdicts(workbook(tmp_path, Tickets=[["id", "status"], [1234567890123456789, "solved"]]))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "it is empty"),
        ("Nr;Zustand\n1;ok\n", "a.csv", r"no header names the id column. It has 'Nr', 'Zustand'.*--id-column"),
        ("id,stage\n1,ok\n", "a.csv", "--status-column"),
        ("id,status\n1,solved\n2,Merged\n3,spam\n", "a.csv", r"row 3.*'Merged' is an unknown status \(so too 'spam'\)"),
        ("id,status\n,solved\n", "a.csv", "row 2.*is no task id"),
        ("id,status,Status\n1,solved,open\n", "a.csv", "two columns are named"),
        ("id,status,usd\n1,solved,6,40\n", "a.csv", "row 2: it has 4 cells and the header has 3"),
        ('id,status,note\n1,solved,"5 inch\n2,solved,\n', "a.csv", "not closed properly"),
        ("id,status\né,solved\n".encode("cp1252"), "a.csv", "not UTF-8 text.*--encoding"),
        ("id,status\n" + "x" * 513 + ",solved\n", "a.csv", "row 2.*512 characters"),
        ('{"id": 1, "status": "solved"}\n\n{"id": 2, "sta', "a.jsonl", "line 3: it is not JSON"),
        ('{"id": 1, "status": "solved"}\n7\n', "a.jsonl", "row 2: it is not an object"),
        ("id,status\n", "a.xlsx", "not a workbook"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, name, message):
    with pytest.raises(UserError, match=message + ".*Nothing was imported"):
        verdicts(saved(tmp_path, content, name))


def test_another_encoding_is_read_when_named(tmp_path):
    assert read(saved(tmp_path, CLEAN.encode("utf-16")), encoding="utf-16") == MEANT


def test_further_columns_only_ever_worsen_a_verdict(tmp_path):
    path = saved(
        tmp_path,
        "id,status,Solved by,Reopened,Group\n1,solved,Bot,no,a\n2,solved,tier-2,no,a\n3,open,,no,a\n4,open,,yes,a\n"
        "5,escalated,,yes,a\n6,whatever,tier-2,?,spam\n7,solved,,no,a\n",
    )
    options = {"escalated_if": ["solved by != bot"], "skip_if": ["Group=sales|spam"]}
    found = verdicts(path, rejected_if=["Reopened", "status=solved & Solved by="], **options)
    assert {row["task_id"]: row["verdict"][0] for row in found} == {"1": "a", "2": "e", "4": "r", "5": "e", "7": "r"}
    with pytest.raises(UserError, match=r"no column 'Reopend'. Did you mean 'Reopened'"):
        verdicts(path, rejected_if=["Reopend"], **options)
    with pytest.raises(UserError, match="is not a condition"):
        verdicts(path, rejected_if=["Reopened>=1"])


def test_a_row_of_totals_is_no_ticket(tmp_path):
    def found(rows):
        path = saved(tmp_path, "id,status,reopens\n1,solved,0\n2,open,1\n" + rows)
        return [row["task_id"] for row in verdicts(path, rejected_if=["reopens>0"])]

    assert found("Total,,1\n") == found("Team A Total,,1\nGrand total:,2,1\n") == found("Yhteensä,,0\n") == ["1", "2"]
    assert found("3,,1\n4,,1\nSum,solved,0\n") == ["1", "2", "3", "4", "Sum"]
    with pytest.raises(UserError, match=r"row 4.*'Yhteensä' meets a condition.*may hold totals"):
        found("Yhteensä,,1\n")


@pytest.mark.parametrize("mapping", ["solved", "solved=done", "solved=accepted,open"])
def test_a_status_option_that_means_nothing_is_refused(tmp_path, mapping):
    with pytest.raises(UserError, match=r"--status .* must be a word"):
        verdicts(saved(tmp_path, CLEAN), status=[mapping])


_FORMATS = ("%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y, %H:%M:%S")
_IDS = st.text(st.characters(categories=("L", "N", "P"), exclude_characters="=.,'"), min_size=1, max_size=12)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(_IDS, st.datetimes(datetime(2020, 1, 1), datetime(2027, 1, 1)), st.integers(0, 10**7)), max_size=5
    ),
    st.sampled_from(_FORMATS),
    st.sampled_from(",;\t"),
    st.sampled_from(["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]),
    st.booleans(),
)
def test_any_verdicts_survive_any_way_of_saving(tmp_path, rows, spelling, delimiter, zone, commas):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["ID", "Status", "At", "USD"])
    for task_id, at, cents in rows:
        amount = f"{cents / 100:,.2f}".translate(str.maketrans(".,", ",.") if commas else {})
        writer.writerow([task_id, "Solved", at.strftime(spelling), amount])
    order = "mdy" if "/" in spelling else None
    assert read(saved(tmp_path, text.getvalue()), timezone=zone, date_order=order) == [
        (task_id, "accepted", to_ns(at.replace(microsecond=0, fold=0, tzinfo=ZoneInfo(zone))), cents * 10**7)
        for task_id, at, cents in rows
    ]


_PIECES = st.sampled_from(
    [*'0123456789,;:./-+ "\n\r\t\0=eTZ{}[]', "2026", "12", "solved", "dec", "pm", "\u0663", "\ufeff", "9" * 20, "00:00"]
)
_NOISE = st.lists(_PIECES, max_size=10).map("".join)
_VALUES = st.recursive(
    _NOISE | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_NOISE, inner, max_size=2),
    max_leaves=3,
)
_FILES = st.one_of(
    st.tuples(st.sampled_from(["at", "usd", "criterion", "correction"]), _NOISE).map(
        lambda given: ("a.csv", f"id|status|{given[0]}\n1|solved|{given[1]}".encode())
    ),
    st.tuples(st.integers(0, len(CLEAN)), _NOISE).map(
        lambda given: ("a.csv", (CLEAN[: given[0]] + given[1] + CLEAN[given[0] :]).encode())
    ),
    st.dictionaries(st.sampled_from(["id", "at", "usd", "status", "variant", "", "#"]), _VALUES).map(
        lambda fields: ("a.jsonl", json.dumps({"id": 1, "status": "solved"} | fields).encode())
    ),
    st.tuples(st.sampled_from(["a.csv", "a.jsonl", "a.xlsx"]), st.binary(max_size=60) | _NOISE.map(str.encode)),
)


@settings(max_examples=600)
@given(_FILES)
def test_any_file_gives_verdicts_that_the_processor_takes_or_one_line(tmp_path, file):
    try:
        said, _ = read_verdicts(saved(tmp_path, file[1], file[0]), Options(status=["solved=accepted"]))
    except UserError as error:
        assert str(error).isprintable()
    else:
        assert len(outcomes_from_parquet(to_parquet(said))) == len(said)
