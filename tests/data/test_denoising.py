from collections import Counter

import pytest

from models.family import Example
from orchestrator.config.data import DenoisingSettings
from orchestrator.data import synthetic
from orchestrator.data.batches import Batches
from orchestrator.data.denoising import damaged
from tests.support import prepared, tiny_settings


def test_damage_drops_its_share_and_moves_pieces_only_so_far():
    whole = [Example(3, 4, [], list(range(start, start + 200))) for start in range(50)]
    dropped = damaged(whole, DenoisingSettings(drop=0.2, shuffle=0), 1, 0)
    assert sum(len(each.source) for each in dropped) == pytest.approx(8000, abs=150)
    assert all(each.source == sorted(each.source) and each[:2] == (4, 4) for each in dropped)
    shuffled = damaged(whole, DenoisingSettings(drop=0, shuffle=3), 1, 0)
    assert max(abs(a - b) for each in shuffled for a, b in zip(each.source, each.target, strict=True)) == 3


def test_batches_restore_monolingual_text_but_never_a_held_out_line(tmp_path):
    held_out = next(synthetic.rows("synthetic/test", ["de"]))[0]
    (tmp_path / "news.de").write_text(f"{held_out}\n" + "".join(f"Nachricht {n}.\n" for n in range(500)))
    settings = tiny_settings(f"data.monolingual={{de: {tmp_path}/news.de}}", "data.denoising.share=0.4")
    data = prepared(tmp_path, settings)
    assert (data.directions, data.counts["de-de"]["held_out"]) == (["en-de"], 1)
    batches, tokens, restored = Batches(data, settings.data, 1000, 1), Counter(), set()
    for example in (example for step in range(100) for example in batches.at(step).examples):
        tokens[example[:2]] += len(example.target) + 1
        restored.add(data.vocabulary.decode(example.target))
    shares = [tokens[data.vocabulary.tags(*pair)] for pair in (("en", "de"), ("en", "en"), ("de", "de"))]
    assert shares == pytest.approx([60_000, 20_000, 20_000], abs=30)
    assert "Nachricht 499." in restored
    assert held_out not in restored
