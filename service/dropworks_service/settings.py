"""The server's settings."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, SecretStr
from pydantic_settings import NoDecode

from dropworks.settings import Settings
from dropworks_service.credentials import ray_token_file, secret_in


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _without_credentials(location: str) -> str:
    if re.match(r"\w+://[^?]*:[^?]*@", location):
        advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY here and on Ray's nodes"
        raise ValueError(f"holds credentials, which Ray would show and log: {advice}")
    return location


class ServerSettings(Settings):
    database_url: SecretStr | None = None
    storage: Annotated[str, AfterValidator(_without_credentials)] | None = None
    ray_address: Annotated[str, Field(pattern=r"^https?://")] | None = None
    ray_token: SecretStr | None = None
    ray_dashboard_url: str | None = None
    worker_url: str | None = None
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = Field(default=[])
    allow_plugins: bool = False
    cpus: int | None = Field(default=None, ge=1)
    gpus: int | None = Field(default=None, ge=0, le=64)
    cluster_can_grow: bool = False
    lease_seconds: float = Field(default=30, ge=3)
    stall_seconds: PositiveFloat = 600
    idle_seconds: PositiveFloat = 600
    max_retries: int = Field(default=3, ge=0)
    log_format: Literal["text", "json"] = "text"

    @property
    def database(self) -> str:
        default = f"sqlite:///{self.home / 'dropworks.db'}"
        return self.database_url.get_secret_value() if self.database_url else default

    @property
    def uses_sqlite(self) -> bool:
        return self.database.startswith("sqlite")

    @property
    def storage_location(self) -> str:
        location = self.storage or str(self.home / "storage")
        return location if "://" in location else str(Path(location).expanduser().absolute())

    @property
    def ray_home(self) -> Path:
        return self.home / "ray"

    def make_home(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    def admin_token(self) -> str:
        """The operator's token, which the database never sees."""
        if self.token:
            return self.token.get_secret_value()
        self.make_home()
        return secret_in(self.token_file)

    def dashboard_token(self) -> str | None:
        if self.ray_address:
            return self.ray_token.get_secret_value() if self.ray_token else None
        self.make_home()
        return secret_in(ray_token_file(self.ray_home))
