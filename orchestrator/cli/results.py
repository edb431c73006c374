"""Tables in the terminal."""

from collections.abc import Iterable

from rich import box, table
from rich.text import Text

from orchestrator.comparison import tables
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.answer import Answer, answer
from orchestrator.comparison.confounds import RERANKED
from orchestrator.comparison.table import Best, Table, interval, p_value, signed, spread
from orchestrator.config.metrics import ALWAYS, LOSS
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.evaluation.systems import Systems
from orchestrator.experiment import terminal
from orchestrator.storage.run_folder import RunFolder


def print_run(run: RunFolder) -> None:
    results, params = run.results(), run.essentials()
    names = dict.fromkeys([*ALWAYS, params.get("train.metric", LOSS), *params["evaluate.metrics"]])
    metrics = [Yardstick().metric(name) for name in names if name != LOSS]
    columns = {each.title: (each.key, each.digits, each.scale) for each in metrics}
    columns["perplexity"] = "perplexity", 2, 1
    rows = [
        [
            f"{split} {name}" + (" (zero-shot)" if scores["kind"] == "zero-shot" else ""),
            *(
                spread([scores[key]] if scores.get(key) is not None else [], *form)
                for key, *form in columns.values()
            ),
        ]
        for split in ("valid", "test")
        for name, scores in results[split].items()
    ]
    facts = [f"{results['parameters']:,} parameters" if results["parameters"] else "an outside system"]
    if results["steps"]:
        facts.append(f"{results['steps']:,} steps in {results['train_seconds']:,.0f} s")
        facts.append(f"{results['target_tokens_per_second']:,.0f} target tokens/s")
    if results["status"] != "finished":
        facts.append(results["status"].replace("_", " "))
    cut = sum(scores.get("lines_cut", 0) for scores in results["test"].values())
    notes = [f"{cut:,} test line(s) were cut at a length limit."] if cut else []
    for name, scores in results["test"].items():
        if numbers := scores.get("lossy_line_numbers"):
            shown = ", ".join(map(str, numbers[:10])) + f" and {len(numbers) - 10:,} more" * (
                len(numbers) > 10
            )
            notes.append(f"The vocabulary cannot spell part of line(s) {shown} of {name}.")
    note = " ".join(notes + tables.scoring_notes([*results["valid"].items(), *results["test"].items()]))
    print_tables(
        [Table(f"{run.path.name}: {', '.join(facts)}", ["", *columns], rows, note)],
        [RERANKED] if params.get("decode.rerank") else [],
    )


def print_comparison(comparison: Comparison) -> None:
    """The main tables, and last the answer. The report has the rest."""
    arms, sets = comparison.arms, comparison.whole_sets
    shown = [tables.ranking(comparison, arms), *tables.results(comparison, arms), tables.effects(comparison)]
    if "off_target" not in (each.key for each in comparison.metrics):
        shown += tables.languages(comparison, arms)[:1]
    print_tables(shown + tables.differences(comparison, arms, sets), comparison.cautions, answer(comparison))


def print_systems(systems: Systems) -> None:
    rows = []
    for metric in systems.metrics:
        for index, (name, scores) in enumerate(systems.scores.items()):
            row = [metric.title * (not index), name, metric.shown(scores[metric.key], 2)]
            if found := scores.get("differences", {}).get(metric.key):
                delta = signed(found["delta"], metric) + "†" * found["outputs_differ"]
                row += [delta, interval(found["low"], found["high"], metric), p_value(found["p"])]
            rows.append(row + [""] * (6 - len(row)))
    notes = ["† The outputs differ from the first system's by more than the choice of lines explains."]
    notes += [f"{each.title}: {each.signature}" for each in systems.metrics]
    print_tables(
        [Table("Systems", ["metric", "system", "score", "Δ", "95% interval", "p"], rows, "\n".join(notes), 2)]
    )


def print_tables(shown: Iterable[Table], cautions: Iterable[str] = (), closing: Answer | None = None) -> None:
    console = terminal.console(terminal.STDOUT)
    for each in (part for whole in shown if whole.rows for part in _fitted(whole, console.width)):
        grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(each.headings):
            is_text = index < each.text_columns
            grid.add_column(heading, justify="left" if is_text else "right", overflow="fold")
        for row in each.rows:
            grid.add_row(*(Text(cell, "bold" if isinstance(cell, Best) else "") for cell in row))
        console.print(f"\n{each.title}", style="bold")
        console.print(grid, soft_wrap=False)
        if each.note:
            console.print(each.note, style="dim")
    for heading, items in closing or ():
        console.print(f"\n{heading}", style="bold")
        console.print("\n".join(f"  {item}" for item in items))
    for caution in cautions:
        console.print(f"Caution: {caution}", style="yellow")
    console.print()


def _fitted(wide: Table, width: int) -> list[Table]:
    """In a narrow terminal each group gets a line of its own, and a table may come in parts."""
    if len(wide.in_parts(width)) > 1 and wide.text_columns > 1:
        rows = []
        for group, arm, *cells in wide.rows:
            rows += [[group, *[""] * len(cells)]] if group else []
            rows.append([f" {arm}", *cells])
        wide = wide._replace(headings=wide.headings[1:], rows=rows, text_columns=1)
    *parts, last = wide.in_parts(width)
    return [*(part._replace(note="") for part in parts), last]
