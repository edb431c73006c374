"""Hosts that are sets of namespaces on one bridge, with no route out."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
ADDRESSES = {"laptop": "10.77.0.1", "head": "10.77.0.2", "worker": "10.77.0.3"}


def shell(script):
    subprocess.run(["bash", "-ec", script], check=True)


def until(condition, what, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.5)
    print(what, flush=True)


def in_isolation(check):
    """Calls `check` as the laptop, with a folder that every host sees."""
    assert os.getpid() == 1, "run this through make: it needs namespaces of its own"
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder:
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        Path(folder, "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        shell(f"""
            hostname laptop
            mount -t tmpfs run /run; mkdir /run/netns {folder}/laptop
            mount --bind {folder}/hosts /etc/hosts
            ip link set lo up
            ip link add lan type bridge
            ip address add {ADDRESSES["laptop"]}/24 dev lan
            ip link set lan up""")
        os.chdir(ROOT)
        os.environ |= {"HOME": f"{folder}/laptop", "RAY_USAGE_STATS_ENABLED": "0"}
        check(Path(folder))


def start_host(name, script):
    shell(f"""
        ip netns add {name}
        ip link add {name} type veth peer name eth0 netns {name}
        ip link set {name} master lan up
        ip -n {name} address add {ADDRESSES[name]}/24 dev eth0
        ip -n {name} link set eth0 up
        ip -n {name} link set lo up""")
    namespaces = ["unshare", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
    inside = f"hostname {name}; mount -t tmpfs tmp /tmp; {script} & wait"
    return psutil.Popen(["ip", "netns", "exec", name, *namespaces, "bash", "-ec", inside])
