"""Everything that can carry a rate, under the name it has in `Usage.details` and in the price file."""

from typing import NamedTuple

_MILLION = 1_000_000


class Unit(NamedTuple):
    part: str  # the part of the cost that it belongs to
    per: int  # a price is for this many
    library_keys: tuple[str, ...]  # its names in genai-prices
    carved_from: str | None = None  # the token kind that also counts it


UNITS = {
    "input": Unit("input", _MILLION, ("input_mtok",)),
    "cache_write": Unit("cache_write", _MILLION, ("cache_write_mtok",)),
    "cache_read": Unit("cache_read", _MILLION, ("cache_read_mtok",)),
    "output": Unit("output", _MILLION, ("output_mtok",)),
    "reasoning": Unit("output", _MILLION, ("output_reasoning_mtok",), "output"),
    "cache_write_1h": Unit("cache_write", _MILLION, ("cache_write_1h_mtok",), "cache_write"),
    "cache_write_12h": Unit("cache_write", _MILLION, (), "cache_write"),
    "input_audio": Unit("input", _MILLION, ("input_audio_mtok",), "input"),
    "input_image": Unit("input", _MILLION, ("input_image_mtok",), "input"),
    "input_video": Unit("input", _MILLION, ("input_video_mtok",), "input"),
    "cache_read_audio": Unit("cache_read", _MILLION, ("cache_audio_read_mtok",), "cache_read"),
    "cache_read_image": Unit("cache_read", _MILLION, ("cache_image_read_mtok",), "cache_read"),
    "output_audio": Unit("output", _MILLION, ("output_audio_mtok",), "output"),
    "output_image": Unit("output", _MILLION, ("output_image_mtok",), "output"),
    "output_video": Unit("output", _MILLION, ("output_video_mtok",), "output"),
    "characters": Unit("input", _MILLION, ("input_mchars",)),
    "audio_seconds": Unit("input", 3600, ("input_audio_hours", "audio_hours")),
    "pages": Unit("input", 1000, ("input_document_kpages",)),
    "images": Unit("output", 1, ()),
    "web_searches": Unit("fees", 1000, ("web_searches_kcount",)),
    "file_searches": Unit("fees", 1000, ("storage_searches_kcount",)),
    "requests": Unit("fees", 1000, ("requests_kcount",)),
}
