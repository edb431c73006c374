"""The settings of one run."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from models.families import reads
from models.settings import ModelSettings, Section
from orchestrator.config.data import MAX_SENTENCE_TOKENS, DataSettings
from orchestrator.config.languages import choose
from orchestrator.config.metrics import LOSS, Metrics, Ranking, Utility, key_of
from orchestrator.config.values import Count, Language, Moment, OneOrMore, Seed, sides

Precision = Literal["auto", "bfloat16", "float32"]
Tokenizer = Literal[
    "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none", "spm", "flores101", "flores200", "spBLEU-1K"
]
Share = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[list[str], OneOrMore]

# These change how a run is carried out but not what it computes, so they may differ on resuming.
INCIDENTAL = (
    "description",
    "resources.",
    "train.micro_batch_tokens",
    "train.log_every",
    "train.compile",
    "train.recompute",
    "decode.graphs",
    "decode.split",
    "decode.batch_tokens",
)


class LossSettings(Section):
    label_smoothing: Share = 0.1
    """Share of each label's probability that is spread over the vocabulary."""
    source: Literal["decaying", "constant", "none"] = "decaying"
    """LM4MT's weight λ on the source-side loss: the α, β schedule, always 1, or always 0."""
    alpha: float = Field(0.1, ge=0, le=1)
    """α: λ falls linearly from 1 to α, and then to 0 at the last step."""
    beta: Moment = 0.25
    """β: when λ reaches α, as a step or a share of the run."""
    target_weight: Literal[1, "2-lambda"] = 1
    """Weight of LM4MT's translation loss: 1 as in the paper, or 2 − λ as in its authors' code."""
    consistency: float = Field(0.0, ge=0)
    """R-Drop's α. Above 0, each pair has a twin, and their two predictions are drawn together."""
    twin: Literal["same", "denoising", "translation"] = "same"
    """A twin reads the same source, a damaged copy of the target, or the source in a third language."""


class OptimizerSettings(Section):
    name: Literal["adamw", "muon"] = "adamw"
    """With `muon`, the layers' matrices use Muon and all else AdamW, at one rate."""
    lr: float = Field(7e-4, gt=0)
    """Peak learning rate."""
    mixing_lr: float | None = Field(None, gt=0)
    """Peak rate of the mixing matrices, if not `lr`."""
    schedule: Literal["inverse_sqrt", "cosine", "linear"] = "inverse_sqrt"
    """How the rate falls after the warm-up."""
    warmup: Moment = 0.04
    """End of the linear warm-up, as a step or a share of the run."""
    hold: Moment = 0
    """The rate stays at its peak until this step or share of the run."""
    final_lr: float = Field(0.0, ge=0)
    """Rate at the end of a cosine or linear schedule."""
    betas: tuple[Share, Share] = (0.9, 0.98)
    """AdamW's decay rates."""
    eps: float = Field(1e-9, gt=0)
    """AdamW's ε."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled weight decay on matrices and embeddings."""
    clip_norm: float = Field(1.0, ge=0)
    """Largest norm of the gradient; 0 for no clipping."""

    def peak_of(self, group: str) -> float:
        return self.mixing_lr if self.mixing_lr and group == "mixing" else self.lr


class LoraSettings(Section):
    rank: Annotated[Count, Field(le=4096)] | None = None
    """Freeze what comes from `start_from`, and train adapters of this rank on its layers' matrices."""
    alpha: float | None = Field(None, gt=0)
    """An adapter's output is scaled by alpha / rank. If unset, it is twice the rank."""
    targets: Names = Field(default_factory=list)
    """The matrices that get an adapter, as in `[query, value]`, if not all."""


class TrainSettings(Section):
    steps: Count = 10_000
    """Updates."""
    epochs: float | None = Field(None, gt=0, le=100_000)
    """In place of `steps`, as many updates as this many passes over the weighted corpora take."""
    batch_tokens: Annotated[Count, Field(ge=16)] = 8192
    """Target tokens an update, over all workers."""
    micro_batch_tokens: Count | None = None
    """Most target tokens in a pass; more are accumulated. If unset, what fits the GPU, or 8,192 on a CPU."""
    precision: Literal[Precision, "float16"] = "auto"
    """Of the matrix products. `auto` is bfloat16 where the hardware has it, and else float32."""
    freeze: Names = Field(default_factory=list)
    """Parts that do not learn, as in `[embedding, encoder.0]`. `*` stands for any text."""
    lora: LoraSettings = LoraSettings()
    recompute: bool = False
    """Compute each layer again in the backward pass, to save memory. A full GPU does so anyway."""
    only_mixing: bool = False
    """Train the mixing matrices and freeze the rest."""
    reinitialise: Literal["standard", "unit_normal"] | None = None
    """Keep only the shape and vocabulary of `start_from`. Weights are drawn as usual, or all from N(0, 1)."""
    metric: Ranking = "bleu"
    """What picks the best weights, stops early and ranks trials on validation data: any metric, or `loss`."""
    validate_every: Count = 1000
    """Steps between validations. The last step is always validated."""
    patience: Count | None = None
    """Stop after this many validations without a new best."""
    checkpoint_every: Count = 1000
    """Steps between checkpoints. The last step is always saved."""
    average: Count | None = None
    """The final model is the mean of this many last checkpoints. If unset, it is the best validated one."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Validate and deliver a moving average of the weights, which decays by this factor each update."""
    compile: bool | None = None
    """On a GPU, compile the layers with `torch.compile`. If unset, only a run long enough to gain does."""
    log_every: Count = 20
    """Steps between records of the training metrics."""

    @property
    def has_steps(self) -> bool:
        """With a budget in epochs, they are known once the data is prepared."""
        return not self.epochs or "steps" in self.model_fields_set

    def trains(self, group: str) -> bool:
        return group == "mixing" or not self.only_mixing


