"""What a sweep covers. docs/bench.md describes each key."""

import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from skimqa import DEFAULT_MODEL
from skimqa.fit import FitSettings

Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]


class Fit(NamedTuple):
    name: str  # the same for every seed
    settings: FitSettings


class SweepConfig(msgspec.Struct, frozen=True, kw_only=True):
    model: str = DEFAULT_MODEL
    skim: str | bool = True
    methods: list[str] = []
    thresholds: list[Annotated[float, msgspec.Meta(ge=0)]] = []
    budgets: list[Count] = []
    passages: list[Count] = []
    precisions: list[str] = []
    baselines: bool = True
    ranker: str | None = None

    fit_data: str | None = None
    fit_limit: Count | None = None
    fit: list[dict[str, Any]] = []
    block_sizes: list[Count] = []
    layers: list[list[Count]] = []
    seeds: list[Whole] = []

    limit: Count | None = None
    shuffle: bool = False
    timed: Whole | None = None
    repeats: Count = 3
    allow_no_answer: bool = False
    max_seq_len: int | None = None
    stride: int | None = None
    max_answer_len: int = 30

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None, **changes: Any) -> "SweepConfig":
        """The keys of a TOML file, with `changes` in place of its own. All are checked."""
        try:
            keys = tomllib.loads(Path(path).read_text(encoding="utf-8-sig")) if path else {}
            return _checked(keys | changes, cls)  # type: ignore[no-any-return]
        except ValueError as error:
            raise ValueError(f"{path}: {error}" if path else str(error)) from None

    def fits(self) -> list[Fit]:
        """Each `fit` table, with each block size, set of layers and seed that it leaves open."""
        axes: dict[str, Any] = {
            "block_size": self.block_sizes,
            "layers": self.layers,
            "seed": self.seeds,
        }
        crossed = {key: values for key, values in axes.items() if values}
        if not self.fit_data:
            if crossed or self.fit:
                raise ValueError("Block sizes, layers, seeds and [[fit]] tables need --fit-data.")
            return []
        tables = [
            dict(zip(crossed, values, strict=True)) | table
            for table in self.fit or [{}]
            for values in product(*crossed.values())
        ]
        # A fit is named for what sets it apart from some other.
        shared = {k for k, v in tables[0].items() if all(t.get(k) == v for t in tables)} | {"seed"}
        fits = {}
        for table in tables:
            settings: FitSettings = _checked(table, FitSettings)
            words = [f"{key}={_word(table[key])}" for key in sorted(table.keys() - shared)]
            name = " ".join(words) or "fitted"
            fits[name, settings.seed] = Fit(name, settings)
        return list(fits.values())


def check_names(given: Iterable[str], valid: Collection[str], what: str) -> None:
    for name in given:
        if name not in valid:
            raise ValueError(f"Unknown {what} {name!r}. The valid ones are: {', '.join(valid)}.")


def _checked(keys: Mapping[str, Any], kind: Any) -> Any:
    check_names(keys, kind.__struct_fields__, "key")
    try:
        return msgspec.convert(keys, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}.".replace("`$.", "`").replace("..", ".")) from None


def _word(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
