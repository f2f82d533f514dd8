"""OpenAI's endpoints for pictures and sound, where the text of a request says little of its price."""

from typing import Any

from taskcost.metering.exchange import Api, Fields, Reply, Request, count, fields, items, text
from taskcost.providers.openai_usage import read_reported_nanos, read_usage
from taskcost_semconv.usage import Usage


def read_image_usage(given: Fields) -> Usage:
    usage = read_usage(given)
    if not given.get("output_tokens_details"):
        usage.add_detail("output_image", usage.output)
    return usage


class _MediaApi(Api):
    estimable = False

    def read_event(self, event: Any, reply: Reply) -> bool:
        if fields(event).get("usage"):
            self.read(event, reply)
            reply.last_events += 1
        return False

    def last_events(self, body: Fields) -> int:
        return self.answers(body)

    def hides_input(self, body: Fields) -> bool:
        return True


class Images(_MediaApi):
    operation = "image_generation"

    def read(self, body: Any, reply: Reply) -> None:
        answer = fields(body)
        given = fields(answer.get("usage"))
        reply.model, reply.reported_nanos = text(answer.get("model")), read_reported_nanos(given)
        usage = read_image_usage(given)
        if not usage.tokens:
            usage.add_detail("images", len(items(answer.get("data"))))
            if not usage.details:
                return
        if drafting := fields(answer.get("svg_usage")):
            drafted = read_usage(drafting)
            reply.parts = [(None, usage), (text(drafting.get("model")), drafted)]
            usage += drafted
        # A stream reports each picture apart.
        reply.usage, reply.final = reply.usage + usage if reply.usage else usage, True

    def answers(self, body: Fields) -> int:
        return count(body.get("n")) or 1


class Transcription(_MediaApi):
    operation = "transcription"

    def read(self, body: Any, reply: Reply) -> None:
        answer = fields(body)
        given = fields(answer.get("usage"))
        usage, seconds = read_usage(given), given.get("seconds") or answer.get("duration")
        if not usage.tokens and isinstance(seconds, int | float) and seconds > 0:
            usage.add_detail("audio_seconds", seconds)
        if usage.tokens or usage.details:
            reply.usage, reply.final = usage, True


class Speech(_MediaApi):
    """The older models bill by the character. The newer bill by tokens, which only a stream of events reports."""

    operation = "speech"

    def read_request(self, request: Request) -> None:
        request.usage = Usage(details={"characters": len(text(request.body.get("input")) or "")})

    def read(self, body: Any, reply: Reply) -> None:
        if given := fields(fields(body).get("usage")):
            reply.usage, reply.final = read_usage(given), True
