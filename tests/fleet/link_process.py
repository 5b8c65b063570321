"""Passes connections on from one port of this machine to another: PORT TARGET [CERTIFICATE KEY].

SIGUSR1 has it drop what arrives on the connections that it has, as a firewall that has forgotten
them does. $LINK_LATENCY adds that many seconds to each round trip.
"""

import asyncio
import contextlib
import os
import signal
import ssl
import sys

port, target = map(int, sys.argv[1:3])
latency = float(os.environ.get("LINK_LATENCY", 0))
tls = None
if sys.argv[3:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*sys.argv[3:])
remembered = set()


async def copy(reader, writer):
    loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver():
        while item := await on_the_way.get():
            await asyncio.sleep(item[0] - loop.time())
            writer.write(item[1])
        writer.close()

    remembered.add(reader)
    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            if reader in remembered:
                on_the_way.put_nowait((loop.time() + latency / 2, data))
    if reader in remembered:
        on_the_way.put_nowait(None)
    await delivery


async def join(near_reader, near_writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
    await asyncio.gather(copy(near_reader, far_writer), copy(far_reader, near_writer))


def forget():
    remembered.clear()
    print("forgotten", flush=True)


async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, forget)
    await (await asyncio.start_server(join, "127.0.0.1", port, ssl=tls)).serve_forever()


asyncio.run(main())
