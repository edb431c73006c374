"""From a config's `model_type` to its layout, and between a layout's tensors and ours."""

import re
from types import ModuleType

from models.pretrained import llama, m2m, t5
from models.pretrained.common import OUTPUT, Config, Tensors, first_of
from models.settings import ModelSettings

LAYOUTS = {"t5": t5, "mt5": t5, "m2m_100": m2m, "llama": llama, "qwen2": llama, "qwen3": llama}
# Older files store tables that are computed here, and a bias that T5 never reads.
_UNUSED = re.compile(r"embed_positions|rotary_emb|EncDecAttention\.relative_attention_bias")
_HEADS = ("ForConditionalGeneration", "WithLMHeadModel", "ForCausalLM", "MTModel")


def check_architecture(config: Config) -> None:
    """Raises ValueError. Our own exports carry a record, whatever they are named."""
    kind = config.get("model_type")
    name = (config.get("architectures") or [None])[0]
    if "raymt" not in config and (kind not in (*LAYOUTS, "marian") or (name and not name.endswith(_HEADS))):
        known = "Marian, T5, mT5, M2M-100, NLLB, Llama, Qwen 2 and Qwen 3"
        raise ValueError(f"its architecture is {name or kind}; raymt reads {known}")
    if "quantization_config" in config:
        raise ValueError("it is quantised; name the model that it was made from")


def layout_of(settings: ModelSettings) -> ModuleType:
    return LAYOUTS[settings.layout.name]


def weights_from(theirs: Tensors, settings: ModelSettings) -> Tensors:
    """A tensor that has no place keeps its name, so that loading refuses it."""
    layout = layout_of(settings)
    rest = {n: t for n, t in theirs.items() if n not in (*layout.TABLES, OUTPUT) and not _UNUSED.search(n)}
    ours = _renamed(rest, layout.names(settings)) | {"embedding": first_of(theirs, layout.TABLES)}
    return ours if settings.tied else ours | {"output": theirs[OUTPUT]}


def weights_for(ours: Tensors, settings: ModelSettings) -> Tensors:
    layout = layout_of(settings)
    names = {own: name for name, own in layout.names(settings).items()}
    return _renamed(ours, names | {"embedding": layout.TABLES[0], "output": OUTPUT})


def _renamed(weights: Tensors, names: dict[str, str]) -> Tensors:
    def new(name: str) -> str:
        module, _, part = name.rpartition(".")
        return f"{names[module]}.{part}" if module in names else names.get(name, name)

    return {new(name): tensor for name, tensor in weights.items()}
