"""The settings that clients, the library and the server share, read from `DROPWORKS_*`."""

from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import AfterValidator, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_PORT = 8470
GPU_FAULT_VARIABLE = "DW_GPU_FAULT"
"""The environment variable through which a node or runner says why it uses no GPU.

Training copies that reason into the experiment's log.
"""
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DROPWORKS_", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Folder = user_data_path("dropworks", appauthor=False)
    data: Folder | None = None
    url: str | None = None
    token: SecretStr | None = None

    @property
    def data_dir(self) -> Path:
        return self.data or self.home / "data"

    @property
    def token_file(self) -> Path:
        return self.home / "token"

    @property
    def url_file(self) -> Path:
        """The file that tells scripts which port the server took.

        Clients ignore the file, because a crashed server leaves it behind with a stale address.
        """
        return self.home / "url"

    @property
    def presence_dir(self) -> Path:
        return self.home / "servers"
