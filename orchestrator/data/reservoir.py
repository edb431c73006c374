"""A uniform sample of a stream of unknown length."""

import random
from collections.abc import Sequence


class Reservoir[Item]:
    def __init__(self, size: int, rng: random.Random) -> None:
        self.size, self.seen, self._draw = size, 0, rng.random
        self.items: list[Item] = []

    def offer(self, items: Sequence[Item]) -> None:
        size, draw = self.size, self._draw
        for count, item in enumerate(items, self.seen + 1):
            if count <= size:
                self.items.append(item)
            elif (slot := int(draw() * count)) < size:
                self.items[slot] = item
        self.seen += len(items)
