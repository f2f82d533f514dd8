"""The user's price file: aliases, rates and discounts."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

from taskcost_semconv.money import MAX_USD
from taskcost_semconv.pricing.listed import sellers
from taskcost_semconv.pricing.rates import Price
from taskcost_semconv.pricing.units import UNITS

_MAX_BYTES = 5_000_000
_CONDITIONS = ("provider", "tier", "region")
STANDARD = ("default", "standard", "auto", "global")  # names for no tier, and for no region


class PriceFileError(ValueError):
    """The price file cannot be used. The message is one line, with the cause and the remedy."""


class Alias(NamedTuple):
    model: str
    provider: str | None


class CustomPrice(NamedTuple):
    since: date
    conditions: dict[str, str | None]
    prices: dict[str, Price]


@dataclass(frozen=True)
class Overrides:
    """Model and provider names are kept in lower case."""

    aliases: dict[str, Alias] = field(default_factory=dict)
    models: dict[str, list[CustomPrice]] = field(default_factory=dict)
    discounts: dict[str, Decimal] = field(default_factory=dict)

    def price_for(self, models: Iterable[str], day: date, facts: set[tuple[str, str | None]]) -> CustomPrice | None:
        """The first named model's most specific entry whose conditions are all `facts`; of several, the newest."""
        for model in models:
            applicable = [
                entry
                for entry in self.models.get(model.lower(), ())
                if entry.since <= day and entry.conditions.items() <= facts
            ]
            if applicable:
                return max(applicable, key=lambda entry: (len(entry.conditions), entry.since))
        return None


def read(path: str | Path) -> Overrides:
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise ValueError("it is over the limit of 5 MB")
        document = _table(tomllib.loads(text, parse_float=_decimal), "the file", ("aliases", "models", "discounts"))
        aliases, models, discounts = (
            _table(document.get(section, {}), f"[{section}]").items() for section in ("aliases", "models", "discounts")
        )
        return Overrides(
            {name.lower(): _alias(name, target) for name, target in aliases},
            {name.lower(): _custom_prices(name, entries) for name, entries in models},
            {_seller(name): _number(share, f'discounts."{name}" (0.15 is 15% off)', 1) for name, share in discounts},
        )
    except OSError as error:
        raise PriceFileError(f"cannot read the price file {path}: {error.strerror}. Check TASKCOST_PRICES.") from None
    except UnicodeError:
        raise PriceFileError(f"the price file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise PriceFileError(f"the price file {path} is not valid: {error}. Correct it and start again.") from None


def _decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError(f"the exponent of {text!r:.40} is out of range") from None


def _place(section: str, name: str) -> str:
    """As the file spells it, on one line."""
    return f"{section}.{json.dumps(name, ensure_ascii=False)}"


def _table(value: Any, where: str, allowed: Iterable[str] = ()) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a table")
    known = list(allowed)
    for key in value:
        if known and key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}"
            if isinstance(value[key], dict) and not close and where != "the file":
                hint = "a name with a dot needs quotes"
            raise ValueError(f"{where} has an unknown key {key!r} ({hint})")
    return value


def _seller(name: str) -> str:
    name = name.lower()
    if name == "*" or name in (known := sellers()):
        return name
    close = [each for each in known if name in each] or difflib.get_close_matches(name, known, 1)
    hint = f'did you mean "{close[0]}"?' if close else 'use one such as openai, anthropic, google, aws, azure or "*"'
    raise ValueError(f"[discounts] names {name!r:.40}, which has no list prices ({hint})")


def _alias(name: str, target: Any) -> Alias:
    where = _place("aliases", name)
    entry = _table({"model": target} if isinstance(target, str) else target, where, ("model", "provider"))
    if "model" not in entry or not all(isinstance(value, str) and value for value in entry.values()):
        raise ValueError(f'{where} must be a model name, or {{model = "...", provider = "..."}}')
    return Alias(entry["model"], entry.get("provider"))


def _custom_prices(name: str, entries: Any) -> list[CustomPrice]:
    where = _place("models", name)
    custom = []
    for entry in entries if isinstance(entries, list) else [entries]:
        since = _table(entry, where, (*UNITS, *_CONDITIONS, "since")).get("since", date.min)
        if not isinstance(since, date) or isinstance(since, datetime):
            raise ValueError(f"{where}.since must be a date without quotes, such as 2027-01-31")
        prices: dict[str, Price] = {
            unit: ((-1, _number(entry[unit], f"{where}.{unit}", MAX_USD)),) for unit in UNITS if unit in entry
        }
        if not prices:
            raise ValueError(f"{where} has no rate: give input and output, in dollars per million tokens")
        given = {key: str(entry[key]).lower() for key in _CONDITIONS if key in entry}
        conditions = {key: None if text in STANDARD else text for key, text in given.items()}
        custom.append(CustomPrice(since, conditions, prices))
    return custom


def _number(value: Any, where: str, most: int) -> Decimal:
    if type(value) not in (int, Decimal) or not (Decimal(value).is_finite() and 0 <= value <= most):
        raise ValueError(f"{where} must be a number from 0 to {most:,} without quotes, not {str(value)[:40]!r}")
    return Decimal(value)
