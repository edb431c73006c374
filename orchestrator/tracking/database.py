"""The runs folder's own MLflow database. It is made and upgraded beside its place, and then renamed."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path
from urllib.parse import quote

from orchestrator.errors import UserError
from orchestrator.files import atomically
from orchestrator.storage.runs_folder import RunsFolder

ARTIFACT_COLUMNS = {"runs": "artifact_uri", "model_versions": "storage_location"}


def uri_of(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def make_ready(runs: RunsFolder) -> str | None:
    """Call it under the folder's MLflow lock. Returns what the user should know."""
    path, note = runs.writable.database, None
    for leftover in path.parent.glob(f".{path.name}.*.partial*"):
        leftover.unlink()
    if path != runs.database and runs.database.exists() and not runs.writable.is_locked("_ui"):
        _copy(runs.database, path)  # a read-only folder is viewed through a copy
    if path.exists() and (fault := _fault_of(path)):
        spare = path.rename(_spare_name(path))
        note = f"{path} was unusable ({fault}). It is kept as {spare.name}, and made anew"
    if not path.exists():
        with atomically(path) as scratch:
            _open(scratch)
    elif _is_outdated(path):  # asked first, since on opening it MLflow may migrate it in place
        note = f"{path} was upgraded for this MLflow. The old one is kept as {_upgrade(path).name}"
    _follow_move(path, runs)
    return note


def _open(database: Path) -> None:
    from mlflow import MlflowClient

    MlflowClient(uri_of(database), uri_of(database))


def _connect(database: Path, mode: str = "rw") -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{database.as_uri()}?mode={mode}", timeout=20, uri=True))


def _fault_of(database: Path) -> str | None:
    """Every database that raymt has finished making has an experiment."""
    try:
        with _connect(database) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            is_made = "experiments" in tables and connection.execute("SELECT 1 FROM experiments").fetchone()
    except sqlite3.OperationalError:  # busy or unreadable, but not damaged
        raise
    except sqlite3.DatabaseError as error:
        return str(error)
    return None if is_made else "it was left half made"


def _is_outdated(database: Path) -> bool:
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    known = [script.revision for script in ScriptDirectory(db_migrations.__path__[0]).walk_revisions()]
    with _connect(database) as connection:
        (revision,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    if revision not in known:
        raise UserError("a newer MLflow wrote it; upgrade MLflow")
    return revision != known[0]


def _spare_name(database: Path) -> Path:
    names = (database.with_name(f"{database.name}.backup-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _copy(database: Path, copy: Path) -> None:
    with atomically(copy) as scratch, _connect(database, "ro") as source, _connect(scratch, "rwc") as target:
        source.backup(target)


def _upgrade(database: Path) -> Path:
    """Returns the backup. In place, a migration that was killed would leave neither schema."""
    _copy(database, backup := _spare_name(database))
    try:
        with atomically(database) as scratch:
            shutil.copyfile(backup, scratch)
            command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", uri_of(scratch)]
            subprocess.run(command, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except subprocess.CalledProcessError as error:
        backup.unlink()
        raise UserError(f"its upgrade failed: {error.stderr.strip().splitlines()[-1]}") from None
    return backup


def _follow_move(database: Path, runs: RunsFolder) -> None:
    """MLflow stores absolute paths and has no call to change them, so a moved folder would lose its files."""
    for_new_runs, for_old_runs = runs.writable.artifacts.as_uri(), runs.artifacts.as_uri()
    with _connect(database) as connection, connection:
        stale = "SELECT artifact_location FROM experiments WHERE artifact_location GLOB 'file:*/_artifacts'"
        for old in {location for (location,) in connection.execute(stale)} - {for_new_runs}:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?",
                (for_new_runs, old),
            )
            for table, column in ARTIFACT_COLUMNS.items():
                connection.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, for_old_runs)
                )
