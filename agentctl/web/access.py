"""Who may ask the server for what."""

import base64
import binascii
import ipaddress
import secrets
import socket
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from agentctl.errors import InputError
from agentctl.exchange.protocol import is_loopback
from agentctl.store.types import Parts

WRONG_TOKEN = "That token is wrong: it is not the one that the server was started with."


@dataclass(frozen=True)
class Access:
    host: str
    token: str | None
    # Host names that clients use, beyond the address itself.
    names: tuple[str, ...]
    max_upload: int
    # The most that goes along with a run.
    parts: Parts = field(default_factory=Parts)

    def __post_init__(self) -> None:
        if not (self.token or self.is_private):
            raise InputError(
                "Other machines could reach this server, so it needs a token. "
                "Set AGENTCTL_TOKEN, or pass --token."
            )

    @property
    def is_private(self) -> bool:
        """Whether only this machine can reach the server.

        Another name means that a proxy brings other machines to the loopback address.
        """
        return all(map(is_loopback, (self.host, *self.names)))

    def check_read(self, request: Request) -> None:
        if not self._is_our_name(request.headers.get("host", "")):
            raise HTTPException(
                400, "The server does not go by that host name. --allow-host adds a name."
            )
        if not (self.is_private or self._has_token(request, "bearer", "basic")):
            missing = "This needs the server's token: as --token, or in a browser as the password."
            message = WRONG_TOKEN if _given_token(request, "bearer", "basic") else missing
            raise HTTPException(401, message, {"WWW-Authenticate": 'Basic realm="agentctl"'})

    def check_write(self, request: Request) -> None:
        if not self.token:
            raise HTTPException(403, "The server is read-only, since it was given no token.")
        # A browser sends a password that it remembers, even when another site asks it to.
        if not self._has_token(request, "bearer"):
            missing = "Uploads need the server's token. Set AGENTCTL_TOKEN, or pass --token."
            message = WRONG_TOKEN if _given_token(request, "bearer") else missing
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _is_our_name(self, header: str) -> bool:
        """Whether the Host header names this server.

        A stranger's site can point its own name at this machine, and so read its answers.
        """
        try:
            name = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        if "@" in header or "/" in header:
            return False
        if is_loopback(name) or name in {known.lower() for known in (self.host, *self.names)}:
            return bool(name)
        return not is_loopback(self.host) and (
            name == socket.gethostname().lower() or _is_address(name)
        )

    def _has_token(self, request: Request, *schemes: str) -> bool:
        given = _given_token(request, *schemes)
        return bool(self.token and secrets.compare_digest(given, self.token.encode()))


def _given_token(request: Request, *schemes: str) -> bytes:
    """The token that the request brings in one of these ways. Empty if it brings none."""
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    given = text.strip().encode()
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except binascii.Error:
            return b""
    return given if scheme.lower() in schemes else b""


def _is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False
