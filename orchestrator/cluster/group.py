"""A group of workers that train one model, through Ray Train."""

import ipaddress
import os
import socket
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from orchestrator.cluster.resources import Allocation
from orchestrator.cluster.runtime import Scratch, storage_options
from orchestrator.training.job import Job, run_job


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # so that NCCL can copy between a node's GPUs directly


@dataclass
class _OwnProcessGroup(BackendConfig):
    """Ray's torch backend would open the rendezvous port on every interface, with no authentication."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Ray's cleaner polls the dashboard. Our own cluster has none, and ends with the command."""
        callbacks = super()._create_default_callbacks()
        has_dashboard = "RAYMT_OWN_CLUSTER" not in os.environ
        return [each for each in callbacks if has_dashboard or "Cleaner" not in type(each).__name__]


def attempt(job: Job, allocation: Allocation, scratch: Scratch) -> list[BaseException] | None:
    """Returns the workers' errors if it fails."""
    try:
        _trainer(job, allocation, scratch).fit()
    except ray.train.TrainingFailedError as error:
        print(error)  # to the log
        return list(getattr(error, "worker_failures", {}).values())
    return None


def _trainer(job: Job, allocation: Allocation, scratch: Scratch) -> DataParallelTrainer:
    gpus = {"GPU": allocation.gpus} if allocation.gpus else {}
    fewest, most = allocation.min_workers, allocation.workers
    return _Trainer(
        lambda: _work(job, allocation, scratch),
        backend_config=_OwnProcessGroup(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=(fewest, most) if fewest else most,  # type: ignore[arg-type]
            use_gpu=bool(gpus),
            resources_per_worker={"CPU": allocation.cpus} | gpus,
        ),
        run_config=ray.train.RunConfig(name=uuid.uuid4().hex, **storage_options(scratch)),
    )


def _work(job: Job, allocation: Allocation, scratch: Scratch) -> None:
    import torch

    from orchestrator.driver import check_driver
    from orchestrator.training.listener import JournalListener
    from orchestrator.training.preflight import naming_the_node

    device = torch.device("cpu")
    if allocation.gpus:
        from ray.train.torch import get_device

        with naming_the_node():
            check_driver()
        torch.cuda.set_device(device := get_device())
    if ray.train.get_context().get_world_size() > 1:  # an elastic group may have shrunk to one
        _join_process_group("cpu:gloo,cuda:nccl" if allocation.gpus else "gloo", scratch)
    run_job(job, JournalListener, device, allocation.cpus)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _join_process_group(backend: str, scratch: Scratch) -> None:
    from torch import distributed

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    host = ray.util.get_node_ip_address()
    store: distributed.Store
    # A file if possible, since torch's TCP store asks DNS even about loopback.
    if ipaddress.ip_address(host).is_loopback and isinstance(scratch, Path):
        store = distributed.FileStore(str(scratch / broadcast_from_rank_zero(uuid.uuid4().hex)), size)
    else:  # listening on the node's Ray address alone
        # gloo would take the host name's address, which is often loopback, and NCCL any interface at all.
        interfaces = (
            name for name, found in psutil.net_if_addrs().items() if host in (a.address for a in found)
        )
        if interface := next(interfaces, None):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")  # without `=`, it is a prefix
        server = socket.create_server((host, 0)) if rank == 0 else None
        host, port = broadcast_from_rank_zero(server.getsockname() if server else None)
        descriptor = server.detach() if server else None
        store = distributed.TCPStore(host, port, size, rank == 0, master_listen_fd=descriptor)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
