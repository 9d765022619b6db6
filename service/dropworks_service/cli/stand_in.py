"""The program that `dropworks.client.temporary` starts. It serves until its input is closed."""

import json
import sys

from dropworks_service.cli.connection import connect
from dropworks_service.errors import StartupError
from dropworks_service.settings import ServerSettings


def main() -> None:
    try:
        with connect(trains=json.loads(sys.argv[1])) as client:
            started = {"url": client.transport.url, "token": ServerSettings().admin_token()}
            print(json.dumps(started), flush=True)
            sys.stdin.read()
    except StartupError as error:
        print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    main()
