"""The table of families. Imports no torch, so that settings are checked quickly."""

from typing import NamedTuple


class Entry(NamedTuple):
    place: str  # module:Class
    settings: tuple[str, ...]  # those that it reads, of the ones that not all families read


ENCODER_DECODER = ("model.decoder_layers",)
SOURCE_LOSS = ("loss.source", "loss.alpha", "loss.beta", "loss.target_weight")
FAMILIES = {
    "transformer": Entry("models.transformer:Transformer", ENCODER_DECODER),
    "lm4mt": Entry("models.lm4mt:LM4MT", ("model.prefix", "model.target_positions", *SOURCE_LOSS)),
    "mixing": Entry(
        "models.mixing:MixingTransformer",
        (*ENCODER_DECODER, "model.mixing.", "optimizer.mixing_lr", "train.only_mixing"),
    ),
}


def reads(family: str, key: str) -> bool:
    """Whether a setting can affect a family. Someone's own may read any."""
    if family not in FAMILIES or key.startswith(FAMILIES[family].settings):
        return True
    return not key.startswith(
        ("model.options.", *(own for each in FAMILIES.values() for own in each.settings))
    )
