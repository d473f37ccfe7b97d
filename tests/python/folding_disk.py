"""Mounts a folder as a disk that imitates a Mac's: `folding_disk.py FOLDER MOUNT_POINT`.

A name keeps the spelling that it was made with, and answers to any case and any Unicode normalisation. Like an SMB
share, the disk also refuses to sync a file. It prints one line once it is mounted.
"""

import errno
import os
import sys
import unicodedata
from pathlib import Path

import fuse


def caseless(name):
    """Unicode's canonical caseless form, as its section 3.13 defines it."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


class FoldingDisk(fuse.Operations):
    use_ns = True

    def __init__(self, store):
        self.store = Path(store)

    def stored(self, path):
        place = self.store
        for name in Path(path).parts[1:]:
            listed = os.listdir(place) if place.is_dir() else []
            place /= {caseless(other): other for other in listed}.get(caseless(name), name)
        return place

    def __call__(self, operation, path, *arguments):
        """Each operation gets the stored file in place of the path that was asked for."""
        return super().__call__(operation, path and self.stored(path), *arguments)

    def init(self, _):
        print("mounted", flush=True)

    def getattr(self, file, handle=None):
        found = os.lstat(file) if handle is None else os.fstat(handle)
        facts = {f"st_{name}": getattr(found, f"st_{name}") for name in ("ino", "mode", "nlink", "uid", "gid", "size")}
        return facts | {f"st_{name}": getattr(found, f"st_{name}_ns") for name in ("atime", "mtime", "ctime")}

    def readdir(self, folder, _):
        return [".", ".."] + os.listdir(folder)

    def rename(self, source, target):
        stored = self.stored(target)
        is_respelling = stored == source
        source.rename(source.with_name(Path(target).name) if is_respelling else stored)

    def create(self, file, mode, _=None):
        return os.open(file, os.O_CREAT | os.O_RDWR, mode)

    def open(self, file, flags):
        # The kernel gives each write its offset.
        return os.open(file, flags & ~os.O_APPEND)

    def read(self, _, count, offset, handle):
        return os.pread(handle, count, offset)

    def write(self, _, data, offset, handle):
        return os.pwrite(handle, data, offset)

    def fsync(self, *_):
        raise fuse.FuseOSError(errno.ENOTSUP)

    def release(self, _, handle):
        os.close(handle)

    def truncate(self, file, length, _=None):
        os.truncate(file, length)

    def utimens(self, file, times=None):
        os.utime(file, ns=times)

    def link(self, new, existing):
        os.link(self.stored(existing), new)

    def symlink(self, new, target):
        new.symlink_to(target)

    readlink = staticmethod(os.readlink)
    mkdir = staticmethod(os.mkdir)
    rmdir = staticmethod(os.rmdir)
    unlink = staticmethod(os.unlink)
    chmod = staticmethod(os.chmod)


# The kernel must remember no name, since it does not know that two spellings are one file.
uncached = {"entry_timeout": 0, "negative_timeout": 0, "attr_timeout": 0}
fuse.FUSE(FoldingDisk(sys.argv[1]), sys.argv[2], foreground=True, nothreads=True, use_ino=True, hard_remove=True, **uncached)
