"""Downloads, against a server on this machine that has the real hosts' layout."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from pyarrow import parquet
from sacrebleu.dataset import DATASETS

from orchestrator.config.data import Corpus
from orchestrator.data import datasets, downloads
from orchestrator.data.corpora import locate
from orchestrator.errors import UserError
from tests.support import raymt, refusal


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(self.path.partition("?")[0])
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYMT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")  # as a proxy's users set it
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_multi30k_is_downloaded_once_and_checked(server, monkeypatch):
    monkeypatch.setattr(datasets, "MULTI30K_URL", server.url)
    monkeypatch.setitem(datasets.MULTI30K_SHA256, "val.en.gz", hashlib.sha256(b"right").hexdigest())
    with pytest.raises(UserError, match="cannot download"):
        datasets.fetch("multi30k/val", ("en",))
    server.files["/val.en.gz"] = b"wrong"
    with pytest.raises(UserError, match="hash is not the published one"):
        datasets.fetch("multi30k/val", ("en",))
    server.files["/val.en.gz"] = b"right"
    datasets.fetch("multi30k/val", ("en",))
    server.files.clear()
    assert datasets.fetch("multi30k/val", ("en",))["en"][0].read_bytes() == b"right"


def test_the_published_hashes_are_those_of_the_real_files(public_data):
    for name, expected in datasets.MULTI30K_SHA256.items():
        assert hashlib.sha256((public_data / "multi30k" / name).read_bytes()).hexdigest() == expected


def test_a_wmt_test_set_comes_out_of_sacrebleus_archive(server, monkeypatch):
    dataset, packed = DATASETS["wmt14/full"], io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for member, text in zip(dataset.langpairs["en-de"], ("Tea", "Tee"), strict=True):
            content = f'<doc docid="1" origlang="de">\n<seg id="1">{text}</seg>\n</doc>\n'.encode()
            info = tarfile.TarInfo(f"./{member}")
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    server.files["/test-full.tgz"] = packed.getvalue()
    monkeypatch.setattr(dataset, "data", [f"{server.url}/test-full.tgz"])
    monkeypatch.setattr(dataset, "md5", [hashlib.md5(packed.getvalue()).hexdigest()])
    (row,) = locate(Corpus(corpus="wmt14/test"), ["en", "de"]).read()
    assert (row, row.origin) == (("Tea", "Tee"), "de")


def test_half_a_hub_download_never_passes_for_the_corpus(server, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    listing = []
    for number, path in enumerate(
        ["de-en/train-0.parquet", "de-en/train-1.parquet", "fr-en/train-0.parquet"]
    ):
        stream = io.BytesIO()
        parquet.write_table(
            pa.Table.from_pylist([{"translation": {"de": f"d{number}", "en": f"e{number}"}}]), stream
        )
        server.files[f"/datasets/wmt/wmt14/resolve/main/{path}"] = content = stream.getvalue()
        lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 1}
        listing.append({"type": "file", "path": path, "size": len(content), "oid": "0", "lfs": lfs})
    server.files["/api/datasets/wmt/wmt14/tree/main"] = json.dumps(listing).encode()
    second = "/datasets/wmt/wmt14/resolve/main/de-en/train-1.parquet"
    right, server.files[second] = server.files[second], b"garbled"
    one_shard = raymt("data", "cat", "hf://datasets/wmt/wmt14/de-en/train-0.parquet", "--langs", "en,de")
    assert one_shard.stdout.count("\n") == 1
    command = ("data", "cat", "wmt14/train", "--langs", "en,de")
    assert "published hash" in refusal(*command)
    server.files[second] = right
    whole = '{"en": "e0", "de": "d0"}\n{"en": "e1", "de": "d1"}\n'
    assert raymt(*command).stdout == whole
    server.files.clear()
    assert raymt(*command).stdout == whole
    assert "cannot download all" in refusal("data", "cat", "hf://datasets/wmt/wmt14/*/train-*", *command[3:])


def test_hub_files_placed_by_hand_are_used_only_if_no_shard_is_missing(server, monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "_download_from_hub", lambda *_: [])
    (folder := tmp_path / "data/hub/wmt/wmt14/de-en").mkdir(parents=True)
    (folder / "train-00000-of-00002.parquet").touch()
    with pytest.raises(UserError, match="has no file like"):
        datasets.fetch("wmt14/train", ("en", "de"))
    (folder / "train-00001-of-00002.parquet").touch()
    assert datasets.fetch("wmt14/train", ("eng", "deu_Latn")) == sorted(folder.iterdir())
