"""Login links. They end up in logs, so they carry a signed expiry and never the token."""

import hmac
import time

MINUTES = 10


def link(url: str, token: str) -> str:
    return f"{url}/login?code={_signed(str(int(time.time()) + MINUTES * 60), token)}"


def is_valid(code: str, token: str) -> bool:
    expiry = code.partition(".")[0]
    genuine = hmac.compare_digest(code.encode(), _signed(expiry, token).encode())
    return genuine and time.time() < int(expiry)


def _signed(expiry: str, token: str) -> str:
    signature = hmac.digest(token.encode(), f"login until {expiry}".encode(), "sha256")
    return f"{expiry}.{signature[:16].hex()}"
