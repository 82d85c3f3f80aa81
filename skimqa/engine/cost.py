"""The cost formula. A FLOP is half a multiply-accumulate in a matrix product."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    depth: int
    width: int
    heads: int
    inner: int  # width of the feed-forward block
    projected: int = 0  # width of the embeddings, where a matrix maps them to `width`
    gates: int = 0  # outputs of a second matrix into the feed-forward block
    position_rows: int = 0  # relative positions that each layer projects and every token scores
    opening_weights: int = 0  # of a convolution that every token passes early on
    closing_weights: int = 0  # of a matrix before the span head
    pre_norm: bool = False  # hidden states pass between layers without a norm

    def embedding_flops(self, tokens: int) -> int:
        return 2 * tokens * (self.projected * self.width + self.opening_weights)

    def layer_flops(self, tokens: int) -> int:
        columns = 4 * self.width + 2 * self.inner + self.gates + self.position_rows + 2 * tokens
        return 2 * self.width * (tokens * columns + self.position_rows * self.width)

    def span_head_flops(self, tokens: int) -> int:
        return 2 * tokens * (2 * self.width + self.closing_weights)

    def full_flops(self, tokens: int) -> int:
        """Reading one unpadded window completely."""
        return (
            self.embedding_flops(tokens)
            + self.depth * self.layer_flops(tokens)
            + self.span_head_flops(tokens)
        )
