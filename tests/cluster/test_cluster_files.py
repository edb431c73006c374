import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from orchestrator.cli.cluster_files import write_cluster_files
from orchestrator.errors import UserError

ROOT = Path(__file__).parents[2]
# In a process of its own, so that the tests' process never imports Ray.
VALIDATE = """
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from orchestrator.cluster.membership import autoscaled_nodes
for name in ("cluster.yaml", "cluster-ssh.yaml"):
    config = prepare_config(yaml.safe_load(open(name)))
    validate_config(config)
    commands = str([value for key, value in config.items() if key.endswith("_commands")])
    assert "0.0.0.0" not in commands and "ray-wheels" not in commands
    assert config.get("auth_mode") != "disabled"
    print("GPUs:", sum(node.gpus for node in autoscaled_nodes(config)))
"""


def test_rays_own_validator_accepts_both_files_and_adds_no_unsafe_default():
    output = subprocess.check_output([sys.executable, "-c", VALIDATE], cwd=ROOT, text=True)
    assert re.findall(r"GPUs: (\d+)", output) == ["32", "0"]


def load_yaml(path):
    return YAML(typ="safe").load(path)


def test_every_aws_node_type_pins_its_subnet_and_security_group():
    for node_type in load_yaml(ROOT / "cluster.yaml")["available_node_types"].values():
        node_config = node_type["node_config"]
        assert node_config["SubnetIds"] == ["subnet-" + "0" * 17]
        assert node_config["SecurityGroupIds"] == ["sg-" + "0" * 17]
        assert node_config["IamInstanceProfile"]  # Ray's default role has full access to EC2 and S3


def test_the_stack_rejects_an_ssh_range_that_is_open_to_everyone():
    pattern = load_yaml(ROOT / "cluster-account.yaml")["Parameters"]["SshFrom"]["AllowedPattern"]
    ranges = ["203.0.113.7/32", "198.51.100.0/24", "10.0.0.0/8", "0.0.0.0/0", "128.0.0.0/1", "203.0.113.7"]
    assert [cidr for cidr in ranges if re.fullmatch(pattern, cidr)] == ranges[:3]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-ssh.yaml"])
def test_a_written_cluster_file_differs_only_in_mounting_this_installation(tmp_path, name):
    write_cluster_files(tmp_path)
    actual, expected = load_yaml(tmp_path / name), load_yaml(ROOT / name)
    del expected["file_mounts"]["~/raymt/examples"]
    mounts = {remote: str(ROOT.resolve() / local) for remote, local in expected["file_mounts"].items()}
    assert actual == expected | {"file_mounts": mounts}
    assert all(Path(local).exists() for local in mounts.values())
    assert (tmp_path / name).read_text().count("EDIT") == (ROOT / name).read_text().count("EDIT")


def test_an_edited_cluster_file_is_not_overwritten(tmp_path):
    (tmp_path / "cluster.sbatch").write_text("edited")
    with pytest.raises(UserError, match=r"already has cluster\.sbatch"):
        write_cluster_files(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"cluster.sbatch": "edited"}


def test_a_node_reads_recipes_from_the_copy_that_rsync_up_updates(tmp_path):
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/mine.yaml").write_text("description: edited")
    script = "from orchestrator.config.loading import description; print(description('mine'))"
    variables = os.environ | {"RAYMT_PROJECT": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=variables) == b"edited\n"


def test_the_sbatch_file_and_its_documented_command_request_memory():
    script, manual = (ROOT / "cluster.sbatch").read_text(), (ROOT / "docs/clusters.md").read_text()
    assert re.search(r"^#SBATCH --mem=\d+G$", script, re.MULTILINE)
    (command,) = re.findall(r"sbatch --nodes.*", script)
    assert "--mem=" in command
    assert command in manual
