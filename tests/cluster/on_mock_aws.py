"""`make test-aws`: cluster.yaml through Ray's own launcher and autoscaler, against a mock of AWS (moto).

No machine starts, and ssh and rsync are stand-ins. So this checks what is asked of EC2, and no more.
"""

import io
import os
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qsl

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.cluster.hosts import ROOT, in_isolation, shell, until

ZONE, QUOTA = "us-east-1a", "MaxSpotInstanceCountExceeded"
REFUSAL = f"<Response><Errors><Error><Code>{QUOTA}</Code><Message>Max spot instance count exceeded</Message>"
# The launcher copies to the head the configuration and the key that its autoscaler reads.
RSYNC = """#!/bin/bash
case "${@: -1}" in *ray_bootstrap_*) cp "${@: -2:1}" ~/"$(basename "${@: -1}")";; esac
"""


class Ec2:
    """Notes each launch request, and has no spot quota."""

    def __init__(self):
        self.moto, self.launches = DomainDispatcherApplication(create_backend_app), []

    def __call__(self, request, respond):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        request["wsgi.input"], form = io.BytesIO(body), dict(parse_qsl(body.decode()))
        if form.get("Action") == "RunInstances":
            self.launches.append(form)
            if form.get("InstanceMarketOptions.MarketType") == "spot":
                respond("400 Bad Request", [("Content-Type", "text/xml")])
                return [f"{REFUSAL}</Error></Errors></Response>".encode()]
        return self.moto(request, respond)


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def create_stack():
    """Creates it outside the default VPC, which has a public subnet in the same zone. Returns its outputs."""
    ec2, cloudformation = boto3.client("ec2"), boto3.client("cloudformation")
    vpc_id = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc_id, CidrBlock="10.9.0.0/24", AvailabilityZone=ZONE)["Subnet"]
    ec2.modify_subnet_attribute(SubnetId=subnet["SubnetId"], MapPublicIpOnLaunch={"Value": True})
    parameters = {"Vpc": vpc_id, "Subnet": subnet["SubnetId"], "SshFrom": "203.0.113.7/32", "Bucket": "mine"}
    cloudformation.create_stack(
        StackName="raymt",
        TemplateBody=(ROOT / "cluster-account.yaml").read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    (stack,) = cloudformation.describe_stacks(StackName="raymt")["Stacks"]
    return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}


def run_ray_up(work, **ids):
    """Replaces the placeholder of each given kind of id in cluster.yaml, and launches the cluster."""
    config = (ROOT / "cluster.yaml").read_text()
    for prefix, value in ids.items():
        config = config.replace(f"{prefix}-{'0' * 17}", value)
    (work / "cluster.yaml").write_text(config)
    command = ["ray", "up", "--yes", "--no-config-cache", work / "cluster.yaml"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def main(work):
    server = make_server("127.0.0.1", 0, aws := Ec2(), threaded=True, request_handler=Quiet)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name, script in (("ssh", "#!/bin/bash\n"), ("rsync", RSYNC)):
        (work / name).write_text(script)
        (work / name).chmod(0o755)
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_DEFAULT_REGION": ZONE[:-1],
        "AWS_ACCESS_KEY_ID": "mock",
        "AWS_SECRET_ACCESS_KEY": "mock",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_TMPDIR": str(work),
        "PATH": f"{work}:{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    outputs, ec2 = create_stack(), boto3.client("ec2")
    subnet_id, group_id = outputs["SubnetId"], outputs["SecurityGroupId"]
    image_id = ec2.describe_images()["Images"][0]["ImageId"]
    groups_before = ec2.describe_security_groups()["SecurityGroups"]
    for ids, expected_error in (
        ({"subnet": subnet_id}, "SecurityGroupIds"),
        ({"sg": group_id}, "subnet IDs"),
    ):
        unedited = run_ray_up(work, ami=image_id, **ids)
        assert unedited.returncode and expected_error in unedited.stdout, unedited.stdout
        assert not aws.launches
    edited = run_ray_up(work, ami=image_id, subnet=subnet_id, sg=group_id)
    assert edited.returncode == 0, edited.stdout
    (head,) = aws.launches
    assert head["IamInstanceProfile.Name"] == "raymt-head"
    assert not any(key.startswith("InstanceMarketOptions") for key in head)

    instance = ec2.describe_instances()["Reservations"][0]["Instances"][0]["InstanceId"]
    shell(f"""RAY_enable_autoscaler_v2=1 RAY_CLOUD_INSTANCE_ID={instance} RAY_NODE_TYPE_NAME=head \
        ray start --head --num-cpus=0 --node-ip-address=10.77.0.1 --disable-usage-stats \
        --autoscaling-config=~/ray_bootstrap_config.yaml > {work}/start.log""")
    sweep = ["raymt", "sweep", "tests/tiny.yaml", f"sweep.seeds={list(range(12))}", "resources.gpus=1"]
    with (output := work / "sweep.out").open("w") as log:
        command = subprocess.Popen([*sweep, "--address=auto", f"--runs={work}/runs"], stderr=log)
    try:
        until(lambda: command.poll() or QUOTA in output.read_text(), "the terminal has the refusal", 45)
    except AssertionError:
        shell(f"tail {work}/ray/session_latest/logs/monitor.* {output}")
        raise
    print(said := output.read_text())
    assert "waiting for 12 GPU(s) and 48 core(s)" in said
    workers = aws.launches[1:]
    assert max(int(each["MaxCount"]) for each in workers) == 3  # of four GPUs each
    assert {each["IamInstanceProfile.Name"] for each in workers} == {"raymt-worker"}
    for launch in aws.launches:
        assert (launch["SubnetId"], launch["SecurityGroupId.1"]) == (subnet_id, group_id)
        assert launch["MetadataOptions.HttpTokens"] == "required"
        assert launch["BlockDeviceMapping.1.Ebs.Encrypted"] == "true"
    assert ec2.describe_security_groups()["SecurityGroups"] == groups_before, "Ray added a group or a rule"
    print(
        "Ray requested a head, then all of a sweep's nodes at once, in the stack's subnet, group and roles."
    )


if __name__ == "__main__":
    in_isolation(main)
