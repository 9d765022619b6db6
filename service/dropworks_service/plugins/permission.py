"""Whether this server takes plugins. Adding one runs code on the cluster."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from dropworks_service.auth import tokens
from dropworks_service.errors import Forbidden
from dropworks_service.service import Service


def check_allowed(service: Service) -> None:
    """One person's own server takes plugins, and a shared one only if its operator says so."""
    if not service.settings.allow_plugins and (sign := _sign_of_sharing(service)):
        raise Forbidden(
            f"A plugin runs its code on the cluster, and this server {sign}. To add or remove "
            "plugins here, its operator has to start it with DROPWORKS_ALLOW_PLUGINS=true."
        )


def _sign_of_sharing(service: Service) -> str | None:
    settings = service.settings
    if not service.on_loopback:
        return "listens beyond loopback"
    if settings.ray_address:
        return "uses an external Ray"
    in_urls = [urlsplit(url).hostname or url for url in (settings.url, settings.worker_url) if url]
    if others := [name for name in (*settings.allowed_hosts, *in_urls) if not _is_loopback(name)]:
        return f"answers to the host name {others[0]}"
    with service.database.read() as connection:
        if any(token.revoked_at is None for token in tokens.listed(connection)):
            return "has named tokens"
    return None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"
