"""Inner-product search on faiss: exact, faster or smaller."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np

from skimqa.data.extras import optional
from skimqa.search.hits import Floats, Hits

COMPRESSIONS = ("flat", "ivf", "hnsw", "lsh", "pq", "pca", "binary", "int8")

_PROBED_SHARE, _MOST_PROBES, _HNSW_BREADTH = 4, 64, 128
_RERANKED = 1000  # as in BPR
_FEWEST_IN_CELL = 39  # below this, faiss warns that k-means has too little to go on


class Vectors:
    """Numbered vectors. `compression` says how `index`, one of faiss's, holds them."""

    def __init__(self, index: Any, compression: str) -> None:
        self.index, self.compression = index, compression

    @classmethod
    def build(cls, vectors: Floats, compression: str = "flat", cells: bool = False) -> Self:
        """With `cells`, as with "ivf", only the nearest k-means cells are searched."""
        faiss = _faiss()
        count, width = vectors.shape
        if compression in ("lsh", "binary"):  # a bit a dimension: is it above its median?
            index = faiss.IndexLSH(width, width, compression == "lsh", True)
        else:
            recipe = _recipe(compression, count, width, cells or compression == "ivf")
            index = faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)
        if compression == "pq":
            index.do_polysemous_training, index.pq.cp.min_points_per_centroid = False, 1
        if compression == "hnsw":
            index.hnsw.efSearch = _HNSW_BREADTH
        if ivf := faiss.try_extract_index_ivf(index):
            ivf.nprobe = min(_MOST_PROBES, math.ceil(ivf.nlist / _PROBED_SHARE))
            ivf.cp.max_points_per_centroid = 2 * _FEWEST_IN_CELL
            ivf.make_direct_map()
        if compression == "pca":
            # Centring would shift each passage's score by its own amount, so it is left out.
            axes = np.linalg.eigh(vectors.T @ vectors)[1][:, -index.d // 4 :]
            index = faiss.IndexPreTransform(_projection(axes), faiss.IndexFlatIP(axes.shape[1]))
        index.train(vectors)
        index.add(vectors)
        return cls(index, compression)

    def search(self, queries: Floats, k: int) -> list[Hits]:
        """Cells and graphs may offer fewer than `k`."""
        wanted = max(k, _RERANKED) if self.compression == "binary" else k
        scores, numbers = self.index.search(queries, min(wanted, self.index.ntotal))
        if self.compression == "binary":
            return [self._reranked(*pair, k) for pair in zip(queries, numbers, strict=True)]
        if self.compression == "lsh":  # the share of differing bits estimates the angle
            scores = np.cos(np.pi * scores / self.index.nbits)
        return [Hits(n[n >= 0], s[n >= 0]) for n, s in zip(numbers, scores, strict=True)]

    def __getitem__(self, numbers: Any) -> Floats:
        """(numbers, width) as they are stored."""
        vectors: Floats = self.index.reconstruct_batch(np.asarray(numbers, np.int64))
        return vectors

    def __len__(self) -> int:
        return int(self.index.ntotal)

    @property
    def nbytes(self) -> int:
        """With codebooks, graphs and projections."""
        return len(_faiss().serialize_index(self.index))

    def save(self, path: Path) -> None:
        # Not `write_index`, which cannot open every path that Python can.
        path.write_bytes(_faiss().serialize_index(self.index).data)

    @classmethod
    def load(cls, path: Path, compression: str) -> Self:
        return cls(_faiss().deserialize_index(np.fromfile(path, np.uint8)), compression)

    def _reranked(self, query: Floats, numbers: Any, k: int) -> Hits:
        """BPR's second step: the query in floats, against the candidates' ±1 codes."""
        index = self.index
        codes = _faiss().rev_swig_ptr(index.codes.data(), index.codes.size())
        own = codes.reshape(index.ntotal, -1)[numbers]
        bits = np.unpackbits(own, axis=1, count=index.d, bitorder="little")
        scores = (2 * (bits @ query) - query.sum()) / math.sqrt(index.d)
        order = np.argsort(-scores, kind="stable")[:k]
        return Hits(numbers[order], scores[order])


def check_compression(compression: str) -> None:
    if compression not in COMPRESSIONS:
        raise ValueError(f"compress must be one of {', '.join(COMPRESSIONS)}; got {compression!r}.")


def _recipe(compression: str, count: int, width: int, cells: bool) -> str:
    """faiss's description of the index."""
    if compression == "pq":
        if count < 16:
            raise ValueError(f"pq learns from 16 passages or more, and there are {count}.")
        parts = max(part for part in range(1, max(1, width * 3 // 8) + 1) if width % part == 0)
        return f"PQ{parts}x4"
    stored = {"hnsw": "HNSW32", "int8": "SQ8"}.get(compression, "Flat")
    lists = min(round(2 * math.sqrt(count)), count // _FEWEST_IN_CELL)
    return f"IVF{lists},{stored}" if cells and lists > 1 else stored


def _projection(axes: Floats) -> Any:
    faiss = _faiss()
    projection = faiss.LinearTransform(*axes.shape, False)
    faiss.copy_array_to_vector(np.ascontiguousarray(axes.T).ravel(), projection.A)
    projection.is_trained = True
    return projection


def _faiss() -> Any:
    return optional("faiss", "search", "A dense index")
