"""A new network namespace has one interface, which is down. This brings it up."""

import fcntl
import socket
import struct

SET_FLAGS, UP = 0x8914, 1

with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
