"""Becomes a command that sees all of this machine's files, but can change none and reach no server.

It lays overlay file systems over everything in a mount namespace of its own, and has a network namespace with nothing
but a loopback, so it covers every library and every path. Its arguments are the scratch folder and the command.
"""

import ctypes
import fcntl
import os
import re
import shutil
import socket
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from lightning_tpu.check.records import Notice, Records

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
_LARGEST_COPY = 2**24  # bytes
_libc = ctypes.CDLL(None, use_errno=True)


def enter(scratch: Path, shared: Path, allows_writes: bool = False, allows_network: bool = False) -> None:
    """From here on, only what is written in ``shared`` reaches the real files."""
    here = Path.cwd()
    is_privileged = _unshare(_NEW_MOUNTS if allows_network else _NEW_MOUNTS | _NEW_NETWORK)
    if not allows_network:  # the script's own processes may still meet
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if not allows_writes:
        _mount("none", Path("/"), _RECURSIVE | _PRIVATE)
        _View(scratch, ",redirect_dir=on" if is_privileged else ",userxattr", here).build(shared)
        os.chroot(scratch / "root")
        os.chdir(here)


def _unshare(namespaces: int) -> bool:
    """That takes privileges, which anyone has in a namespace of users. Returns whether the process had its own."""
    user, group = os.geteuid(), os.getegid()
    if not _libc.unshare(namespaces):
        return True
    _check(_libc.unshare(_NEW_USERS | namespaces), "unshare")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    return False


class _View:
    def __init__(self, scratch: Path, options: str, here: Path) -> None:
        self._scratch, self._options, self._here = scratch, options, here
        points = [line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
        points = [re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point) for point in points]
        self._above_mounts = {parent for point in points for parent in Path(os.fsdecode(point)).parents}

    def build(self, shared: Path) -> None:
        self._add(Path("/"))
        with suppress(OSError):
            self._overlay(Path("/dev/shm"))
        _mount(str(shared), self._at("root", shared), _BIND)

    def _at(self, tree: str, path: Path) -> Path:
        return self._scratch / tree / path.relative_to("/")

    def _add(self, path: Path) -> None:
        twin = self._at("root", path)
        if path.is_symlink():
            twin.symlink_to(path.readlink())
        elif path in _KERNEL_FOLDERS:
            twin.mkdir()
            _mount(str(path), twin, _BIND | _RECURSIVE)
        elif path in self._above_mounts or path == Path("/"):  # an overlay would not show the mounts below it
            twin.mkdir(parents=True)
            for child in path.iterdir():
                try:
                    self._add(child)
                except OSError:  # what can't be read is left out
                    if self._here.is_relative_to(child):
                        raise
        elif path.is_dir():
            twin.mkdir()
            try:
                self._overlay(path)
            except OSError:  # not every file system takes one
                if self._here.is_relative_to(path):
                    raise
                _bind_read_only(path, twin)
        elif path.is_file() and path.stat().st_size <= _LARGEST_COPY:
            shutil.copy2(path, twin)
        elif not path.is_socket():  # behind which is a server, as the overlays hide too
            twin.touch()
            _bind_read_only(path, twin)

    def _overlay(self, path: Path) -> None:
        layers = {"lowerdir": path, "upperdir": self._at("changes", path), "workdir": self._at("work", path)}
        # Without privileges, the overlay can't make its own copy of a folder that belongs to another user
        likely = (self._here, Path(os.path.expanduser("~")).resolve(), Path(tempfile.gettempdir()).resolve())
        for folder in (path, *likely):
            if folder.is_relative_to(path) and folder.is_dir():
                self._at("changes", folder).mkdir(parents=True, exist_ok=True)
        layers["workdir"].mkdir(parents=True)
        handles = {name: os.open(folder, os.O_PATH) for name, folder in layers.items()}  # a path may hold a comma
        try:
            options = ",".join(f"{name}=/proc/self/fd/{handle}" for name, handle in handles.items())
            _mount("overlay", self._at("root", path), 0, options + self._options)
        finally:
            for handle in handles.values():
                os.close(handle)


def _bind_read_only(path: Path, twin: Path) -> None:
    kept = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount(str(path), twin, _BIND)
    try:
        _mount("none", twin, _BIND | _REMOUNT | _READ_ONLY | kept)
    except OSError:
        _libc.umount(bytes(twin))
        raise


def _mount(source: str, point: Path, flags: int, options: str = "") -> None:
    result = _libc.mount(os.fsencode(source), bytes(point), b"overlay", ctypes.c_ulong(flags), options.encode())
    _check(result, "mount")


def _check(result: int, call: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")


def main(scratch: str, *command: str) -> None:
    records = Records.from_environment()
    try:
        enter(Path(scratch), records.folder, records.allows_writes, records.allows_network)
    except OSError as error:
        text = (
            f"The script was not started, since it can't be kept from your files and servers here ({error}). That"
            " takes Linux 5.11 with user namespaces, which containers and Ubuntu 24.04 turn off, and a TMPDIR on a"
            " local disk. Where nothing can be lost, as in a fresh container, pass `--allow-writes --allow-network`."
        )
    else:
        try:
            os.execvp(command[0], command)
        except OSError as error:
            text = f"Could not start {command[0]}: {error.strerror}. Run a script as `python train.py`."
    records.write(Notice("error", text))


if __name__ == "__main__":
    main(*sys.argv[1:])
