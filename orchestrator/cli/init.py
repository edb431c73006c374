"""`raymt init`."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from orchestrator.cli.corpus_arguments import languages_of, reference_of, texts_of
from orchestrator.data.corpora import Text
from orchestrator.data.formats.pipes import is_pipe
from orchestrator.data.survey import Survey
from orchestrator.errors import UserError
from orchestrator.experiment.sizing import fine_tuning_budget, has_little_bleu, size_for
from orchestrator.files import write_text

MOST_HELD_OUT, FEWEST_PAIRS = 1000, 20
TEMPLATE = """\
# Sized for {pairs:,} pairs, as a place to start. `raymt train {file} --dry-run` shows every setting.
data:
  directions: [{direction}]  # add {reverse} to train both ways
  train: {train}
  # Validation chooses the model and ranks trials. Training drops pairs that share a side with either set.
  valid: {valid}
  test: {test}
{model}
train:
{metric}  steps: {steps}  # more usually helps; the schedule stretches to fit
  batch_tokens: {batch_tokens}
  validate_every: {interval}
  checkpoint_every: {checkpoints}

# Without the # signs below, `raymt sweep {file}` compares settings.
# sweep:
#   grid:
#     {swept}
#   seeds: [1, 2, 3]
"""
BY_CHRF = "  metric: chrf  # BLEU may stay near zero here, where it cannot tell models apart\n"
FROM_SCRATCH = """\
  vocabulary.size: {size.vocabulary}

model:
  family: transformer  # or lm4mt, or mixing
  layers: {size.layers}
  width: {size.width}
  heads: {heads}
  dropout: {size.dropout}  # raise it if valid/loss_mt turns upward

optimizer: {{name: muon, lr: {size.rate}, schedule: linear, warmup: 0.05, hold: 0.3, weight_decay: 0.1}}
"""
FINE_TUNING = """\
  vocabulary.added: 0  # pieces beyond the missing characters; a few hundred shorten a new language's lines

start_from: {parent}
optimizer: {{lr: 1e-4, schedule: linear, warmup: 0.05, hold: 0.3}}  # T5, and LoRA, take up to 1e-3
# train.lora.rank: 16  # for a model too large to train in full
"""


def init(
    files: tuple[str, ...],
    langs: str,
    columns: str | None,
    valid: tuple[str, ...],
    test: tuple[str, ...],
    out: str,
    start_from: str | None,
) -> None:
    path, languages = Path(out).expanduser().absolute(), languages_of(langs)
    if len(languages) != 2:
        raise UserError("--langs takes the source and the target, as in en,de")
    given = {"train": files, "valid": valid, "test": test}
    for name in (name for names in given.values() for name in names if is_pipe(Path(reference_of(name)))):
        raise UserError(f"{name} is a pipe, which an experiment file cannot name; save it as a file")
    texts = {split: texts_of(named, languages, columns) for split, named in given.items() if named}
    drawn = {split: path.with_suffix(f".{split}.jsonl") for split in given if split not in texts}
    for file in filter(Path.exists, [path, *drawn.values()]):
        raise UserError(f"{file} exists already; choose another --out")
    for split, each in texts.items():
        if split != "train" and len(each) > 1:
            raise UserError(f"--{split} takes one set: a file, a path with {{lang}}, or two sides")
        for text in each:
            text.refuse_misread()
    survey = Survey(texts["train"])
    if (pairs := survey.pairs) < FEWEST_PAIRS:
        raise UserError(f"the corpus has {pairs} pair(s); at least {FEWEST_PAIRS} are needed")
    taken = [line for split in texts.keys() - {"train"} for row in texts[split][0].read() for line in row]
    sample = survey.held_out(min(MOST_HELD_OUT, pairs // 20) * len(drawn), taken) if drawn else []
    if len(sample) < len(drawn):
        raise UserError("too few pairs are distinct to draw from; give --valid and --test")
    entries = {split: [_entry(text, path.parent) for text in each] for split, each in texts.items()}
    for index, (split, file) in enumerate(drawn.items()):
        rows = sample[index :: len(drawn)]
        lines = (json.dumps(dict(zip(languages, row, strict=True)), ensure_ascii=False) for row in rows)
        write_text(file, "".join(f"{line}\n" for line in lines))
        entries[split] = [file.name]
        print(f"Drew {len(rows):,} pairs at random into {file.name}")
    size, steps = size_for(survey.target_tokens, survey.alphabet)
    model, batch_tokens = FROM_SCRATCH.format(size=size, heads=max(4, size.width // 64)), size.batch_tokens
    if start_from:
        parent = str(Path(start_from).absolute()) if Path(start_from).exists() else start_from
        model, (steps, batch_tokens) = (
            FINE_TUNING.format(parent=json.dumps(parent)),
            fine_tuning_budget(survey.target_tokens),
        )
    content = TEMPLATE.format(
        pairs=pairs,
        file=shlex.quote(" ".join(path.name.split())),
        direction="-".join(languages),
        reverse="-".join(languages[::-1]),
        model=model,
        metric=BY_CHRF * has_little_bleu(survey.target_tokens, survey.repetition),
        batch_tokens=batch_tokens,
        swept="optimizer.lr: [1e-4, 3e-4, 1e-3]" if start_from else "model.dropout: [0.1, 0.3]",
        steps=steps,
        interval=min(2500, steps // 4),
        checkpoints=min(1000, steps // 4),
        **{
            split: json.dumps(each if each[1:] else each[0], ensure_ascii=False)
            for split, each in entries.items()
        },
    )
    write_text(path, content)
    print(f"Wrote {out}. Next: raymt train {shlex.quote(out)}")


def _entry(text: Text, folder: Path) -> Any:
    def relative(reference: str) -> str:
        return (
            f"./{os.path.relpath(reference, folder)}" if Path(reference).is_relative_to(folder) else reference
        )

    corpus, columns = text.corpus.corpus, text.corpus.columns
    named = relative(corpus) if isinstance(corpus, str) else {k: relative(v) for k, v in corpus.items()}
    return {"corpus": named, "columns": columns} if columns else named
