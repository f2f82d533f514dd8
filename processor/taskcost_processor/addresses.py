"""Where the processor listens, and which hosts are this machine."""

import ipaddress
import os
import re
import socket
from typing import NamedTuple

from taskcost_processor.errors import UserError


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


class Address(NamedTuple):
    host: str
    port: int
    option: str

    @classmethod
    def read(cls, text: str, option: str) -> Address:
        """Without a host it is loopback."""
        match = re.fullmatch(r"(?:(?:\[([0-9a-f:.]+)\]|([\w.-]*)):)?(\d{1,5})", text.strip().lower(), re.ASCII)
        if not match or int(match[3]) > 65535:
            raise UserError(f"{option} must be HOST:PORT, such as 127.0.0.1:4418 or [::1]:4418, not {text!r:.60}")
        host = match[1] or match[2] or "localhost"
        return cls("127.0.0.1" if host == "localhost" else host, int(match[3]), option)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def listen(self) -> socket.socket:
        try:
            family, _, _, _, resolved = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            everywhere = self.host == "::"
            return socket.create_server(resolved[:2], family=family, backlog=1024, dualstack_ipv6=everywhere)
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            raise self.unusable(os.strerror(number) if number > 0 else "the host is not known") from None

    def unusable(self, why: str) -> UserError:
        return UserError(f"cannot listen on {self}: {why}. Stop what uses it, or choose another {self.option}.")
