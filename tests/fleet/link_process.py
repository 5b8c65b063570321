"""Passes connections on from one port of this machine to another: PORT TARGET [CERTIFICATE KEY]."""

import asyncio
import ssl
import sys

port, target = map(int, sys.argv[1:3])
tls = None
if sys.argv[3:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*sys.argv[3:])


async def copy(reader, writer):
    while data := await reader.read(1 << 20):
        writer.write(data)
    writer.close()


async def join(near_reader, near_writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
    await asyncio.gather(copy(near_reader, far_writer), copy(far_reader, near_writer))


async def main():
    await (await asyncio.start_server(join, "127.0.0.1", port, ssl=tls)).serve_forever()


asyncio.run(main())
