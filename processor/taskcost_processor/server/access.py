"""Who may ask what: tokens, TLS, and the guards against web pages in the user's browser."""

import base64
import contextlib
import hmac
import ipaddress
import re
import ssl
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from taskcost_processor.addresses import Address, is_loopback
from taskcost_processor.errors import UserError

# Names that no outside DNS server answers for. Docker Desktop gives the second to the machine that runs it.
_LOCAL_NAME = re.compile(r"(.+\.)?localhost|host\.docker\.internal")
# What a form can send without the browser asking first, and whose body can be made to read as JSON.
_FORM_TYPES = ("text/plain", "multipart/form-data")


class Unauthenticated(UserError):
    pass


class Forbidden(UserError):
    pass


class Access:
    def __init__(self, token: str | None, write_token: str | None, addresses: Iterable[Address]) -> None:
        self._token, self._write_token = _checked(token, "--token"), _checked(write_token, "--write-token")
        if self._write_token and self._token in (None, self._write_token):
            raise UserError("--write-token needs a different --token beside it, for those who may read.")
        for address in addresses:
            if not self._token and not is_loopback(address.host):
                raise UserError(
                    f"{address.option} {address} can be reached from other machines, so it needs a token. "
                    "Set TASKCOST_TOKEN (or --token), or listen on 127.0.0.1."
                )

    def check_token(self, authorization: str | None, *, only_writes: bool) -> None:
        if not self._token:
            return
        offered = _offered(authorization or "")
        if hmac.compare_digest(offered, self._token):
            return
        if not self._write_token or not hmac.compare_digest(offered, self._write_token):
            raise Unauthenticated(
                "this processor needs its token: set TASKCOST_TOKEN, or send `Authorization: Bearer TOKEN`."
            )
        if not only_writes:
            raise Forbidden("this token may only send spans and outcomes. Use the one that was given as --token.")

    def check_not_from_a_page(self, method: str, content_type: str, headers: Mapping[str, str]) -> None:
        """A page can make the browser send a request, with any password that it remembers, but not hide that it did."""
        host = headers.get("Host", "localhost")
        if not self._token and not _cannot_be_rebound(host):
            raise Forbidden("without a token the processor answers only to localhost. Ask for that, or set --token.")
        origin, site = headers.get("Origin"), headers.get("Sec-Fetch-Site")
        followed_link = method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        if site:
            foreign = site not in ("same-origin", "none") and not followed_link
        else:
            foreign = origin is not None and origin.partition("://")[2].lower() != host.lower()
        if foreign:
            raise Forbidden("requests from other sites' pages are refused. Send this from a server.")
        if method == "POST" and content_type in _FORM_TYPES:
            raise Forbidden(
                f"a web form could send {content_type}, so it is refused. Give the body's own Content-Type."
            )


class Tls(NamedTuple):
    context: ssl.SSLContext
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, certificate: str | None, key: str | None) -> Tls | None:
        if not certificate and not key:
            return None
        if not certificate or not key:
            raise UserError("TLS needs both --tls-cert and --tls-key.")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(certificate, key, password="")
            return cls(context, Path(certificate).read_bytes(), Path(key).read_bytes())
        except OSError as error:
            raise UserError(
                f"cannot use {certificate} and {key} ({error.strerror}). "
                "Give --tls-cert a PEM certificate, and --tls-key its key without a passphrase."
            ) from None


def _checked(token: str | None, option: str) -> bytes | None:
    if not token:
        return None
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise UserError(f"{option} must be ASCII without spaces. Make one with `openssl rand -hex 32`.")
    return token.strip().encode()


def _offered(authorization: str) -> bytes:
    """A bearer token, or the password that a person typed into the browser."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return b""


def _cannot_be_rebound(host: str) -> bool:
    """A page whose own DNS name has been pointed at this machine still sends that name."""
    with contextlib.suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return bool(_LOCAL_NAME.fullmatch(name) or ipaddress.ip_address(name))
    return False
