"""Signed tickets and cookies that let a browser look and cancel. None of them can submit a job."""

import hmac
import time

TICKET_SECONDS = 10 * 60
COOKIE_SECONDS = 7 * 24 * 3600


class Authenticator:
    def __init__(self, cluster_id: str, token: str) -> None:
        self.cookie_name = f"overhand-{cluster_id}"  # Browsers share cookies among ports.
        self._token = token

    def issue(self, purpose: str, seconds: int) -> str:
        return self._signed(purpose, str(int(time.time()) + seconds))

    def is_valid(self, purpose: str, given: str) -> bool:
        expiry = given.partition(".")[0]
        return _match(given, self._signed(purpose, expiry)) and time.time() < int(expiry)

    def is_bearer(self, authorization: str) -> bool:
        return _match(authorization, f"Bearer {self._token}")

    def _signed(self, purpose: str, expiry: str) -> str:
        message = f"{purpose} {expiry}".encode(errors="replace")
        return f"{expiry}.{hmac.digest(self._token.encode(), message, 'sha256').hex()[:32]}"


def _match(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))
