"""Whether the clients that hold caches are still there.

Such a client always has a call waiting here. When its process dies, its machine closes the
connection, and the call breaks. When it sleeps or is cut off, the call ends as usual and no other
follows. The client may well come back from that, so it is given much longer.
"""

import asyncio
import time
from collections.abc import Set

CALL_SECONDS = 2
SECONDS_AFTER_A_BREAK = 45
SECONDS_OF_SILENCE = 3600


class Keepalives:
    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}  # by client

    async def hold_call(self, client: str) -> None:
        """Keep one of the client's calls waiting, and notice how it ends."""
        deadline = self._deadlines[client] = time.monotonic() + SECONDS_OF_SILENCE
        try:
            await asyncio.sleep(CALL_SECONDS)
        except asyncio.CancelledError:
            if self._deadlines.get(client) == deadline:  # If not, the client has called again.
                self._deadlines[client] = time.monotonic() + SECONDS_AFTER_A_BREAK
            raise

    def expired(self, clients: Set[str]) -> set[str]:
        """Which of these have disappeared. A new master counts their silence from its start."""
        now = time.monotonic()
        for client in clients:
            self._deadlines.setdefault(client, now + SECONDS_OF_SILENCE)
        late = {client for client, deadline in self._deadlines.items() if deadline < now}
        for client in late - clients:
            del self._deadlines[client]
        return late & clients
