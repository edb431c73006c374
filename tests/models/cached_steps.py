"""The GPU's decoding kernels against plain torch, for a real GPU and for Triton's interpreter."""

import torch
from torch.testing import assert_close

from models.cache import HIDDEN, Cache
from models.fast import cache


def check_likeliest(size, dtype, device):
    from models.fast.gpu_decoding import likeliest

    torch.manual_seed(size)
    logits, banned = (torch.randn(5, size + 3) * 10).to(device, dtype)[:, :size], torch.tensor([0, size - 1])
    logits[:, 3], logits[0, 5::1024], logits[1, 0] = (
        -torch.inf,
        60,
        70,
    )  # the best share a lane, or are banned
    log_probs = logits.double().log_softmax(-1).cpu()
    scores, tokens = (x.cpu() for x in likeliest(logits, banned.to(device), 0, 4))
    best = log_probs.index_fill(1, banned, -torch.inf).topk(4).values
    assert_close(scores.double(), torch.cat([log_probs[:, :1], best], 1), atol=2e-5, rtol=0)
    assert_close(log_probs.gather(1, tokens), best)
    assert all(len(set(row)) == 4 for row in tokens.tolist())
    assert likeliest(logits.fill_(torch.nan), banned.to(device), 0, 4)[1].max() < size


def check_attention(width, sharing, beam, dtype, error, device):
    """A prefix, then steps that reorder the beam and outgrow a block."""
    torch.manual_seed(0)

    def drawn(*shape):
        return torch.randn(shape).to(device, dtype)

    entries, bias = drawn(2, 2, 2, 27, width), (drawn(2, 1, 27) > 0.5).to(dtype) * HIDDEN
    ages = torch.zeros(27, dtype=torch.long, device=device)
    plain, fast = Cache([entries.double()], bias.double(), ages, 0.2), Cache([entries], bias, ages, 0.2)
    fast = cache.RoomyCache(fast)
    fast._has_gpu_kernel = True
    for hypotheses, adds in ((beam, False), (1, True), (beam, True), (beam, True)):
        query, *added = drawn(2, hypotheses, 2 * sharing + 4, width).split([2 * sharing, 2, 2], 2)
        for each in (plain, fast) if adds else ():
            each.extend(hypotheses)
        by_entry = drawn(len(fast.ages), 2 * sharing) if adds else None
        ours = fast.attend(0, query, added if adds else None, by_entry)
        given = ([x.double() for x in added], by_entry[: fast.used].double()) if adds else (None, None)
        exact = plain.attend(0, query.double(), *given)
        assert (ours - exact).norm() < error * exact.norm()
        parents = torch.randint(hypotheses, (2, beam)).to(device)
        for each in (plain, fast) if adds else ():
            each.reorder(parents)
