"""Does a container engine's part, inside new namespaces: ROOT STAGED VOLUME PATH USER COMMAND..."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

base, staged, volume, volume_path, user, *command = sys.argv[1:]
SET_FLAGS, UP = 0x8914, 1


def mount(*args):
    subprocess.run(["/bin/mount", *args], check=True)


# The new network has no other interface.
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
# With no upper layer, it is read-only.
mount("-t", "overlay", "-o", f"lowerdir={staged}:{base}", "overlay", base)
mount("--bind", volume, base + volume_path)
mount("-t", "proc", "proc", base + "/proc")
for path in ("/dev", "/sys"):
    mount("--rbind", path, base + path)
os.chroot(base)
os.chdir("/")
uid, gid = map(int, user.split(":"))
os.setgroups([])
os.setgid(gid)
os.setuid(uid)
os.execvp(command[0], command)
