"""Where records go, from the environment."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

DEFAULT_ENDPOINT = "http://localhost:4418"
_DEFAULT_SPOOL_MB = "512"


@dataclass(frozen=True)
class Settings:
    url: str
    token: str = field(repr=False)
    folder: Path
    spool_bytes: int

    @classmethod
    def from_environment(cls) -> Settings | None:
        """None where delivery is off. Raises ValueError."""
        endpoint = os.environ.get("TASKCOST_ENDPOINT", "").strip() or DEFAULT_ENDPOINT
        if endpoint.lower() == "none":
            return None
        url = _checked(endpoint).rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        token = os.environ.get("TASKCOST_TOKEN", "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("TASKCOST_TOKEN must be one line of ASCII: check how it was copied.")
        megabytes = os.environ.get("TASKCOST_SPOOL_MB", "").strip() or _DEFAULT_SPOOL_MB
        if not megabytes.isdecimal() or not int(megabytes):
            raise ValueError(f"TASKCOST_SPOOL_MB must be a whole number above 0, not {megabytes!r:.40}.")
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        root = Path(os.path.expanduser(os.environ.get("TASKCOST_SPOOL") or state / "taskcost" / "spool"))
        return cls(url, token, root.absolute() / hashlib.sha256(url.encode()).hexdigest()[:16], int(megabytes) * 2**20)


def _checked(endpoint: str) -> str:
    if "@" in endpoint or "?" in endpoint:
        raise ValueError("TASKCOST_ENDPOINT must hold no password or query: put the secret in TASKCOST_TOKEN.")
    try:
        parts = urlsplit(endpoint)
        plain = endpoint.isascii() and endpoint.isprintable() and " " not in endpoint
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return endpoint
    except ValueError:
        pass
    raise ValueError(f"TASKCOST_ENDPOINT must be a URL such as {DEFAULT_ENDPOINT}, or none, not {endpoint!r:.80}.")
