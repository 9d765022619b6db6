"""Making secrets, keeping them in files, and keeping them from Ray's Jobs."""

import secrets
from hashlib import sha256
from pathlib import Path

from filelock import FileLock


def new_secret() -> str:
    return f"dw_{secrets.token_hex(24)}"


def secret_in(path: Path) -> str:
    """The secret in a file that only its owner can read. The first call makes it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        path.touch(0o600)
        if not path.stat().st_size:
            path.write_text(new_secret())
        return path.read_text().strip()


def ray_token_file(ray_home: Path) -> Path:
    return ray_home / ".ray" / "auth_token"


def kept_from_jobs(variable: str) -> bool:
    """Jobs inherit Ray's environment, and must hold neither the database's secrets nor a token."""
    return variable.startswith(("DROPWORKS_", "PG"))


def digest(token: str) -> str:
    # A token is 192 random bits, so a slow or salted hash would add nothing.
    return sha256(token.encode()).hexdigest()