class DecodeSettings(Section):
    beam: int = Field(4, ge=1, le=256)
    """Beam size; 1 is greedy search."""
    length_penalty: float = Field(1.0, ge=0, le=10)
    """A hypothesis's log-probability is divided by its length to this power."""
    length_ratio: float = Field(2.0, ge=0, le=MAX_SENTENCE_TOKENS)
    """Most tokens for each source token, plus `length_extra`. If unset, a run raises it to fit its data."""
    length_extra: int = Field(10, ge=1, le=1024)
    """See `length_ratio`."""
    restrict: bool = False
    """Generate only pieces that occur at least twice in the target language's training text."""
    rerank: bool = False
    """Prefer the hypotheses that the detector, which also judges the off-target rate, finds on target."""
    mbr: int | None = Field(None, ge=2, le=1024)
    """In place of a beam, draw this many samples and take the one that agrees best with them all."""
    mbr_metric: Utility = "chrf"
    """How that agreement is measured: by any metric but `off_target`."""
    split: bool | None = None
    """`translate` goes sentence by sentence. If unset it does, unless the model learnt longer lines."""
    precision: Literal[Precision, "int8"] = "float32"
    """Of decoding and the validation loss. Below float32, a line's neighbours can change its translation."""
    batch_tokens: Count | None = None
    """Most source tokens times beam size in one batch. If unset, what fits the GPU, or 16,384 on a CPU."""
    graphs: bool = True
    """On a GPU, replay each step as a CUDA graph."""

    @property
    def has_length_ratio(self) -> bool:
        """Otherwise `length_ratio` is a lower bound, until a run has measured its corpus."""
        return "length_ratio" in self.model_fields_set

    def with_default_length_ratio(self, length_ratio: float) -> Self:
        """Leaves `has_length_ratio` as it is, and does not replace a value that the user gave."""
        if self.has_length_ratio:
            return self
        updated = self.model_copy(update={"length_ratio": length_ratio})
        updated.model_fields_set.remove("length_ratio")
        return updated


class Sampling(Section):
    temperature: float = Field(1.0, ge=1e-3)
    """Of sampling."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample from the likeliest tokens that add up to this."""
    seed: Seed = 1
    """Of sampling."""


class EvaluateSettings(Section):
    metrics: Metrics = Field(default_factory=list)
    """For the final model, beside BLEU, chrF, the off-target rate and `train.metric`, as in `[comet]`."""
    tokenize: Tokenizer | None = None
    """sacrebleu's tokenizer for BLEU, in validation too. If unset, it follows each target's script."""
    pivot: Language | None = None
    """Also translate each test direction through this language."""
    missing_words: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], OneOrMore] = Field(
        default_factory=list
    )
    """Also translate each trained test direction with these shares of its source words removed."""

    def headed_by(self, ranking: str) -> Self:
        named = dict.fromkeys([ranking, *self.metrics])
        return self.model_copy(update={"metrics": [name for name in named if name != LOSS]})


class ResourceSettings(Section):
    workers: Count | None = None
    """Workers a run. By default one, but `train` takes a GPU for every 4,000 tokens of the batch."""
    min_workers: Count | None = None
    """Go on with as few workers as this while nodes are missing."""
    cpus: Count | None = None
    """Cores a worker, if not an equal share. On the CPU, `train` then starts as many workers as fit."""
    gpus: float | None = Field(None, ge=0, le=1)
    """GPUs a worker: 0 for the CPU, 1, or a fraction. If unset, trials share each GPU as memory allows."""

    @property
    def of_one_worker(self) -> "ResourceSettings":
        return ResourceSettings(cpus=self.cpus, gpus=self.gpus)


