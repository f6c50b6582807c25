"""Each user with a currency from an HTTP service, which never gets more than 20 calls at once.

python examples/enrichment.py examples/data/users.csv enriched

The service is a stand-in that this script starts on loopback, where containers cannot reach it.
So if a Compose cluster is up, set OVERHAND_CLUSTER=local.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import aiohttp

import overhand


class Currencies:
    def __init__(self, url):
        self.url = url

    async def __aenter__(self):
        self.session = aiohttp.ClientSession(raise_for_status=True)
        return self

    async def __aexit__(self, *error):
        await self.session.close()

    async def __call__(self, user):
        async with self.session.get(self.url, params={"country": user["country"]}) as response:
            return user | await response.json()


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.1)
        (country,) = parse_qs(urlsplit(self.path).query)["country"]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"currency": "NOK" if country == "NO" else "EUR"}).encode())

    def log_message(self, *details):
        pass


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        look_up = Currencies(f"http://127.0.0.1:{service.server_port}")
        users = overhand.read(sys.argv[1]).map(look_up, concurrency=20)
        users.write(sys.argv[2], overhand.JsonLines())
        service.shutdown()
