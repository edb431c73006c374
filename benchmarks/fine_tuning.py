"""Fine-tuning t5-small and SmolLM2, in full and with LoRA, against transformers with peft."""

from benchmarks.contest import Bench, Contestant, alternate, print_table
from benchmarks.corpus import placed, settings_of
from orchestrator.config.settings import Settings
from orchestrator.data.batches import Batches
from orchestrator.experiment.inputs import Inputs
from orchestrator.hardware import default_device
from orchestrator.storage.runs_folder import RunsFolder

# The peer's loss has neither smoothing nor a source side, and its vocabulary is not extended.
ALIKE = ("loss={label_smoothing: 0, source: none}", "data.vocabulary.added=null")
ON_A_GPU = "train.batch_tokens=4096"  # the recipes' batches would leave the peer's GPU idle
SHARED_STEPS = 100


def run(bench: Bench) -> None:
    rows, batch = [], [ON_A_GPU] if default_device().type == "cuda" else []
    for recipe in ("pretrained/t5", "pretrained/lm4mt"):
        for method, rank in (("in full", "null"), ("LoRA of rank 16", 16)):
            task = shared(settings_of(recipe, *ALIKE, *batch, f"train.lora.rank={rank}"), bench)
            ours = Contestant("raymt", "raymt_training", task)
            peer = Contestant("transformers", "transformers_fine_tuning", task, bench.peers)
            alternate([ours, peer], 3, bench.work)
            speeds = [f"{ours.speed:,.0f}", f"{peer.speed:,.0f}", f"{ours.speed / peer.speed:.2f}×"]
            rows.append([f"{recipe}, {method}", *speeds, f"{ours.gigabytes:.1f}", f"{peer.gigabytes:.1f}"])
    headings = ["", "Target tokens/s", "The peer's", "Ratio", "Peak GB", "The peer's"]
    print_table(f"Fine-tuning in {task['dtype']}, against transformers with peft", headings, rows)


def shared(settings: Settings, bench: Bench) -> dict[str, object]:
    """The peer gets the pairs of our first batches, with their prompts, as ids."""
    inputs = Inputs(RunsFolder(bench.work), on_cluster=False)
    data = inputs.prepared(inputs.preparation(settings))
    batches, symbols = Batches(data, settings.data, settings.train.batch_tokens, 1), data.vocabulary.symbols
    examples = [example for step in range(SHARED_STEPS) for example in batches.at(step).examples]
    assert symbols.prompt
    device = default_device()
    prompts = [symbols.prompt(*example[:2]).around(example.source) for example in examples]
    for name, rows in (("prompts", prompts), ("targets", [example.target for example in examples])):
        (bench.work / name).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return placed(device.type) | {
        "settings": settings.model_dump(mode="json"),
        "prepared": str(data.folder),
        "corpus": str(bench.work),
        "end": symbols.end,
        "units_a_turn": 20 if device.type == "cuda" else 2,
    }
