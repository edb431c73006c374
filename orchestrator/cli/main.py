"""The commands. Each imports what it needs when it runs, so that `--help` and refusals are quick."""

import atexit
import os
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from orchestrator.errors import UserError, report
from orchestrator.startup import collect_rarely
from orchestrator.threads import spin_briefly

INTERRUPTED = 130

runs_option = click.option(
    "--runs",
    default="runs",
    envvar="RAYMT_RUNS",
    metavar="DIR",
    show_default=True,
    help="Folder of all runs, or a URI such as s3://bucket/runs.",
)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
langs_option = click.option("--langs", required=True, metavar="en,de", help="Two languages, or one.")
columns_option = click.option("--columns", metavar="A,B", help="Their columns, by header or number from 1.")
tokenize_option = click.option(
    "--tokenize", metavar="NAME", help="sacrebleu's tokenizer, such as char.  [default: by the script]"
)
address_option = click.option(
    "--address", envvar="RAYMT_ADDRESS", help="Join this Ray cluster instead of starting one."
)
metric_option = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME,...",
    callback=lambda _, __, typed: [name.strip() for each in typed for name in each.split(",")],
    help="bleu, chrf, chrf++, ter, spbleu, off_target, comet, comet:MODEL or FILE.py:Class.",
)


def experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("experiment"),
        click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]..."),
        runs_option,
        click.option("--name", help="Name of the folder and the MLflow run.  [default: the experiment's]"),
        click.option("--workers", type=click.IntRange(1), metavar="N", help="Workers for each run."),
        address_option,
        click.option("--dry-run", is_flag=True, help="Print the resolved settings and stop."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="raymt")
def raymt() -> None:
    """Train, sweep and compare machine-translation models."""


@raymt.command()
@runs_option
def demo(runs: str) -> None:
    """Train and sweep all three families on a synthetic corpus, offline."""
    from orchestrator.cli.demo import demo

    demo(runs)


@raymt.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--langs", required=True, metavar="en,de", help="The source and the target.")
@columns_option
@click.option(
    "--valid", multiple=True, metavar="FILE", help="A validation set.  [default: drawn from the corpus]"
)
@click.option("--test", multiple=True, metavar="FILE", help="A test set.  [default: drawn from the corpus]")
@click.option("--start-from", metavar="MODEL", help="Fine-tune this model instead of training a new one.")
@click.option("--out", default="experiment.yaml", metavar="FILE", show_default=True)
def init(**arguments: Any) -> None:
    """Write an experiment file for your own corpus, sized to it."""
    from orchestrator.cli.init import init

    init(**arguments)


@raymt.command("list")
def list_experiments() -> None:
    """List the shipped experiments."""
    from orchestrator.config.loading import description, shipped

    width = max(map(len, shipped()))
    for name in shipped():
        click.echo(f"{name:{width}}  {description(name)}")


@raymt.command()
@experiment_options
def train(**arguments: Any) -> None:
    """Train one model on Ray.

    EXPERIMENT is a YAML file, a shipped name or an earlier run. Repeat the command to resume it, with more
    train.steps to continue it, or with other test sets or decoding to rescore it.
    """
    from orchestrator.cli.experiments import Request

    Request(**arguments).train()


@raymt.command()
@experiment_options
def sweep(**arguments: Any) -> None:
    """Run an experiment's sweep block through Ray Tune.

    EXPERIMENT is a YAML file, a shipped name or an earlier sweep. Repeat the command to resume it.
    """
    from orchestrator.cli.experiments import Request

    Request(**arguments).sweep()


@raymt.command("check")
@click.argument("experiment")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@runs_option
def check_family(**arguments: Any) -> None:
    """Test that an experiment's model family trains, decodes and reloads consistently."""
    from orchestrator.cli.check import check

    check(**arguments)


