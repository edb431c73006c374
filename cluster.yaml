# An autoscaling GPU cluster on AWS, with spot workers. Create cluster-account.yaml's stack first, and edit the
# lines marked EDIT; see docs/clusters.md.
cluster_name: raymt
max_workers: 8
upscaling_speed: 8 # all at once
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1 # EDIT
  security_group: {GroupName: raymt} # the stack's group, for an added node type that has no SecurityGroupIds
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it prepares data and keeps records, and trains nothing
    node_config:
      InstanceType: m6i.4xlarge
      ImageId: &image ami-00000000000000000 # EDIT: Ubuntu 26.04 with NVIDIA driver 580 or later, in your region
      # Without these ids, Ray picks a VPC and creates a security group there whose port 22 is open to everyone.
      SubnetIds: &subnets [subnet-00000000000000000] # EDIT: the stack's output SubnetId
      SecurityGroupIds: &security_groups [sg-00000000000000000] # EDIT: the stack's output SecurityGroupId
      IamInstanceProfile: {Name: raymt-head}
      MetadataOptions: &metadata {HttpTokens: required} # the role's credentials need IMDSv2
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: *image
      SubnetIds: *subnets
      SecurityGroupIds: *security_groups
      IamInstanceProfile: {Name: raymt-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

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

setup_commands:
  # Triton builds its launchers with gcc and Python's headers. A new machine may still be updating its own lists.
  - for try in $(seq 30); do sudo apt-get update && break; sleep 10; done; sudo apt-get -o DPkg::Lock::Timeout=600 install -y nfs-common python3.14-venv python3.14-dev gcc
  # EDIT: the stack's output FileSystem. Runs and MLflow's records outlive the cluster there.
  - sudo mkdir -p /shared && (mountpoint -q /shared || sudo mount -t nfs4 -o nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport fs-00000000.efs.us-east-1.amazonaws.com:/ /shared) && sudo chown ubuntu /shared
  - cd ~/raymt && rm -rf build && python3.14 -m venv .venv && .venv/bin/pip install --quiet --constraint constraints.txt . boto3
  - bash ~/raymt/experiments/node.sh /shared
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
  - setsid --fork raymt ui --create < /dev/null > ~/raymt-ui.log 2>&1; sleep 1
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
