"""Builds the programs in core/examples, through which the search benchmarks drive the searchers."""

import argparse
import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--examples", type=Path, help="a folder that holds core's examples, already built")


def program(name: str, folder: Path | None) -> Path:
    if folder is not None:
        return folder / name
    command = ["cargo", "build", "-q", "--release", "-p", "tunefork-core", "--example", name]
    command.append("--message-format=json-render-diagnostics")
    built = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    messages = map(json.loads, built.stdout.splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))