@raymt.command()
@click.argument("model")
@click.argument("overrides", nargs=-1, metavar="[decode.KEY=VALUE]...")
@click.option("--from", "source", metavar="LANG", help="Source language, if the model has several.")
@click.option("--to", "target", metavar="LANG", help="Target language, if the model has several.")
@click.option("--via", metavar="LANG", help="Translate through this language.")
@click.option("--beam", type=click.IntRange(1, 256), metavar="N", help="Beam size.  [default: the model's]")
@click.option(
    "--split/--no-split", default=None, help="Take a line sentence by sentence.  [default: the model's]"
)
@click.option(
    "--n-best", type=click.IntRange(1, 256), metavar="N", help="Print the N best, with their scores."
)
@click.option("--sample", type=click.IntRange(1, 256), metavar="N", help="Draw N translations at random.")
@click.option("--temperature", type=float, metavar="T", help="Of sampling.  [default: 1]")
@click.option("--top-p", type=float, metavar="P", help="Sample from the likeliest tokens that add up to P.")
@click.option("--seed", type=int, metavar="N", help="Of sampling.  [default: 1]")
@click.option("--input", "input_file", type=Path, metavar="FILE", help="In place of standard input.")
@click.option(
    "--output",
    "output_file",
    type=Path,
    metavar="FILE",
    help="Write this file; repeat the command to resume it.",
)
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="[default: enough for all GPUs or cores]"
)
@click.option("--address", help="Translate on this Ray cluster.")
@runs_option
@json_option
def translate(**arguments: Any) -> None:
    """Translate standard input to standard output, line for line.

    MODEL is a run's name, a folder, an MLflow URI, a hub name such as google-t5/t5-small, or an
    ensemble such as a+b or 'SWEEP/*'.
    """
    from orchestrator.cli.translate import translate

    translate(**arguments)


@raymt.command()
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--from", "source", metavar="LANG", help="Source language, if the model has several.")
@click.option("--to", "target", metavar="LANG", help="Target language, if the model has several.")
@columns_option
@runs_option
@json_option
def likelihood(**arguments: Any) -> None:
    """Print each given translation's log-probability, its tokens, and their mean."""
    from orchestrator.cli.likelihood import likelihood

    likelihood(**arguments)


@raymt.command()
@click.argument("model")
@click.option(
    "--format", "form", required=True, type=click.Choice(["hf", "ctranslate2"], case_sensitive=False)
)
@click.option("--out", required=True, metavar="DIR", help="A new folder.")
@runs_option
def export(model: str, form: str, out: str, runs: str) -> None:
    """Write a model for transformers or CTranslate2."""
    from orchestrator import api

    api.export(model, form, out, runs=runs)
    click.echo(f"Wrote {out}")


@raymt.command()
@click.argument("arguments", nargs=-1, metavar="[MODEL|SWEEP] [KEY=VALUE]...")
@click.option(
    "--hyp", "hyps", multiple=True, metavar="FILE", help="An outside system's output, for each test set."
)
@click.option(
    "--test",
    "tests",
    multiple=True,
    metavar="[NAME=]CORPUS",
    help="A named set, a file, or a path with {lang}. Repeat for several.  [default: the run's]",
)
@click.option("--columns", metavar="SRC,REF", help="Columns of --test, by header or number from 1.")
@metric_option
@click.option("--directions", metavar="de-fr,fr-de", help="Directions to test.  [default: the model's]")
@click.option("--via", metavar="LANG", help="Also translate through this language.")
@click.option("--missing-words", metavar="0.3,0.5", help="Also test with these shares of words removed.")
@tokenize_option
@click.option("--beam", type=click.IntRange(1, 256), metavar="N", help="Beam size.  [default: the model's]")
@runs_option
@click.option("--name", help="Name of the evaluation's folder and MLflow run.")
@address_option
@json_option
def evaluate(**arguments: Any) -> None:
    """Score a model, every trial of a sweep, or an outside system on test sets, for `raymt compare`."""
    from orchestrator.cli.evaluate import evaluate

    evaluate(**arguments)


@raymt.command()
@click.option(
    "--hyp",
    "hyps",
    required=True,
    multiple=True,
    metavar="FILE",
    help="A system's output, or - for standard input. Repeat to test others against the first.",
)
@click.option("--ref", "refs", required=True, multiple=True, metavar="FILE", help="Repeat for several.")
@click.option("--lang", required=True, metavar="LANG", help="Their language.")
@click.option("--src", metavar="FILE", help="The source, for the copy rate and COMET.")
@click.option("--src-lang", metavar="LANG", help="The source's language, if a file holds several.")
@click.option(
    "--columns", metavar="[SRC,]REF", help="Columns of --src and --ref, by header or number from 1."
)
@metric_option
@tokenize_option
@json_option
def score(**arguments: Any) -> None:
    """Score any systems' outputs, and test whether they differ."""
    from orchestrator.cli.score import score

    score(**arguments)


