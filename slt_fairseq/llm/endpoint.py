"""The API endpoint, its proxy, and the redaction of its secrets."""

import os
import re
import socket
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from slt_fairseq.errors import SltError

OPENAI_URL = "https://api.openai.com/v1"
INVALID_URL_MESSAGE = "OPENAI_BASE_URL is not a URL like http://localhost:8080/v1"
REDACTION_PLACEHOLDER = "[hidden]"

_API_KEY_PATTERN = re.compile(r"\bsk-[\w*.-]+|[\w-]*\*{3,}[\w-]*")  # servers echo keys half masked
# A key this short may be a placeholder, such as `ollama`, that answers can contain.
_MAX_PLACEHOLDER_KEY_LENGTH = 15


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: SplitResult
    key: str

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return the configured endpoint, or None. The URL defaults to OpenAI's if a key is set."""
        url, key = (
            os.environ.get(f"OPENAI_{suffix}", "").strip() for suffix in ("BASE_URL", "API_KEY")
        )
        if not re.fullmatch("[!-~]*", key):
            raise SltError(
                "OPENAI_API_KEY contains a space or a character outside printable ASCII; reset it"
            )
        return cls(_parse_base_url(url or OPENAI_URL), key) if url or key else None

    def __str__(self) -> str:
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path}"

    @property
    def is_loopback(self) -> bool:
        """Whether the host name or address is a loopback one. No DNS lookup is made."""
        host = (self.url.hostname or "").rstrip(".")
        with suppress(OSError):
            host = socket.inet_ntoa(socket.inet_aton(host))  # expands 127.1
        with suppress(ValueError):
            return ip_address(host).is_loopback or ip_address(host).is_unspecified
        return host == "localhost" or host.endswith(".localhost")

    @property
    def identity(self) -> str:
        """The host, port and path, which identify the source of stored answers. No secrets."""
        host = "localhost" if self.is_loopback else self.url.hostname
        port = self.url.port or (443 if self.url.scheme == "https" else 80)
        return f"{host}:{port}{self.url.path.rstrip('/')}"

    @property
    def proxy_url(self) -> str | None:
        """The URL of the environment's proxy for this endpoint. Loopback never has one."""
        if self.is_loopback or proxy_bypass(self.url.netloc.rpartition("@")[2]):
            return None
        proxies = getproxies()
        url = proxies.get(self.url.scheme) or proxies.get("all")
        return url if not url or "://" in url else f"http://{url}"

    def describe_route(self) -> str:
        """Return the endpoint and any proxy, without their credentials."""
        if not (proxy := self.proxy_url):
            return str(self)
        scheme, _, address = proxy.partition("://")
        return f"{self} through the proxy {scheme}://{address.rpartition('@')[2]}"

    @property
    def is_openai(self) -> bool:
        return (self.url.hostname or "").endswith((".openai.com", ".openai.azure.com"))

    @property
    def query_parameters(self) -> dict[str, str]:
        return dict(parse_qsl(self.url.query))

    @property
    def _secrets(self) -> list[str]:
        user, password = (unquote(part or "") for part in (self.url.username, self.url.password))
        basic_credentials = b64encode(f"{user}:{password}".encode()).decode() if user else ""
        secrets = [self.key, password or user, basic_credentials, *self.query_parameters.values()]
        return sorted(filter(None, secrets), key=len, reverse=True)

    def redact_secrets(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) > _MAX_PLACEHOLDER_KEY_LENGTH:
                text = text.replace(secret, REDACTION_PLACEHOLDER)
        return text

    def sanitize_message(self, text: str) -> str:
        """Return a server's or a library's message as one short line, with secrets redacted."""
        text = self.redact_secrets(text)
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REDACTION_PLACEHOLDER, text)
        words = _API_KEY_PATTERN.sub(REDACTION_PLACEHOLDER, text[:400]).split()
        return "".join(filter(str.isprintable, " ".join(words))).rstrip(".")


def _parse_base_url(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_well_formed = (
            "@" not in parts.path + parts.fragment and url.isprintable() and " " not in url
        )
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and is_well_formed
        ):
            return parts
    raise SltError(INVALID_URL_MESSAGE)
