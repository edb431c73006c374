"""The time to 33 validation BLEU on Multi30k, English to German. Both toolkits decode with a beam of 4."""

from sacrebleu import corpus_bleu

from benchmarks.contest import Bench, Contestant, print_table
from benchmarks.corpus import settings_of, share

TURNS = 10
EOLE_STEPS = 1400
EOLE = {"learning_rate": 3e-3, "decay_method": "cosine", "warmup_steps": 200, "weight_decay": 0.1}


def run(bench: Bench) -> None:
    data, task = share(settings_of("multi30k/quick"), bench.work)
    steps, task = task["settings"]["train"]["steps"], task | {"translate": True}
    theirs = {"eole": EOLE | {"train_steps": EOLE_STEPS}, "units_a_turn": EOLE_STEPS // TURNS}
    contestants = [
        Contestant("raymt, `multi30k/quick`", "raymt_training", task | {"units_a_turn": steps // TURNS}),
        Contestant("Eole, the same shape, AdamW", "eole_training", task | theirs, bench.peers),
    ]
    for each in contestants:
        each.start(bench.work)
    for _ in range(TURNS):
        for each in contestants:
            each.turns.append(each.take_turn())
    rows = []
    for each in contestants:
        translations = list(map(data.vocabulary.decode, each.take_turn()["translations"]))
        bleu = corpus_bleu(translations, data.evaluation_sets("valid")[0].references).score
        seconds = each.total("seconds")
        ratio = contestants[-1].total("seconds") / seconds
        rows.append([each.name, f"{each.total('units'):,}", f"{bleu:.1f}", f"{seconds:.0f}", f"{ratio:.1f}×"])
        each.stop()
    print_table("Time to 33 validation BLEU", ["", "Updates", "BLEU", "Seconds", "Sooner"], rows)
