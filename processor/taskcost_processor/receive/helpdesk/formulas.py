"""The apostrophe that keeps a spreadsheet from running a cell as a formula: exports put it on, imports take it off."""

import pyarrow as pa
import pyarrow.compute as pc

# Where the list separator is a semicolon, a spreadsheet also starts a cell after one, even inside quotes.
_START = r"(^|[;\t\r\n])"
# Text that only looks guarded is guarded too, so that taking the guard off gives it back.
_FORMULA = r"([\s\"']*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"


def guarded(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _START + _FORMULA, r"\1'\2")


def unguarded(texts: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring(texts, "'")).as_py():  # far quicker than the pattern
        return texts
    return pc.replace_substring_regex(texts, f"{_START}'{_FORMULA}", r"\1\2")
