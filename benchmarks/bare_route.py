"""A FastAPI route that reads one Redis key, served as Onemore's are: `python -m benchmarks.bare_route REDIS_URL`."""

import gc
import socket
import sys

import uvicorn
from fastapi import FastAPI, Response
from redis.asyncio import Redis

app = FastAPI(telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False})
client = Redis.from_url(sys.argv[1], protocol=2)


@app.get("/v1/risk/{player_id}")
async def read(player_id: str) -> Response:
    return Response(await client.get(player_id), media_type="application/json")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    gc.freeze()
    uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, server_header=False)).run([listener])
