"""Names and values packed into one text column, as `RS name US value`, which both engines can take apart."""

BEFORE_NAME, BEFORE_VALUE = "\x1e", "\x1f"


def pack(values: dict[str, object]) -> str | None:
    return "".join(f"{BEFORE_NAME}{name}{BEFORE_VALUE}{value}" for name, value in values.items()) or None


def unpack(text: str | None) -> dict[str, str]:
    return dict(pair.split(BEFORE_VALUE, 1) for pair in text.split(BEFORE_NAME)[1:]) if text else {}


def value_sql(column: str, name: str) -> str:
    """SQL for one value, as text or null. `name` must come from our own code."""
    return f"nullif(split_part(split_part({column}, chr(30) || '{name}' || chr(31), 2), chr(30), 1), '')"