class Settings(Section):
    description: str = ""
    """One line on what the experiment is for."""
    seed: Seed = 1
    """Decides the initial weights, the order of the data and dropout."""
    start_from: str | None = None
    """A run, folder or hub model to fine-tune. It brings its vocabulary and its `model` settings."""
    model: ModelSettings = ModelSettings()
    data: DataSettings
    loss: LossSettings = LossSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    decode: DecodeSettings = DecodeSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    resources: ResourceSettings = ResourceSettings()

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        steps = self.train.steps if self.train.has_steps else math.inf
        moments = {"optimizer.warmup": self.optimizer.warmup, "optimizer.hold": self.optimizer.hold}
        if self.uses("loss.beta"):
            moments["loss.beta"] = self.loss.beta
        for key, moment in moments.items():
            if moment > max(1, steps):
                raise ValueError(
                    f"{key} ({moment:.0f}) is past train.steps ({steps}); lower it, or give a share"
                )
        if self.optimizer.final_lr > self.optimizer.lr:
            raise ValueError("optimizer.final_lr is above optimizer.lr; lower it")
        if self.train.only_mixing and not self.uses("train.only_mixing"):
            raise ValueError("train.only_mixing leaves nothing to train; set model.family=mixing")
        if self.train.reinitialise and not self.start_from:
            raise ValueError("train.reinitialise needs start_from; without it, weights are random already")
        if self.train.lora.rank and not self.inherits:
            raise ValueError("train.lora adapts a trained model's weights; name one in start_from")
        if self.data.tags and self.start_from and self.data.vocabulary.added is None:
            raise ValueError("a corpus's tag is a new piece, which data.vocabulary.added=null forbids")
        if self.data.prompt and not self.start_from:
            raise ValueError("data.prompt is for a pretrained model; name one in start_from")
        if not self.inherits or self.decode.restrict:
            self.data.check_held_out(self.data.directions_of("train"))
        targets = {sides(direction)[1] for direction in self.data.directions_of("train")}
        if not self.model.tags and (len(targets) > 1 or self.data.denoising.share):
            raise ValueError("a model without tags has one target language; set model.tags=true")
        if self.uses("loss.twin") and self.loss.twin == "translation":
            sources = [sides(direction)[0] for direction in self.data.directions_of("train")]
            if len(set(sources)) == len(sources):
                raise ValueError(
                    "loss.twin=translation needs a language trained into two others, as in en-de, en-fr"
                )
        if len(set(map(key_of, self.scoring.metrics))) < len(self.scoring.metrics):
            raise ValueError(
                f"train.metric and evaluate.metrics each have a {key_of(self.train.metric)}; keep one"
            )
        if self.train.ema and self.train.average:
            raise ValueError("train.ema and train.average both average the weights; keep one")
        if self.evaluate.pivot and not self.inherits and not choose(self.evaluate.pivot, targets):
            raise ValueError(f"evaluate.pivot is {self.evaluate.pivot}, but no trained direction ends in it")
        return self

    def with_default_length_ratio(self, length_ratio: float) -> Self:
        return self.model_copy(update={"decode": self.decode.with_default_length_ratio(length_ratio)})

    @property
    def inherits(self) -> bool:
        return bool(self.start_from) and not self.train.reinitialise

    @property
    def scoring(self) -> EvaluateSettings:
        """Of the final model."""
        return self.evaluate.headed_by(self.train.metric)

    @property
    def metrics(self) -> list[str]:
        """All that it uses."""
        return [*self.scoring.metrics, self.decode.mbr_metric]

    @property
    def denoises(self) -> bool:
        return self.data.denoising.share > 0 or (self.loss.consistency > 0 and self.loss.twin != "same")

    def uses(self, key: str) -> bool:
        """Whether a setting has any effect, given the others."""
        optimizer, train, has_source_loss = (
            self.optimizer,
            self.train,
            not self.model.has_bidirectional_prefix,
        )
        conditions = {
            ("loss.source", "loss.target_weight"): has_source_loss,
            ("loss.alpha", "loss.beta"): has_source_loss and self.loss.source == "decaying",
            ("decode.mbr_metric",): bool(self.decode.mbr),
            ("decode.beam", "decode.length_penalty"): not self.decode.mbr,
            ("train.epochs",): bool(train.epochs),
            ("loss.twin",): self.loss.consistency > 0,
            ("optimizer.final_lr",): optimizer.schedule != "inverse_sqrt",
            ("train.lora.alpha", "train.lora.targets"): bool(train.lora.rank),
            ("data.denoising.drop", "data.denoising.shuffle"): self.denoises,
            ("data.vocabulary.size", "data.vocabulary.type"): not self.start_from,
            ("data.vocabulary.sample",): not self.start_from or bool(self.data.vocabulary.added),
            ("data.vocabulary.added",): bool(self.start_from),
        }
        if key in ("data.temperature", "data.upsample"):
            return len(self.data.directions_of("train")) > 1
        return reads(self.model.family, key) and all(
            holds for keys, holds in conditions.items() if key in keys
        )

    def dotted(self) -> dict[str, Any]:
        return dotted(self.model_dump(mode="json"))

    def essentials(self) -> dict[str, Any]:
        """The settings that decide the result."""
        return {k: v for k, v in self.dotted().items() if self.uses(k) and not k.startswith(INCIDENTAL)}


def dotted(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
