"""What `models.fast.gpu_kernels` computes, with every score written out."""

import torch


def forward(query, key, value, bias, spans, scale):
    weights, (_, _, values) = _weights(query, key, bias, spans, scale), _by_head(query, key, value)
    return _by_token(weights @ values, query), torch.zeros(query.shape[:2], device=query.device)


def backward(gradient, output, log_sums, query, key, value, bias, spans, readers, scale):
    weights = _weights(query, key, bias, spans, scale)
    assert not (_inside(spans, len(key)).T & ~_inside(readers, len(query))).any(), (
        "the kernel would miss a reader"
    )
    gradients, queries, keys, values = _by_head(gradient, query, key, value)
    of_weights = gradients @ values.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
    of_bias = log_sums.new_empty(0)
    if bias is not None:
        of_bias = torch.zeros_like(bias).index_add_(
            1, _places(bias, len(key)).flatten(), of_scores.flatten(1)
        )
    parts = of_scores @ keys * scale, of_scores.mT @ queries * scale, weights.mT @ gradients
    return *map(_by_token, parts, (query, key, value)), of_bias


def _weights(query, key, bias, spans, scale):
    queries, keys = _by_head(query, key)
    scores, seen = queries @ keys.mT * scale, _inside(spans, len(key))
    if bias is not None:
        scores += bias[:, _places(bias, len(key))]
    return scores.masked_fill_(~seen, -1e30).softmax(-1).mul_(seen)


def _inside(spans, count):
    tokens = torch.arange(count, device=spans.device)
    return (spans[:, :1] <= tokens) & (tokens < spans[:, 1:])


def _places(bias, count):
    tokens = torch.arange(count, device=bias.device)
    return (tokens - tokens[:, None] + bias.size(1) // 2).clamp(0, bias.size(1) - 1)


def _by_head(*vectors):
    return [x.float().repeat_interleave(vectors[0].size(1) // x.size(1), 1).transpose(0, 1) for x in vectors]


def _by_token(vectors, like):
    return vectors.unflatten(0, (like.size(1), -1)).sum(1).transpose(0, 1).to(like.dtype).contiguous()
