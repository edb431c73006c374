"""COMET's estimators (Rei et al. 2020) on transformers' XLM-R, since its own package pins old libraries."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from ruamel.yaml import YAML
from tokenizers import Tokenizer
from torch import Tensor, nn

from orchestrator.errors import UserError, reason_for
from orchestrator.evaluation.metric import Line
from orchestrator.hardware import default_device, in_halves
from orchestrator.storage import hub

WITH_REFERENCE, WITHOUT = "regression_metric", "referenceless_regression_metric"
DEFAULTS = {"layer": "mix", "layer_norm": True, "activations": "Tanh", "final_activation": None}
HPARAMS, CHECKPOINTS = "hparams.yaml", "checkpoints/*.ckpt"
ENCODER_FILES = ["config.json", "tokenizer.json"]
NOT_COMET = f"{{}} is no COMET model, which has {HPARAMS} beside one {CHECKPOINTS}"
BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
MOST_REMEMBERED = 100_000  # sentences, since systems share their sources and references


def fetch(model: str) -> None:
    """Downloads and checks everything that `load` needs, so that it then works offline."""
    settings, _ = _read_checkpoint(model)
    with _convert_errors(model):
        _locate_encoder(settings["pretrained_model"])


@lru_cache(maxsize=1)
def load(model: str) -> "Estimator":
    settings, weights = _read_checkpoint(model)
    with _convert_errors(model):
        return Estimator(settings, weights)


def _locate_checkpoint(model: str) -> tuple[Path, dict[str, Any]]:
    """Returns the checkpoint and hparams.yaml of a hub name, a directory or a checkpoint's path."""
    path = Path(model)
    if not path.is_absolute():
        _read_hparams(model, hub.snapshot(model, [HPARAMS]))  # before gigabytes of weights are downloaded
        path = hub.snapshot(model, [HPARAMS, CHECKPOINTS])
    checkpoints = [path] if path.is_file() else sorted(path.glob(CHECKPOINTS))
    if len(checkpoints) != 1:
        raise UserError(NOT_COMET.format(model))
    return checkpoints[0], _read_hparams(model, checkpoints[0].parents[1])


def _read_hparams(model: str, directory: Path) -> dict[str, Any]:
    if not (directory / HPARAMS).is_file():
        raise UserError(NOT_COMET.format(model))
    hparams = YAML(typ="base").load(directory / HPARAMS)
    actual = [hparams.get(key) for key in ("class_identifier", "encoder_model", "pool")]
    if actual not in ([kind, "XLM-RoBERTa", "avg"] for kind in (WITH_REFERENCE, WITHOUT)):
        raise UserError(
            f"{model} is a {actual[0]} on {actual[1]} with {actual[2]} pooling; "
            f"raymt reads {WITH_REFERENCE} and {WITHOUT} on XLM-RoBERTa with avg pooling"
        )
    return hparams


