"""What the layouts share. Imports no torch, since data preparation needs `Wording`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

Config = dict[str, Any]  # a config.json
Tensors = dict[str, "Tensor"]
OUTPUT = "lm_head.weight"
ACTIVATIONS = {"silu": "swish", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}


class Wording(NamedTuple):
    """How a model is asked for a translation."""

    prompt: str  # a template, as in `data.prompt`
    end: int
    start: int | None = None  # of an encoder-decoder's decoder
    tags: dict[str, str] = {}  # noqa: RUF012  # by language
    opens_with_tag: bool = False  # whether the decoder reads the target's tag after `start`
    first: str = ""  # a symbol that begins every text
    is_chat: bool = False  # otherwise a language model's translation ends with its line
    other_ends: Sequence[int] = ()  # EOS ids that stop decoding too, though training never appends them

    def to_record(self) -> dict[str, Any]:
        """An empty `other_ends` is omitted, so that vocabularies without any keep their digest."""
        return {key: value for key, value in self._asdict().items() if key != "other_ends" or value}


def get_eos_ids(*configs: Config) -> list[int]:
    """`eos_token_id` is absent, an id or a list of ids."""
    values = (config.get("eos_token_id") for config in configs)
    id_lists = (value if isinstance(value, list) else [value] for value in values if value is not None)
    return list(dict.fromkeys(token_id for ids in id_lists for token_id in ids))


def activation(name: str) -> Any:
    return ACTIVATIONS.get(name, name)


def require(config: Config, **values: Any) -> None:
    for key, value in values.items():
        if config.get(key, value) != value:
            raise ValueError(f"its {key} is {config[key]}, not {value}")


def is_tied(weights: Tensors, tables: tuple[str, ...]) -> bool:
    """By the tensors, since what `tie_word_embeddings` means has changed between versions of transformers."""
    return OUTPUT not in weights or weights[OUTPUT].equal(first_of(weights, tables))


def first_of(weights: Tensors, tables: tuple[str, ...]) -> "Tensor":
    """A shared table is stored under any of its names."""
    return weights[next((name for name in tables if name in weights), OUTPUT)]


def stack(theirs: str, ours: str, count: int, modules: dict[str, str]) -> dict[str, str]:
    return {f"{theirs}.{i}.{a}": f"{ours}.{i}.{b}" for i in range(count) for a, b in modules.items()}
