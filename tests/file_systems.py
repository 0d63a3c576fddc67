"""Small mocks of the file systems that clusters have. Each takes pytest's `monkeypatch`."""

import ctypes
import errno
import fcntl
import multiprocessing
import os
import platform
import struct

FORK = multiprocessing.get_context("fork")
FLOCK = {"x86_64": 73, "aarch64": 32}.get(platform.machine()) if platform.system() == "Linux" else None


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def local(patch):
    """A disk."""


def with_locks_local_to_a_host(patch):
    """GPFS, BeeGFS, Lustre's localflock: to another host, every lock seems free."""
    patch.setattr(fcntl, "flock", lambda *_: None)


def without_locks(patch):
    """Lustre without flock, or NFS without its lock daemon."""
    for name in "flock", "lockf":
        patch.setattr(fcntl, name, failing(errno.ENOLCK))


def cifs(patch):
    """Once a lock is taken, writes fail, and there are no hard links and no modes."""
    patch.setattr(fcntl, "flock", lambda *_: patch.setattr(os, "fsync", failing(errno.EACCES)))
    patch.setattr(os, "link", failing(errno.EOPNOTSUPP))
    patch.setattr(os, "chmod", failing(errno.EPERM))


def nfs_that_loses_replies(patch):
    """The request is sent again, and then finds its own link."""
    link = os.link
    patch.setattr(os, "link", lambda *paths: link(*paths) or link(*paths))


def with_stale_listings(patch):
    """A client's cache still says that a name is free, which another host has taken."""
    patch.setattr(os.path, "lexists", lambda _: False)


def cifs_with_stale_listings(patch):
    cifs(patch)
    with_stale_listings(patch)


ALL = [local, with_locks_local_to_a_host, without_locks, cifs, nfs_that_loses_replies]
ALL += [with_stale_listings, cifs_with_stale_listings]


def on_host(patch, name):
    real = os.uname()
    patch.setattr(os, "uname", lambda: os.uname_result((real[0], name, *real[2:])))


def refuse_flock(number):
    """From now on `flock` fails so in this process, in C libraries too. False where the kernel cannot do that."""
    load_call, jump_if_equal, answer, error, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    steps = [(load_call, 0, 0, 0), (jump_if_equal, 0, 1, FLOCK), (answer, 0, 0, error | number), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, prctl = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None).prctl
    return prctl(no_new_privileges, 1, 0, 0, 0) == 0 and prctl(set_seccomp, by_filter, program, 0, 0) == 0


def exit_codes(*jobs):
    """Run each function in a process of its own, all at once."""
    processes = [FORK.Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(300)
        process.kill()
    return [process.exitcode for process in processes]
