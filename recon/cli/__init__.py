"""The `recon` command. Each module here is one subcommand, with `add_arguments` and `run`."""

import argparse
import ast
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from tqdm import tqdm

from recon import __version__
from recon.console import expendable
from recon.errors import InputError

__all__ = ["main"]

COMMANDS = ("train", "eval", "render", "export", "view", "poses", "demo", "doctor")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status: 2 for a mistake in the input, 128 + n after signal n."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    with expendable("stderr"):
        return _run(list(sys.argv[1:] if argv is None else argv))


def _run(arguments: list[str]) -> int:
    try:
        args = _parser(chosen=arguments[0] if arguments else None).parse_args(arguments)
        with _console_log():
            args.run_command(args)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "signal", signal.SIGINT)
    return 0


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Imports only the chosen command, so that none pays for another's libraries."""
    parser = argparse.ArgumentParser(
        prog="recon", description="Turn photos into 3D Gaussians or a voxel grid."
    )
    parser.add_argument("--version", action="version", version=f"recon {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
        description = ast.get_docstring(ast.parse(source)) or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name == chosen:
            module = import_module(f"recon.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    return parser


class _Console(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def _console_log() -> Iterator[None]:
    logger, handler = logging.getLogger("recon"), _Console()
    level = logger.level
    follower = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0"
    logger.setLevel(logging.ERROR if follower else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
