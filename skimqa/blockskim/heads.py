"""The two kinds of head that judge blocks: on hidden states, and the paper's on attention."""

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimqa.blockskim.blocks import Blocks
from skimqa.engine.adapter import Adapter
from skimqa.engine.naming import own_classes
from skimqa.engine.towers import Floats, Indices

_BARRED = -1e4


class HeadSettings(msgspec.Struct, frozen=True):
    kind: str  # "hidden", "attention", or the name of a user's `BlockHead`
    block_size: int
    layers: list[int]  # a head judges after each of these numbers of layers
    reach: list[float]  # for each head: tokens over which a block's worth to others falls by 1/e
    strictness: list[float]  # for each head: the factor on the threshold
    width: int  # of the reader
    attention_heads: int
    question_until: int | None = None  # the layer, one of `layers`, after which the question leaves
    pre_norm: bool = False  # such a reader's states reach 40,000, so heads normalise them


class BlockHead(nn.Module):
    """`forward(blocks)` gives a logit for each block, (towers, blocks)."""

    def probabilities(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def chances(self, blocks: Blocks) -> Floats:
        """(towers, blocks) the probabilities, on the host."""
        with torch.no_grad():
            return np.asarray(self.probabilities(self(blocks)).float().cpu())

    def loss(self, logits: Tensor, blocks: Blocks, answer: Floats, belief: Floats) -> Tensor:
        """Both labels are (tokens,): 1 on the answer, and the reader's belief in each token."""
        raise NotImplementedError

    def flops(self, blocks: Blocks) -> Indices:
        """(towers,)"""
        raise NotImplementedError


class BlockScorer(BlockHead):
    """Says which of a tower's blocks holds the answer. A subclass is built from `HeadSettings`.

    The blocks compete in a softmax, so a head that is unsure spreads its bets and drops little.
    """

    def score(self, blocks: Blocks) -> Tensor:
        """(towers, blocks) logits. Those of blocks that have left are ignored."""
        raise NotImplementedError

    def forward(self, blocks: Blocks) -> Tensor:
        return self.score(blocks).masked_fill(blocks.pack.tensor(~blocks.live), _BARRED)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def loss(self, logits: Tensor, blocks: Blocks, answer: Floats, belief: Floats) -> Tensor:
        # The reader's doubts teach more than its answer alone does.
        target = _shares(blocks.sums(answer)) + _shares(blocks.sums(belief))
        return F.cross_entropy(logits, blocks.pack.tensor(target / 2))

    def flops(self, blocks: Blocks) -> Indices:
        """As if every matrix were applied to every token."""
        per_token = sum(weight.numel() for weight in self.parameters() if weight.dim() > 1)
        return np.asarray(2 * per_token * np.array(blocks.pack.lengths))


class HiddenStateHead(BlockScorer):
    """Judges a block from its tokens, its neighbours' and the question's."""

    FEATURES, SPAN = 32, 5

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__()
        size = self.FEATURES
        self.norm = (nn.LayerNorm if settings.pre_norm else nn.Identity)(
            settings.width, elementwise_affine=False
        )
        # Half of the features describe context tokens, half question tokens.
        self.tokens = nn.Linear(settings.width, 2 * size)
        self.repeated = nn.Parameter(torch.zeros(2 * size))
        self.near = nn.Linear(self.SPAN * (2 * size + 1), size)
        self.far = nn.Linear(self.SPAN * size, size)
        self.out = nn.Linear(2 * size, 1)
        self.token_flops = 2 * self.tokens.weight.numel()
        self.block_flops = 2 * sum(m.weight.numel() for m in (self.near, self.far, self.out))

    def score(self, blocks: Blocks) -> Tensor:
        pack, size = blocks.pack, self.FEATURES
        live = pack.tensor(blocks.live)[..., None]
        hidden = self.norm(pack.hidden.to(self.repeated.dtype))
        repeated = pack.tensor(_on_both_sides(blocks))[:, None]
        features = torch.addcmul(self.tokens(hidden), repeated, self.repeated)

        asking = np.flatnonzero(~pack.in_context)
        owners, counts = pack.owners[asking], np.bincount(pack.owners[asking]).astype(np.float32)
        sums = features.new_zeros(len(counts), size)
        sums = sums.index_add(0, pack.tensor(owners), features[pack.tensor(asking), size:])
        question = torch.tanh(sums / pack.tensor(counts)[:, None])[:, None]  # (towers, 1, size)
        pooled = blocks.gather(features[:, :size].relu()).amax(2)  # (towers, blocks, size)
        pooled = F.dropout(pooled, 0.1, self.training)
        near = self.near(self._neighbours(torch.cat([pooled, pooled * question, live], 2)))
        near = near.relu() * live
        far = self.far(self._neighbours(near)).relu()
        logits: Tensor = self.out(torch.cat([near, far], 2))
        return logits[..., 0]

    def chances(self, blocks: Blocks) -> Floats:
        if type(self) is not HiddenStateHead or not blocks.pack.suits_kernel(self.tokens):
            return super().chances(blocks)
        from skimqa.blockskim.kernel import block_chances  # it loads numba

        layers = self.tokens, self.near, self.far, self.out
        return block_chances(blocks, self.norm(blocks.pack.hidden), self.repeated, layers)

    def _neighbours(self, features: Tensor) -> Tensor:
        # A convolution as one matrix product: torch's own would compile code for each new shape.
        edge = self.SPAN // 2
        return F.pad(features, (0, 0, edge, edge)).unfold(1, self.SPAN, 1).flatten(2)

    def flops(self, blocks: Blocks) -> Indices:
        tokens = np.array(blocks.pack.lengths)
        return np.asarray(tokens * self.token_flops + blocks.counts * self.block_flops)


class AttentionTileHead(BlockHead):
    """The paper's CNN, on the square of attention that each block pays to itself."""

    POSITIVE_WEIGHT = 20.0  # the paper's beta

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__()
        heads, size = settings.attention_heads, settings.block_size
        self.stages = nn.Sequential()
        for _ in range(2):
            convolution = nn.Conv2d(heads, heads, 3, padding=1)
            self.stages.extend([convolution, nn.BatchNorm2d(heads), nn.ReLU(), nn.AvgPool2d(2)])
        self.out = nn.Linear(heads * (size // 4) ** 2, 2)

    def tiles(self, blocks: Blocks) -> Tensor:
        """(live blocks, heads, size, size) attention before dropout; zero past a context's end."""
        pack = blocks.pack
        assert pack.queries_keys is not None
        queries, keys = (x.to(self.out.weight.dtype) for x in pack.queries_keys)
        queries = queries * queries.shape[2] ** -0.5
        pairs = zip(queries.split(pack.lengths), keys.split(pack.lengths), strict=True)
        totals = torch.cat([torch.einsum("qhd,khd->qhk", q, k).logsumexp(2) for q, k in pairs])
        live = pack.tensor(blocks.live)
        real = blocks.gather(torch.ones_like(totals[:, 0]))[live]  # (live blocks, size)
        queries, keys, totals = (blocks.gather(x)[live] for x in (queries, keys, totals))
        scores = torch.einsum("bqhd,bkhd->bhqk", queries, keys) - totals.transpose(1, 2)[..., None]
        return scores.clamp(max=0).exp() * real[:, None, :, None] * real[:, None, None, :]

    def forward(self, blocks: Blocks) -> Tensor:
        classes = self.out(self.stages(self.tiles(blocks)).flatten(1))
        grid: Tensor = classes.new_full(blocks.shape, _BARRED)
        return grid.masked_scatter(blocks.pack.tensor(blocks.live), classes[:, 1] - classes[:, 0])

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def loss(self, logits: Tensor, blocks: Blocks, answer: Floats, belief: Floats) -> Tensor:
        pack = blocks.pack
        positive = pack.tensor((blocks.sums(answer) > 0)[blocks.live]).float()  # any overlap
        weights = 1 + (self.POSITIVE_WEIGHT - 1) * positive
        logits = logits[pack.tensor(blocks.live)]
        return F.binary_cross_entropy_with_logits(logits, positive, weights) / weights.mean()

    def flops(self, blocks: Blocks) -> Indices:
        assert blocks.pack.queries_keys is not None
        _, heads, head_size = blocks.pack.queries_keys[0].shape
        area, width = blocks.size**2, heads * head_size
        per_block = area * width + 9 * heads**2 * (area + area // 4) + self.out.weight.numel()
        row_totals = np.array(blocks.pack.lengths) ** 2 * width
        return np.asarray(2 * (row_totals + blocks.live.sum(1) * per_block))


def head_class(name: str) -> type[BlockHead]:
    kinds: dict[str, type[BlockHead]] = {"hidden": HiddenStateHead, "attention": AttentionTileHead}
    kinds |= own_classes(BlockHead)
    if name not in kinds:
        raise ValueError(
            f"Unknown head {name!r}. The valid ones are: {', '.join(kinds)}. For a class of your "
            "own, import it first, or pass --plugin FILE."
        )
    return kinds[name]


class BlockHeads(nn.ModuleDict):
    """One head for each skimming layer, under the layer's number."""

    adapter: Adapter | None = None  # under which they were fitted; see `Skimmer`

    def __init__(self, settings: HeadSettings) -> None:
        kind = head_class(settings.kind)
        super().__init__({str(layer): kind(settings) for layer in settings.layers})
        self.settings = settings

    def after(self, height: int) -> BlockHead | None:
        head = self._modules.get(str(height))
        return head if isinstance(head, BlockHead) else None


def _on_both_sides(blocks: Blocks) -> Floats:
    """(tokens,) 1 for a context token that the question has too, and the other way round."""
    pack = blocks.pack
    keys = pack.ids + (pack.owners << 32)
    asked = np.sort(keys[~pack.in_context])
    places = np.searchsorted(asked, keys).clip(max=len(asked) - 1)
    matches = asked[places] == keys
    found = np.zeros(len(asked), np.float32)
    found[places[matches & pack.in_context]] = 1
    return np.asarray(found[places] * matches)


def _shares(weights: Floats) -> Floats:
    return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1e-9))
