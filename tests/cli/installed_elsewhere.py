"""`make test-install`: runs the demo and `raymt cluster-files` after installing a wheel, then a git URL."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from ruamel.yaml import YAML

from orchestrator.storage.sweep_folder import SweepFolder
from tests.commands import Command

ROOT = Path(__file__).parents[2]


def read_package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.startswith("raymt-")]  # the metadata
        return {name: archive.read(name) for name in names}


def check_cluster_files(environment, directory, wheel):
    """What a node builds from the written `file_mounts` must equal the launching machine's wheel."""
    Command(directory, "cluster-files", program=environment / "bin/raymt").finish()
    for name in ("cluster.sbatch", "cluster-account.yaml", "experiments/submit.py"):
        assert (directory / Path(name).name).read_bytes() == (ROOT / name).read_bytes()
    (project := directory / "node").mkdir()
    for remote, local in YAML(typ="safe").load(directory / "cluster.yaml")["file_mounts"].items():
        assert Path(local).is_relative_to(environment.resolve())
        copy = shutil.copytree if Path(local).is_dir() else shutil.copy
        copy(local, project / remote.removeprefix("~/raymt/"))
    subprocess.run([environment / "bin/pip", "--quiet", "wheel", "--no-deps", "."], cwd=project, check=True)
    assert read_package_files(project / wheel.name) == read_package_files(wheel)
    assert (project / "experiments/node.sh").is_file()


def main(work):
    def pip(*arguments):
        subprocess.run([work / "venv/bin/pip", "--quiet", *arguments], cwd=work, check=True)

    subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    pip("wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = work.glob("*.whl")
    for name, source in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
        pip("install", "--constraint", ROOT / "constraints.txt", source)
        (folder := work / name).mkdir()
        (folder / "models.py").write_text("raise SystemExit('this is the user\\'s own module')")
        Command(folder, "demo", program=work / "venv/bin/raymt").finish()
        trials = SweepFolder(folder / "runs/demo-lm4mt").trials()
        assert max(trial.results()["test"]["en-de"]["bleu"] for trial in trials) > 90
        check_cluster_files(work / "venv", folder, wheel)
        print(f"The demo and cluster-files ran from the {name} install.", flush=True)
        pip("uninstall", "--yes", "raymt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
