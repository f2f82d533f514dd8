import threading

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.applications import plain
from taskcost.context.state import Place
from taskcost.delivery import format, spool
from taskcost.delivery.encoding import encode_request, encode_resource, encode_span, lasting_until
from taskcost.delivery.folder import Folder

TEXT = st.text(max_size=20) | st.integers(100, 20_000).map(lambda length: "é" * length)
SCALARS = TEXT | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)
ATTRIBUTES = st.dictionaries(st.text(min_size=1, max_size=200), SCALARS | st.lists(SCALARS, max_size=2), max_size=6)


@given(ATTRIBUTES, ATTRIBUTES, TEXT, st.integers(1, 2**128 - 1), st.integers(1, 2**64 - 1))
def test_the_protobuf_library_reads_back_what_we_encode(resource, attributes, name, trace_id, span_id):
    attributes["taskcost.kind"] = "call"
    encoded = lasting_until(encode_span(name, Place(trace_id, span_id, 1, False), 5, 5, attributes, False), 9)
    (sent,) = ExportTraceServiceRequest.FromString(
        encode_request([(encode_resource(resource), encoded)])
    ).resource_spans
    (span,) = sent.scope_spans[0].spans
    assert (repr(plain(sent.resource.attributes)), repr(plain(span.attributes))) == (repr(resource), repr(attributes))
    assert (span.name, span.start_time_unix_nano, span.end_time_unix_nano) == (name, 5, 9)
    assert tuple(map(int.from_bytes, (span.trace_id, span.span_id, span.parent_span_id))) == (trace_id, span_id, 1)


@settings(max_examples=300)
@given(st.lists(st.binary(max_size=30), min_size=1, max_size=8), st.data())
def test_the_reader_keeps_every_entry_that_damage_has_not_touched_and_invents_none(spans, data):
    entries = [format.entry(format.END, format.NO_KEY, span) for span in spans]
    content = format.FIRST_LINE + b"".join(entries)
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, len(content)))
    damaged = content[:start] + data.draw(st.binary(max_size=20) | st.just(entries[0][:12] * 3)) + content[end:]
    found, offset = [span for _, span in format.parse(damaged, 0).records], len(format.FIRST_LINE)
    assert set(found) <= set(spans)
    for span, entry in zip(spans, entries, strict=True):
        assert span in found or (start < offset + len(entry) and end > offset)
        offset += len(entry)


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=1), st.binary(max_size=40))), st.binary(min_size=1))
def test_the_reader_takes_any_entries_and_counts_what_follows_them_as_damage(entries, rest):
    content = b"".join(format.entry(kind, format.NO_KEY, payload) for kind, payload in entries)
    assert format.parse(format.FIRST_LINE + content + rest, 1).damaged == 1


def test_every_record_is_in_one_file_whatever_interrupts_a_write_or_a_seal(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_FILE_BYTES", 500)
    folder, losses, numbers = Folder(tmp_path / "endpoint", 2**30), [], iter(range(10**9))
    own = spool.Spool(folder, lambda *loss: losses.append(loss))

    def record():
        key = next(numbers).to_bytes(16)
        own.add(format.START, key, (b"", bytes(18)))
        own.add(format.END, key, (b"", key))

    def interrupted(function):
        def interrupt(*arguments):  # as the collector or a signal handler can
            if threading.current_thread() is threading.main_thread() and interruptions:
                interruptions.pop()
                record()
            return function(*arguments)

        return interrupt

    interruptions = [None] * 50
    monkeypatch.setattr(folder, "seal", interrupted(folder.seal))
    threads = [threading.Thread(target=lambda: [record() for _ in range(200)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(100):
        record()
        own.seal()
    for thread in threads:
        thread.join()
    own.seal()
    stored = [span for path in folder.path.glob("*.ready") for _, span in format.parse(path.read_bytes(), None).records]
    assert (sorted(map(int.from_bytes, stored)), losses, interruptions) == (list(range(750)), [], [])
