"""Runs the service under uvicorn, at a port, and with a certificate and a key if they follow it."""

import asyncio
import sys

import uvicorn


class Server(uvicorn.Server):
    async def shutdown(self, sockets=None):
        # uvicorn overlooks a connection that it accepts just as it stops, and then waits for as long as that is used.
        for listener in self.servers:
            listener.close()
        await asyncio.sleep(0.5)
        await super().shutdown(sockets)


port, *tls = sys.argv[1:]
keys = dict(zip(["ssl_certfile", "ssl_keyfile"], tls))
Server(uvicorn.Config("service:asgi", port=int(port), lifespan="off", access_log=False, **keys)).run()
