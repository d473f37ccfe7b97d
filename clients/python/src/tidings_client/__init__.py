"""Follows a Tidings server's resources and files, through any cut or restart."""

from .client import Client, File, News, Resource, connect
from .errors import ConnectionLost, Refused, TidingsError
from .follow import Update
from .watch import Change, Watch

__all__ = [
    "Change",
    "Client",
    "ConnectionLost",
    "File",
    "News",
    "Refused",
    "Resource",
    "TidingsError",
    "Update",
    "Watch",
    "connect",
]
