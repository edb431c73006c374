"""Hub downloads through the real client, against a server on loopback."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants

from orchestrator.data.downloads import hub_files
from orchestrator.errors import UserError
from orchestrator.evaluation import comet
from orchestrator.storage import hub

COMMIT = "c" * 40
HPARAMS = "class_identifier: {}\nencoder_model: XLM-RoBERTa\npool: avg\n"


class HubHandler(BaseHTTPRequestHandler):
    """As on the real hub, anyone can list a gated repository's files."""

    def do_GET(self):
        parts = [
            part for part in self.path.partition("?")[0].split("/")[1:] if part not in ("models", "datasets")
        ]
        if parts[0] == "api":
            name = "/".join(parts[1:3])
            files = self.server.repositories[name]
            tree = [{"type": "file", "path": path, "size": len(files[path]), "oid": COMMIT} for path in files]
            info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}
            self.respond(200, json.dumps(tree if "tree" in parts else info).encode())
        elif parts[1] == "gated":
            self.respond(401, b"", {"X-Error-Code": "GatedRepo"})
        else:
            name, path = "/".join(parts[:2]), "/".join(parts[4:])
            self.server.requested_files.add(f"{name}/{path}")
            self.respond(200, self.server.repositories[name][path], {"X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def respond(self, status, body, headers=None):
        self.send_response(status)
        usual_headers = {"Content-Length": str(len(body)), "ETag": hashlib.sha1(body).hexdigest()}
        for name, value in (usual_headers | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.repositories, server.requested_files = {}, set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("RAYMT_DATA", str(tmp_path / "data"))
        yield server
        server.shutdown()


def publish_comet(server, class_identifier, encoder_files):
    checkpoint = io.BytesIO()
    torch.save({"state_dict": {}, "hyper_parameters": {"pretrained_model": "lab/encoder"}}, checkpoint)
    server.repositories["lab/comet"] = {
        "hparams.yaml": HPARAMS.format(class_identifier).encode(),
        "checkpoints/model.ckpt": checkpoint.getvalue(),
    }
    server.repositories["lab/encoder"] = dict.fromkeys(encoder_files, b"{}")


def test_a_gated_model_or_data_set_says_to_log_in(server):
    server.repositories["lab/gated"] = {"config.json": b"{}"}
    with pytest.raises(UserError, match=r"lab/gated is gated.*hf auth login"):
        hub.download("lab/gated")
    with pytest.raises(UserError, match=r"lab/gated is gated.*hf auth login"):
        hub_files("lab/gated", "*.json")


def test_fetching_comet_caches_its_encoders_config_and_tokenizer(server, monkeypatch):
    publish_comet(server, "regression_metric", ["config.json", "tokenizer.json", "model.safetensors"])
    comet.fetch("lab/comet")
    assert server.requested_files == {
        "lab/comet/hparams.yaml",
        "lab/comet/checkpoints/model.ckpt",
        "lab/encoder/config.json",
        "lab/encoder/tokenizer.json",
    }
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    comet.fetch("lab/comet")


def test_fetching_comet_rejects_an_encoder_without_a_tokenizer(server):
    publish_comet(server, "regression_metric", ["config.json"])
    with pytest.raises(UserError, match=r"lab/encoder has no tokenizer\.json"):
        comet.fetch("lab/comet")


def test_an_unsupported_comet_model_is_rejected_before_its_weights_are_downloaded(server):
    publish_comet(server, "unified_metric", [])
    with pytest.raises(UserError, match="is a unified_metric"):
        comet.fetch("lab/comet")
    assert server.requested_files == {"lab/comet/hparams.yaml"}
