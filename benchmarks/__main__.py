"""Run benchmarks by name. Each is a module here with a `main()`, imported only when it runs."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parent


def available() -> list[str]:
    return sorted(
        path.stem for path in FOLDER.glob("[a-z]*.py") if "\ndef main(" in path.read_text()
    )


def run() -> None:
    names = available()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)}; or all")
    chosen = parser.parse_args().names or names
    if unknown := sorted(set(chosen) - set(names)):
        parser.error(f"no benchmark is named {unknown[0]!r}: use one of {', '.join(names)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in chosen:
        print(f"\n# {name}", flush=True)
        import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":
    run()
