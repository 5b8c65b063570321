"""Does a container engine's part, inside new namespaces: ROOT STAGED VOLUME PATH USER COMMAND..."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

base, staged, volume, volume_path, user, *command = sys.argv[1:]


def mount(*args):
    subprocess.run(["/bin/mount", *args], check=True)


runpy.run_path(str(Path(__file__).parents[1] / "bring_up_loopback.py"))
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