@raymt.command()
@click.argument("references", nargs=-1, required=True, metavar="RUN_OR_SWEEP...")
@click.option(
    "--runs", envvar="RAYMT_RUNS", metavar="DIR", help="Folder in which to look up names.  [default: runs]"
)
@click.option(
    "--baseline", metavar="ARM", help="The arm that others are tested against.  [default: the first]"
)
@click.option(
    "--format", "form", type=click.Choice(["markdown", "csv", "latex"]), help="Print the tables so."
)
@metric_option
@click.option("--out", metavar="DIR", help="Folder for the report and its tables.")
def compare(**arguments: Any) -> None:
    """Compare runs, evaluations and sweeps: tables, significance and an HTML report."""
    from orchestrator.cli.compare import compare

    compare(**arguments)


@raymt.group()
def data() -> None:
    """Look at a corpus before training on it."""


@data.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE... [data.KEY=VALUE]...")
@langs_option
@columns_option
@click.option(
    "--held-out", multiple=True, metavar="CORPUS", help="Count overlap with this validation or test set."
)
@json_option
def check(**arguments: Any) -> None:
    """Count pairs, lengths, and what cleaning would drop and why."""
    from orchestrator.cli.data import check

    check(**arguments)


@data.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@langs_option
@columns_option
def cat(**arguments: Any) -> None:
    """Print the pairs as read, before cleaning, as JSON Lines."""
    from orchestrator.cli.data import cat

    cat(**arguments)


@raymt.group("runs", invoke_without_command=True)
@runs_option
@json_option
@click.pass_context
def list_runs(context: click.Context, runs: str, as_json: bool) -> None:
    """List every run and trial with its status, progress and score; or delete or rename one."""
    from orchestrator.cli.runs import list_runs

    is_typed = context.get_parameter_source("runs") == click.core.ParameterSource.COMMANDLINE
    context.obj = runs if is_typed else None  # --runs may stand before `delete` or after it
    if not context.invoked_subcommand:
        list_runs(runs, as_json)


@list_runs.command()
@click.argument("name")
@runs_option
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.pass_obj
def delete(earlier: str | None, name: str, runs: str, yes: bool) -> None:
    """Delete a run, a sweep or SWEEP/TRIAL, with its MLflow record."""
    from orchestrator.cli.runs import delete

    delete(name, earlier or runs, yes)


@list_runs.command()
@click.argument("name")
@click.argument("new")
@runs_option
@click.pass_obj
def rename(earlier: str | None, name: str, new: str, runs: str) -> None:
    """Rename a run or a sweep, with its MLflow record."""
    from orchestrator.cli.runs import rename

    rename(name, new, earlier or runs)


@raymt.command()
@runs_option
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="[default: the first free from 5000]"
)
@click.option("--create", is_flag=True, help="Start even if there are no runs yet.")
def ui(runs: str, port: int | None, create: bool) -> None:
    """Serve the MLflow UI on the runs folder, to this machine only."""
    from orchestrator.cli.ui import serve

    serve(runs, port, create)


@raymt.command("cluster-files")
@click.option("--out", default=".", type=Path, metavar="DIR", help="[default: the current directory]")
def write_cluster_files(out: Path) -> None:
    """Write the files that run raymt under Slurm, over SSH or on AWS."""
    from orchestrator.cli.cluster_files import write_cluster_files

    write_cluster_files(out)


@raymt.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def slurm(command: tuple[str, ...]) -> None:
    """Run another raymt command on all nodes of this Slurm job. cluster.sbatch calls this."""
    from orchestrator.cluster.slurm import run_in_job

    sys.exit(run_in_job(command))


def main() -> None:
    status = 1  # that of an error which nothing catches
    atexit.register(lambda: _leave(status))  # the first to be registered runs last
    try:
        _run()
        status = 0
    except SystemExit as end:
        status = (end.code or 0) if isinstance(end.code, int | None) else 1
        raise


def _leave(status: int) -> None:
    """Python would go on to spend a second taking the libraries apart."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        return  # for Python to report
    os._exit(status)


def _run() -> None:
    os.environ.update(spin_briefly())
    collect_rarely()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        raymt(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted. Repeat the command to go on from the last checkpoint.", err=True)
        sys.exit(INTERRUPTED)
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        if not error.errno:
            raise
        _fail(f"{os.strerror(error.errno)}: {error.filename or error}")


def _fail(message: str, status: int = 1) -> None:
    line = " ".join(message.splitlines())
    if not report(error=line):
        click.echo(f"error: {line}", err=True)
    sys.exit(status)
