# A lab's own machines, over SSH. Edit the lines marked EDIT; see docs/clusters.md.
cluster_name: raymt-lab

provider:
  type: local
  head_ip: 192.0.2.1 # EDIT
  worker_ips: [192.0.2.2] # EDIT

auth:
  ssh_user: researcher # EDIT
  ssh_private_key: ~/.ssh/raymt # EDIT: a key for this cluster alone, since Ray copies it to the head

# Each node installs raymt from these paths. Add your own files, as in `~/raymt/mine.yaml: mine.yaml`, but no
# large directory: `ray up` reads every file under a mount, whatever rsync excludes.
file_mounts:
  ~/raymt/orchestrator: orchestrator
  ~/raymt/models: models
  ~/raymt/experiments: experiments
  ~/raymt/examples: examples
  ~/raymt/raymt.py: raymt.py
  ~/raymt/pyproject.toml: pyproject.toml
  ~/raymt/constraints.txt: constraints.txt
  ~/raymt/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands: # a machine with GPUs also needs gcc and Python's headers, for Triton
  - cd ~/raymt && rm -rf build && python3.14 -m venv .venv && .venv/bin/pip install --quiet --constraint constraints.txt .
  - bash ~/raymt/experiments/node.sh /shared/raymt # EDIT: a folder that every machine mounts at this path

# Each node takes the address at which SSH reached it. Ray's newer autoscaler never starts a lab's workers.
head_start_ray_commands:
  - ray stop
  - RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --node-ip-address=$(cut -d " " -f 3 <<< "$SSH_CONNECTION") --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
  - setsid --fork raymt ui --create < /dev/null > ~/raymt-ui.log 2>&1; sleep 1
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$(cut -d " " -f 3 <<< "$SSH_CONNECTION")
