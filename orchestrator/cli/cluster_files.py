"""`raymt cluster-files`: writes the Slurm, SSH and AWS cluster files for use without a checkout."""

import importlib.metadata
import io
from pathlib import Path

from ruamel.yaml import YAML

from orchestrator.errors import UserError
from orchestrator.files import write_text

INSTALL_ROOT = Path(__file__).resolve().parents[2]  # a checkout, or site-packages
RAY_CONFIGS = ("cluster.yaml", "cluster-ssh.yaml")
VERBATIM_FILES = ("cluster-account.yaml", "cluster.sbatch", "experiments/submit.py")


def write_cluster_files(output_directory: Path) -> None:
    contents = {name: _render_ray_config(name) for name in RAY_CONFIGS}
    contents |= {
        Path(name).name: _find_project_file(name).read_text(encoding="utf-8") for name in VERBATIM_FILES
    }
    if existing := [name for name in contents if (output_directory / name).exists()]:
        raise UserError(f"{output_directory} already has {', '.join(existing)}; move them, or set --out")
    for name, content in contents.items():
        write_text(output_directory / name, content)
    print(f"Wrote {', '.join(contents)}. Edit the lines marked EDIT before `ray up`.")


def _render_ray_config(name: str) -> str:
    """Points `file_mounts` at this installation, so that the nodes install the same code."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.indent(sequence=4, offset=2)
    config = yaml.load(_find_project_file(name))
    file_mounts = config["file_mounts"]
    del file_mounts["~/raymt/examples"]  # not in the wheel
    for remote_path, local_path in file_mounts.items():
        file_mounts[remote_path] = str(_find_project_file(local_path))
    yaml.dump(config, stream := io.StringIO())
    return stream.getvalue()


def _find_project_file(relative_path: str) -> Path:
    """Finds a path of the repository. A wheel installs top-level data files under `share/raymt`."""
    if not (INSTALL_ROOT / "cluster.sbatch").exists():
        for file in importlib.metadata.files("raymt") or []:
            if file.match(f"share/raymt/{relative_path}"):
                return Path(file.locate()).resolve()
    return INSTALL_ROOT / relative_path