def _read_checkpoint(model: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the settings and the memory-mapped weights."""
    checkpoint, hparams = _locate_checkpoint(model)
    with _convert_errors(checkpoint):
        # Lightning's own classes hold only settings. None of the file's code is run.
        others: Any = [
            (OrderedDict, name) for name in torch.serialization.get_unsafe_globals_in_checkpoint(checkpoint)
        ]
        with torch.serialization.safe_globals(others):
            stored = torch.load(checkpoint, "cpu", mmap=True)
        settings = DEFAULTS | stored["hyper_parameters"] | {"kind": hparams["class_identifier"]}
        if hparams.get("layer_transformation") == "sparsemax_patch":  # its makers' word for softmax
            settings["layer_transformation"] = "softmax"
        return settings, stored["state_dict"]


def _locate_encoder(name: str) -> Path:
    """Returns the directory with the encoder's config and tokenizer. Its weights are in the checkpoint."""
    name = f"FacebookAI/{name}" if name.startswith("xlm-roberta-") else name
    directory = Path(name) if Path(name).is_dir() else hub.snapshot(name, ENCODER_FILES)
    if missing := [file for file in ENCODER_FILES if not (directory / file).is_file()]:
        raise UserError(f"COMET's encoder {name} has no {' or '.join(missing)}")
    return directory


@contextmanager
def _convert_errors(model: str | Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # of the archive, the pickle or the tensors
        raise UserError(f"cannot read the COMET model {model} ({reason_for(error)})") from None


class Estimator(nn.Module):
    def __init__(self, settings: dict[str, Any], weights: dict[str, Tensor]) -> None:
        from transformers import XLMRobertaConfig, XLMRobertaModel, initialization

        super().__init__()
        self.settings, encoder_directory = settings, _locate_encoder(settings["pretrained_model"])
        config = XLMRobertaConfig.from_pretrained(encoder_directory)
        self.tokenizer = Tokenizer.from_file(str(encoder_directory / "tokenizer.json"))
        self.tokenizer.enable_truncation(config.max_position_embeddings - 4)
        with initialization.no_init_weights():
            self.encoder = XLMRobertaModel(config, add_pooling_layer=False)
        self.encoder.load_state_dict(
            {key: weights[f"encoder.model.{key}"] for key in self.encoder.state_dict()}, assign=True
        )
        self.mix = _mix(settings, weights, config.num_hidden_layers + 1)
        self.head = nn.Sequential()
        for index in range(depth := len(settings["hidden_sizes"]) + 1):
            self.head.append(linear := nn.Linear(1, 1))
            linear.weight, linear.bias = (
                nn.Parameter(weights[f"estimator.ff.{3 * index}.{part}"]) for part in ("weight", "bias")
            )
            if activation := settings["activations" if index < depth - 1 else "final_activation"]:
                self.head.append(getattr(nn, activation.title())())
        self._known: dict[str, Tensor] = {}
        self.float().eval()

    def scores(self, lines: Sequence[Line], device: torch.device | None) -> list[float]:
        """With several references, the mean over them. It leaves a GPU as it found it."""
        rows = [(*line[:2], each) for line in lines for each in line.references]
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()
        has_reference = self.settings["kind"] == WITH_REFERENCE
        sides = [[text.strip() for text in side] for side in zip(*rows, strict=True)][: 2 + has_reference]
        try:
            self.encoder.to(device or default_device())
            self._embed(sorted({text for side in sides for text in side} - self._known.keys()))
        finally:
            self.encoder.cpu()
        source, translation, *reference = (
            torch.stack([self._known[text] for text in side]) for side in sides
        )
        features = [translation, reference[0] if has_reference else source]
        for other in (*reference, source):
            features += [translation * other, (translation - other).abs()]
        with torch.no_grad():
            return self.head(torch.cat(features, 1)).view(len(lines), -1).mean(1).tolist()

    def _embed(self, texts: list[str]) -> None:
        encoded = [each.ids for each in self.tokenizer.encode_batch(texts)]
        left = sorted(zip(texts, encoded, strict=True), key=lambda pair: -len(pair[1]))
        while left:
            count = max(1, BATCH_TOKENS[self.encoder.device.type] // len(left[0][1]))
            (batch, ids), left = zip(*left[:count], strict=True), left[count:]
            self._known.update(zip(batch, in_halves(self._vectors, list(ids)), strict=True))

    @torch.no_grad()
    def _vectors(self, ids: list[list[int]]) -> list[Tensor]:
        pad: Any = self.encoder.config.pad_token_id
        tokens = nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), True, pad).to(self.encoder.device)
        shares = (is_real := tokens != pad) / is_real.sum(1, keepdim=True)
        layers = self.encoder(tokens, is_real.long(), output_hidden_states=True).hidden_states

        def mean(x: Tensor) -> Tensor:
            return (shares[:, None] @ x)[:, 0]

        total = shares.new_zeros(len(ids), self.encoder.config.hidden_size)
        for weight, layer in zip(self.mix, layers, strict=True):
            if self.settings["layer_norm"] and self.settings["layer"] == "mix":  # over a whole sentence
                layer = layer - mean(layer).mean(1)[:, None, None]
                layer = layer / (mean(layer**2).mean(1) + 1e-12).sqrt()[:, None, None]
            total += weight * mean(layer)
        return list(total.cpu())


def _mix(settings: dict[str, Any], weights: dict[str, Tensor], layers: int) -> list[float]:
    """Each layer's weight in a sentence's vector."""
    if settings["layer"] != "mix":
        return [float(index == settings["layer"]) for index in range(layers)]
    raw = torch.cat(
        [weights[f"layerwise_attention.scalar_parameters.{index}"] for index in range(layers)]
    ).float()
    shares = raw.softmax(0)
    if settings.get("layer_transformation") == "sparsemax":  # Martins and Astudillo 2016
        thresholds = (raw.sort(descending=True).values.cumsum(0) - 1) / torch.arange(1, layers + 1)
        shares = (raw - thresholds.max()).clamp(min=0)
    return (weights["layerwise_attention.gamma"] * shares).tolist()
