"""Commands for those who run the server."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from dropworks.client import Client
from dropworks.settings import DEFAULT_PORT
from dropworks_service.auth import login_links
from dropworks_service.cli import server_log
from dropworks_service.cli.connection import connect, stop_on_sigterm
from dropworks_service.cli.terminal import AsJson, print_json, print_table, say

commands = typer.Typer()
token = typer.Typer(invoke_without_command=True)
commands.add_typer(token, name="token")


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
) -> None:
    """Start the server, with SQLite and an embedded Ray unless the settings name others."""
    from dropworks_service.server import running
    from dropworks_service.settings import ServerSettings

    settings = ServerSettings()
    server_log.configure(settings.log_format)
    stop_on_sigterm()
    with running(settings, host, port) as service, suppress(KeyboardInterrupt):
        say(f"Dropworks is at {service.url}")
        say(f"  Log in:         {login_links.link(service.url, settings.admin_token())}")
        minutes = login_links.MINUTES
        say(f"                  for {minutes} minutes; `dropworks token --link` renews it")
        say("  API token:      dropworks token")
        if service.ray:
            say(f"  Ray dashboard:  {settings.ray_dashboard_url or service.ray.url}")
        if settings.dashboard_token():
            say("                  log in with what `dropworks token --ray` prints")
        while True:
            time.sleep(3600)


@token.callback()
def print_token(
    context: typer.Context,
    ray: Annotated[bool, typer.Option("--ray", help="The Ray dashboard's token instead.")] = False,
    link: Annotated[bool, typer.Option("--link", help="A link that logs a browser in.")] = False,
) -> None:
    """Print this machine's token, or manage named ones."""
    if context.invoked_subcommand is None:
        from dropworks_service.settings import ServerSettings

        settings = ServerSettings()
        if (secret := settings.dashboard_token() if ray else settings.admin_token()) is None:
            raise typer.BadParameter("DROPWORKS_RAY_TOKEN is not set", param_hint="--ray")
        if link:
            if ray:
                raise typer.BadParameter("the Ray dashboard has no link", param_hint="--link")
            with Client(patience=0) as client:
                client.tokens()  # fails with the reason if no server would accept the link
                secret = login_links.link(client.transport.url, secret)
        print(secret)


@token.command()
def create(name: str) -> None:
    """Make a named token, and print it this once."""
    with connect() as client:
        print(client.create_token(name).token)


@token.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the named tokens."""
    with connect() as client:
        found = client.tokens()
    rows = (
        [t.name, t.created_at.date(), t.revoked_at.date() if t.revoked_at else None] for t in found
    )
    print_json(found) if as_json else print_table(["name", "created", "revoked"], rows)


@token.command()
def revoke(name: str) -> None:
    """Make a named token stop working."""
    with connect() as client:
        client.revoke_token(name)
    say(f"{name} revoked")
