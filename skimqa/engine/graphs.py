"""Layers as CUDA graphs. On a small pack, launching kernels takes longer than running them."""

import threading

import numpy as np
import torch

from skimqa.engine.operations import Layer, LayerWeights, Operations
from skimqa.engine.towers import Indices, Pack

# A graph has fixed shapes, so a pack is filled up to a size with unread rows and empty towers.
_SIZES = (256, 512, 1024, 2048, 3072, 4096, 5120, 6144)
_ROWS_A_TOWER, _LONGEST_TOWER = 32, 512


class Stage:
    """The memory that the graphs of one runner share, so that one of them runs at a time."""

    def __init__(self, width: int, device: torch.device) -> None:
        with torch.inference_mode(False):
            self.hidden = torch.zeros(_SIZES[-1], width, dtype=torch.float32, device=device)
            self.bounds = self.hidden.new_zeros(_SIZES[-1] // _ROWS_A_TOWER + 1, dtype=torch.int32)
        self.pool, self.lock = torch.cuda.graph_pool_handle(), threading.Lock()
        self.stream, self.side = torch.cuda.default_stream(device), torch.cuda.Stream(device)
        self._loaded: Indices | None = None  # the pack's bounds that `bounds` holds

    def size_for(self, pack: Pack) -> int | None:
        # Work on another stream would not wait its turn for the memory.
        in_turn = torch.cuda.current_stream(self.hidden.device) == self.stream
        if not in_turn or max(pack.lengths) > _LONGEST_TOWER:
            return None
        rows = max(len(pack.hidden), len(pack.towers) * _ROWS_A_TOWER)
        return next((size for size in _SIZES if size >= rows), None)

    def load_bounds(self, pack: Pack) -> None:
        if pack.bounds is not self._loaded:
            bounds = np.full(len(self.bounds), len(pack.hidden), np.int32)
            bounds[: len(pack.bounds)] = self._loaded = pack.bounds
            self.bounds.copy_(pack.tensor(bounds))

    def pack(self, size: int) -> Pack:
        """What a graph is captured on: flash attention needs no more of a pack than this."""
        pack = Pack([], self.hidden[:size])
        pack.lengths = [min(size, _LONGEST_TOWER)]
        pack.device_bounds = self.bounds[: size // _ROWS_A_TOWER + 1]
        return pack


class GraphedLayer(Layer):
    def __init__(self, operations: Operations, weights: LayerWeights, stage: Stage) -> None:
        super().__init__(operations, weights)
        self.stage = stage
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def __call__(self, pack: Pack, with_attention: bool) -> None:
        size = None if with_attention else self.stage.size_for(pack)
        if size is None:
            return super().__call__(pack, with_attention)
        with self.stage.lock:
            self.stage.load_bounds(pack)
            if size not in self._graphs:
                self._graphs[size] = self._capture(size)
            live = self.stage.hidden[: len(pack.hidden)]
            live.copy_(pack.hidden)
            self._graphs[size].replay()
            pack.hidden = live.clone()

    def _run_on_stage(self, size: int) -> None:
        pack = self.stage.pack(size)
        super().__call__(pack, with_attention=False)
        self.stage.hidden[:size] = pack.hidden

    @torch.no_grad()
    def _capture(self, size: int) -> torch.cuda.CUDAGraph:
        # Not `torch.cuda.graph`, which empties the allocator's cache for each capture.
        graph, stage = torch.cuda.CUDAGraph(), self.stage
        stage.side.wait_stream(stage.stream)
        with torch.cuda.stream(stage.side):
            self._run_on_stage(size)  # libraries set up in a first call, which cannot be captured
            graph.capture_begin(stage.pool, capture_error_mode="thread_local")
            try:
                self._run_on_stage(size)
            finally:
                graph.capture_end()
        stage.stream.wait_stream(stage.side)
        return graph
