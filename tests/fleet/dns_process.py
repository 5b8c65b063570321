"""A name server on a port of this machine. A name's address is in the file of that name."""

import socket
import struct
import sys
from pathlib import Path

HEADER_BYTES = 12
FOUND, NO_SUCH_NAME = 0x8180, 0x8183

server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", int(sys.argv[1])))
print("ready", flush=True)
while True:
    query, peer = server.recvfrom(512)
    labels, at = [], HEADER_BYTES
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode())
        at += 1 + size
    file = Path(".".join(labels))
    known = file.exists()
    reply = query[:2] + struct.pack("!5H", FOUND if known else NO_SUCH_NAME, 1, known, 0, 0)
    reply += query[HEADER_BYTES : at + 5]
    if known:
        # An A record for the question's name, good for five seconds.
        reply += struct.pack("!3HIH", 0xC000 + HEADER_BYTES, 1, 1, 5, 4)
        reply += socket.inet_aton(file.read_text())
    server.sendto(reply, peer)
