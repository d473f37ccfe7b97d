"""Reads, writes and follows a Tidings server's resources and files, through any disconnect or restart."""

from .client import Client, News, Reading, Resource, connect
from .errors import Conflict, ConnectionLost, Refused, TidingsError, Unavailable
from .files import File, FileEntry
from .follow import Update
from .session import State
from .watch import Change, Watch

__all__ = [
    "Change",
    "Client",
    "Conflict",
    "ConnectionLost",
    "File",
    "FileEntry",
    "News",
    "Reading",
    "Refused",
    "Resource",
    "State",
    "TidingsError",
    "Unavailable",
    "Update",
    "Watch",
    "connect",
]
