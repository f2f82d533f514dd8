import os
import shutil
import stat
from pathlib import Path

import pytest

from support.applications import reasons
from taskcost.delivery import format

SAMPLE = Path(__file__).with_name("spool-1")
DOWN = (503, {}, b"")


def leave_behind(applications, gate, source="with taskcost.task(TASK): spend(1), spend(2), spend(4)", **env):
    gate.answer = lambda request: DOWN
    applications.run(source, **env)
    gate.answer = lambda request: None


def test_the_spool_is_private_and_each_endpoint_has_its_own(applications, gate):
    state = applications.folder / "state"
    applications.spool = state / "taskcost" / "spool"
    applications.env |= {"TASKCOST_SPOOL": "", "XDG_STATE_HOME": str(state)}
    leave_behind(applications, gate, "os.umask(0)\nwith taskcost.task(TASK): spend()")
    files = applications.files()
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in files[0].parents[:2]} == {0o700}
    applications.sweep(TASKCOST_ENDPOINT=applications.processor.url)
    assert applications.files() == files


def test_a_folder_that_is_a_link_is_neither_written_nor_sent(applications, gate):
    leave_behind(applications, gate)
    folder = applications.files()[0].parent
    folder.symlink_to(planted := folder.rename(applications.folder / "planted"))
    before = sorted(planted.iterdir())
    printed, logged = applications.run("with taskcost.task(TASK): spend()\nprint(taskcost.flush(120))")
    assert (printed, "is a link" in logged, sorted(planted.iterdir())) == ("True", True, before)
    assert applications.task()["usd"] == 0.01


@pytest.mark.parametrize(
    "trouble",
    [
        "open(os.environ['TASKCOST_SPOOL'], 'w')",  # no folder can be made, as on a read-only disk, even by root
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))",  # full in the middle of a write
    ],
    ids=["read-only", "full"],
)
def test_a_disk_that_cannot_be_written_degrades_to_memory(applications, trouble):
    source = f"{trouble}\nwith taskcost.task(TASK):\n for _ in range(100): spend()\nprint(taskcost.flush(120))"
    printed, logged = applications.run(source)
    assert (printed, logged.count("\n"), "Records wait in memory" in logged) == ("True", 1, True)
    assert (applications.task()["usd"], reasons(applications.task())) == (1, [(1, "completed")])


def test_a_spool_that_is_deleted_under_a_running_process_loses_nothing(applications):
    printed, _ = applications.run("""
    import shutil
    with taskcost.task(TASK):
        assert taskcost.flush(120)
        spend(1)
        shutil.rmtree(os.environ["TASKCOST_SPOOL"], ignore_errors=True)
        spend(2)
    print(taskcost.flush(120))
    """)
    assert (printed, applications.task()["usd"]) == ("True", 3)


def test_the_spool_is_bounded_and_what_does_not_fit_is_counted_and_warned_of_once(applications, gate):
    gate.answer = lambda request: DOWN
    source = """
    taskcost.delivery.spool._MEMORY_BYTES = 100_000
    for _ in range(2000):
        with taskcost.task(TASK):
            spend(0)
    """
    _, logged = applications.run(source, TASKCOST_SPOOL_MB="1")
    assert sum(path.stat().st_size for path in applications.files()) <= 2**20
    assert (logged.count("TASKCOST_SPOOL_MB"), logged.count("have been lost")) == (1, 1)
    gate.answer, gate.seen = lambda request: None, []
    applications.sweep()
    stored = len({span["taskcost.record.id"] for _, span in gate.spans()})
    assert f"lost {6000 - stored:,} records in all" in logged


def test_damage_costs_only_the_records_that_it_touches(applications, gate):
    leave_behind(applications, gate, "with taskcost.task(TASK): spend(1), spend(2), spend(4)\nos._exit(0)")
    (path,) = applications.files()
    content = path.read_bytes()
    at = content.rindex(b"execute_tool step")
    content = content[:at] + b"\0" * 9 + content[at + 9 :]
    path.write_bytes(content + format.entry(format.END, format.NO_KEY, b"torn")[:-1])
    path.with_name("0-garbage.ready").write_bytes(os.urandom(5000))
    path.with_name("0-folder.ready").mkdir()
    printed, logged = applications.sweep()
    assert (printed, logged.count("have been lost")) == ("False", 1)
    assert [path.name for path in applications.files()] == ["0-folder.ready"]
    assert applications.task()["usd"] == 7  # the damaged step's start stands in for it


def test_a_file_of_a_newer_format_is_left_untouched(applications, gate):
    leave_behind(applications, gate)
    newer = applications.files()[0].with_name("0-newer.open")
    newer.write_bytes(content := b"taskcost spool 2\n" + format.entry(format.END, format.NO_KEY, b"?"))
    printed, logged = applications.sweep()
    assert (printed, "newer format" in logged) == ("True", True)
    assert (applications.files(), newer.read_bytes(), applications.task()["usd"]) == ([newer], content, 7)


def test_many_small_files_share_requests(applications, gate):
    leave_behind(applications, gate)
    for path in applications.files():
        for number in range(200):
            shutil.copy(path, path.with_stem(f"{path.stem}{number}"))
    gate.seen.clear()
    assert applications.sweep() == ("True", "")
    assert (len(gate.seen) <= 8, applications.task()["usd"]) == (True, 7)


def test_a_spool_written_in_format_1_opens_whole(applications, gate):
    leave_behind(applications, gate)
    for sample in SAMPLE.iterdir():
        shutil.copy(sample, applications.files()[0].parent)
    assert applications.sweep() == ("True", "")
    done, killed = (applications.processor.task(name) for name in ("sample-done", "sample-killed"))
    assert (done["usd"], done["status"], done["tags"], done["calls"]) == (0.0055, "accepted", {"team": "ship"}, 1)
    assert (killed["usd"], reasons(killed), done["type"]) == (0.25, [(1, "abandoned")], "refund")
    assert sum(of["service.name"] == "sample" for of, _ in gate.spans()) == 7
