"""Llama, Qwen 2 and Qwen 3, and the models that share their layouts."""

from typing import Any

from models.pretrained.common import Config, Tensors, Wording, activation, is_tied, require, stack
from models.settings import Layout, ModelSettings

TABLES = ("model.embed_tokens.weight",)
MODULES = {
    "self_attn.q_proj": "attention.query",
    "self_attn.k_proj": "attention.key",
    "self_attn.v_proj": "attention.value",
    "self_attn.o_proj": "attention.output",
    "self_attn.q_norm": "attention.query_norm",
    "self_attn.k_norm": "attention.key_norm",
    "input_layernorm": "around_attention.norm",
    "mlp.gate_proj": "feed_forward.gate",
    "mlp.up_proj": "feed_forward.expand",
    "mlp.down_proj": "feed_forward.contract",
    "post_attention_layernorm": "around_feed_forward.norm",
}
REQUEST = "Translate from {source_language} to {target_language}:\n{source}"
PLAIN_PROMPT = "{source_language}: {source}\n{target_language}:"
STRETCH = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def settings_from(config: Config, weights: Tensors) -> ModelSettings:
    require(config, use_sliding_window=False)
    kind, rotation = config["model_type"], config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (scaling := rotation.get("rope_type", rotation.get("type", "default"))) not in ("default", "llama3"):
        raise ValueError(f"its rotary positions are scaled by {scaling}")
    layout = Layout(
        name=kind,
        head_width=config.get("head_dim"),
        key_heads=config.get("num_key_value_heads"),
        head_norms=kind == "qwen3",
        attention_bias="inputs" if kind == "qwen2" else "all" if config.get("attention_bias") else "none",
        feed_forward_bias=config.get("mlp_bias", False),
        gated=True,
        rms_norm=True,
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        scales_embeddings=False,
        wave_base=rotation.get("rope_theta") or config.get("rope_theta", 10000),
        stretch=tuple(rotation[key] for key in STRETCH) if scaling == "llama3" else None,
    )
    return ModelSettings(
        family="lm4mt",
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        feed_forward=config["intermediate_size"],
        heads=config["num_attention_heads"],
        activation=activation(config.get("hidden_act", "silu")),
        positions="rotary",
        tied=is_tied(weights, TABLES),
        dropout=0,
        layout=layout,
    )


def names(settings: ModelSettings) -> dict[str, str]:
    return stack("model.layers", "layers", settings.layers, MODULES) | {"model.norm": "norm"}


def wording(config: Config, tokenizer: Any, eos_ids: list[int]) -> Wording:
    """A base model may ship a chat template that it was never trained on.

    The `eos_ids` of the model's configs tell: only a chat model stops at the template's end of turn.
    """
    first = tokenizer.bos_token if tokenizer("a").input_ids[0] == tokenizer.bos_token_id else ""
    learned_ends = [token for token in eos_ids if token in tokenizer.added_tokens_decoder]
    if tokenizer.chat_template:
        prompt, end_of_turn = _render_chat_template(tokenizer)
        if end_of_turn in learned_ends or not learned_ends:
            return Wording(prompt, end_of_turn, first=first, is_chat=True)
    return Wording(PLAIN_PROMPT, next(iter(learned_ends), tokenizer.eos_token_id), first=first)


def _render_chat_template(tokenizer: Any) -> tuple[str, int]:
    """The prompt, and the id of the token that ends the assistant's turn."""
    # A fixed date, since Llama's template would write today's.
    options = {"tokenize": False, "enable_thinking": False, "date_string": "26 Jul 2024"}
    turn = [{"role": "user", "content": REQUEST}]
    prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, **options)
    answered = tokenizer.apply_chat_template([*turn, {"role": "assistant", "content": "{target}"}], **options)
    after = tokenizer(answered.rpartition("{target}")[2], add_special_tokens=False).input_ids
    end = next((token for token in after if token in tokenizer.added_tokens_decoder), tokenizer.eos_token_id)
    return prompt, end


def directions(config: Config) -> list[str]:
    return []
