"""A Transformer whose decoder layers each learn which encoder layers to read (Song 2024, section 3).

The N encoder layers' outputs are concatenated, and each decoder layer maps them from N·d to d without a
bias. The paper's model is post-norm. In a pre-norm model the encoder's final norm is applied to every
layer's output first, so that `original` still equals the unmodified model.
"""

import torch
from torch import Tensor, nn

from models.family import Group
from models.layers import Product
from models.settings import BLOCK_NORMS, MixingInit, ModelSettings, Symbols
from models.transformer import Transformer


class MixingTransformer(Transformer):
    replayable = True

    def __init__(self, settings: ModelSettings, symbols: Symbols) -> None:
        super().__init__(settings, symbols)
        decoder_layers = range(settings.decoder_depth)
        self.mixing = nn.ParameterList(
            initial_matrix(settings.mixing.init, index, settings.layers, settings.width)
            for index in decoder_layers
        )
        self.mix = Product()
        self.mixing_norms = nn.ModuleList(
            nn.LayerNorm(settings.width) for _ in decoder_layers if settings.mixing.add_last_layer
        )

    def memories(self, encoded: list[Tensor]) -> list[Tensor]:
        outputs = [self.encoder_norm(output) for output in encoded]
        mixes = self.mix(torch.cat(outputs, -1), torch.cat(list(self.mixing))).split(self.settings.width, -1)
        if self.settings.mixing.add_last_layer:  # as in Liu et al. 2020, who introduced GCA
            return [norm(mix + outputs[-1]) for norm, mix in zip(self.mixing_norms, mixes, strict=True)]
        return list(mixes)

    def group(self, name: str, parameter: Tensor) -> Group:
        group = super().group(name, parameter)
        return group._replace(name="mixing", redrawn=False) if group.name.startswith("mixing") else group

    def snapshot(self) -> dict[str, Tensor]:
        """Adds the [decoder layers, d, N·d] matrices and their block norms, scaled so that identity is 1."""
        matrices = torch.stack([matrix.detach() for matrix in self.mixing])
        blocks = matrices.unflatten(2, (self.settings.layers, -1))
        norms = torch.linalg.vector_norm(blocks, dim=(1, 3)) / self.settings.width**0.5
        return super().snapshot() | {"mixing": matrices, BLOCK_NORMS: norms}

    def curves(self, snapshot: dict[str, Tensor]) -> dict[str, float]:
        rows = enumerate(snapshot[BLOCK_NORMS].tolist() if BLOCK_NORMS in snapshot else (), 1)
        return {f"mixing/decoder{i}/encoder{j}": norm for i, row in rows for j, norm in enumerate(row, 1)}


def initial_matrix(init: MixingInit, decoder_layer: int, encoder_layers: int, width: int) -> Tensor:
    """[width, encoder_layers × width]. Layers count from 0 here.

    In a decoder deeper than the encoder, `gca` stays on the first encoder layer and `gpa` on the last.
    """
    if init == "random":
        return nn.init.xavier_uniform_(torch.empty(width, encoder_layers * width))
    if init == "uniform":
        return torch.eye(width).repeat(1, encoder_layers) / encoder_layers
    last = encoder_layers - 1
    parallel = min(decoder_layer, last)
    read = {"original": last, "gca": last - parallel, "gpa": parallel, "fga": 0}[init]
    return torch.cat([torch.eye(width) * (layer == read) for layer in range(encoder_layers)], 1)
