"""What `raymt init` learns of a corpus: its size, and pairs that can be held out of it."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.data.characters import normalise
from orchestrator.data.corpora import Text
from orchestrator.data.formats.rows import Row
from orchestrator.data.intake import chunks
from orchestrator.data.reservoir import Reservoir
from orchestrator.data.segmentation import segments, words

CANDIDATES = 20_000
CHARACTERS_A_TOKEN, TOKENS_A_WORD = 4.5, 1.25  # the first suits spaced scripts, and the second the others


class Survey:
    def __init__(self, texts: Sequence[Text]) -> None:
        self._texts, rng = texts, random.Random(0)
        reservoir, characters = Reservoir[Row](CANDIDATES, rng), 0
        for chunk in (chunk for text in texts for chunk in chunks(text)):
            rows = [row for row in zip(*chunk, strict=True) if row[0].strip() and row[1].strip()]
            reservoir.offer(rows)
            characters += sum(len(target) for _, target in rows)
        rng.shuffle(reservoir.items)
        self.pairs, self._characters, self._sample = reservoir.seen, characters, reservoir.items

    @property
    def target_tokens(self) -> float:
        """Roughly."""
        targets = [target for _, target in self._sample[:2000]]
        words_a_character = sum(len(segments(line)) for line in targets) / sum(map(len, targets))
        return self._characters * max(1 / CHARACTERS_A_TOKEN, TOKENS_A_WORD * words_a_character)

    @property
    def alphabet(self) -> int:
        """Distinct characters, each of which needs a piece of its own."""
        return len(set(normalise("".join(map("".join, self._sample)))))

    @property
    def repetition(self) -> float:
        """The share of the targets' word trigrams that another target has too."""
        lines = (words(target.casefold()) for target in {target for _, target in self._sample})
        counts = Counter(gram for line in lines for gram in set(zip(line, line[1:], line[2:], strict=False)))
        return sum(count for count in counts.values() if count > 1) / max(1, counts.total())

    def held_out(self, count: int, taken: Sequence[str] = ()) -> list[Row]:
        """Pairs that share no side with each other or with `taken` lines.

        Those whose sides also occur in other pairs come last, since cleaning has to drop these others.
        """
        candidates = {pair: row for row in self._sample if len(set(pair := tuple(map(normalise, row)))) == 2}
        wanted = {side for pair in candidates for side in pair}
        pairs_with: dict[str, set[Row]] = defaultdict(set)
        for row in (row for text in self._texts for row in text.read()):
            pair = tuple(map(normalise, row))
            for side in wanted.intersection(pair):
                if len(pairs_with[side]) < 2:
                    pairs_with[side].add(pair)
        rows, used = list[Row](), {"", *map(normalise, taken)}
        for pair in sorted(candidates, key=lambda pair: any(len(pairs_with[side]) > 1 for side in pair)):
            if len(rows) < count and used.isdisjoint(pair):
                rows.append(candidates[pair])
                used.update(pair)
        return rows
