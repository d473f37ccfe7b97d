"""Where the server is, and how to reach it."""

import ipaddress
import ssl
import urllib.request
from urllib.parse import SplitResult, parse_qs, urlsplit

from .token import Token, TokenSource


class Settings:
    def __init__(self, url: str, token: TokenSource, timeout: float, heartbeat: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss"):
            raise ValueError("write the URL as http://HOST:PORT")
        scheme = parts.scheme.replace("ws", "http")
        self.url = f"{scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        self.tls = ssl.create_default_context() if scheme == "https" else None
        self.proxy = proxy_for(scheme, parts)
        self.token = Token(token or parse_qs(parts.query.replace("+", "%2B")).get("tkn", [""])[0])
        self.timeout = timeout
        self.heartbeat = heartbeat


def proxy_for(scheme: str, server: SplitResult) -> str | None:
    """Chooses for both libraries, because they read the environment by different rules."""
    if is_on_this_machine(server.hostname or "") or urllib.request.proxy_bypass(server.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def is_on_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
