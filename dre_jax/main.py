"""The command line. It parses the flags first, and imports only the command that they name."""

import argparse
import errno
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NamedTuple

from dre_jax.core.errors import TrainingInterrupted, UserError, lookup_choice


class _Command(NamedTuple):
    """A command whose `run_command(flags)` is in the module of its name in `app/commands/`."""

    description: str
    takes_inputs: bool = False


_COMMANDS = {
    "train": _Command("train, select, evaluate and report; repeat it to resume (the default)"),
    "check": _Command("read the data and print its domains, classes and diagnostics"),
    "evaluate": _Command(
        "score the run in --workdir, also on new data, or the weights in --config"
    ),
    "explain": _Command("write predictions and maps of --workdir for each INPUT to --out", True),
    "compare": _Command("write one report on several runs, the INPUTs, to --out", True),
    "sweep": _Command("train methods x held-out domains x seeds"),
    "table": _Command("print the result tables of the sweep directory INPUT", True),
}
_OVERRIDE_PREFIX = "--config."
_STATUS_USER_ERROR, _STATUS_SIGINT, _STATUS_SIGTERM = 2, 130, 143


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dre",
        "%(prog)s [COMMAND] --config=FILE[:METHOD] [--workdir=DIR] [--config.KEY=VALUE ...] "
        "[INPUT ...]",
        "Train models whose explanations hold at a new site, and measure whether they do.",
        "commands:\n"
        + "\n".join(f"  {name:10}{spec.description}" for name, spec in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("positionals", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="FILE", help="a path, or a shipped config such as demo")
    parser.add_argument("--workdir", metavar="DIR", help="the run directory (default: under runs/)")
    parser.add_argument("--out", metavar="DIR", help="where evaluate, explain and compare write")
    parser.add_argument(
        "--format",
        default="text",
        choices=["text", "markdown", "csv", "latex"],
        help="the format of the printed tables",
    )
    parser.add_argument(
        "--selection",
        default="validation",
        choices=["validation", "oracle"],
        help="how tables choose among hyperparameter trials",
    )
    parser.add_argument("--distributed", action="store_true", help="join a TPU pod or Slurm job")
    parser.add_argument(
        "--coordinator", metavar="HOST:PORT", help="join the hosts of this coordinator"
    )
    parser.add_argument("--num-processes", type=int, metavar="N", help="with --coordinator")
    parser.add_argument("--process-id", type=int, metavar="I", help="with --coordinator")
    return parser


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Returns the flags, with `command`, `inputs`, and the config's `overrides` as strings."""
    overrides, other_arguments, remaining = {}, [], iter(arguments)
    for argument in remaining:
        if not argument.startswith(_OVERRIDE_PREFIX):
            other_arguments.append(argument)
            continue
        key, equals, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{argument} requires a value, as in {argument}=VALUE.")
        overrides[key] = value
    flags = _make_parser().parse_intermixed_args(other_arguments)
    flags.command, *flags.inputs = flags.positionals or ["train"]
    flags.overrides, flags.arguments = overrides, arguments
    if not lookup_choice("command", flags.command, _COMMANDS).takes_inputs and flags.inputs:
        raise UserError(
            f"{flags.command} takes no positional argument, got {flags.inputs[0]!r}. "
            "Flags have the form --key=value."
        )
    return flags


def format_user_error(error: Exception) -> str | None:
    """Returns a one-line message for an error that is not a bug, or `None`."""
    text = str(error)
    if isinstance(error, UserError):
        return text
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in text:
        detail = getattr(error, "filename", None) or text.partition("\n")[0]
        return (
            f"The disk is full: {detail}. Free some space (DRE_CACHE moves the cache), then "
            "repeat the command to resume from the last checkpoint."
        )
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text:
        return (
            "Out of memory. Try --config.train.precision=bfloat16, --config.train.micro_batches=2, "
            "or a smaller data.batch_per_domain or data.image_size."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    return None


def _run_command(flags: argparse.Namespace) -> int:
    from dre_jax.runtime import distributed, process

    process.speed_up()
    if flags.distributed or flags.coordinator:
        distributed.join_hosts(flags.coordinator, flags.num_processes, flags.process_id)
    return importlib.import_module(f"dre_jax.app.commands.{flags.command}").run_command(flags)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The encoding may not be UTF-8.
    try:
        return _run_command(parse_arguments(sys.argv[1:] if arguments is None else arguments))
    except TrainingInterrupted as interruption:
        print(f"{interruption} The same command resumes.", file=sys.stderr)
        return _STATUS_SIGTERM
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        return _STATUS_SIGINT
    except Exception as error:
        if (message := format_user_error(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return _STATUS_USER_ERROR


if __name__ == "__main__":
    sys.exit(main())
