"""Makes a Reader from the loading options that transformers' users pass around."""

import os
from typing import Any

from skimqa.engine.precision import DTYPES, resolve_device
from skimqa.reader import Reader
from skimqa.reader.loading import load_model, load_tokenizer, place

_HUB_OPTIONS = ("revision", "cache_dir", "local_files_only", "token", "trust_remote_code")


def open_reader(
    model: Any, tokenizer: Any = None, model_kwargs: dict[str, Any] | None = None, **options: Any
) -> Reader:
    """`model` and `tokenizer` are names, folders or objects. Unknown `options` are `Reader`'s."""
    hub = dict(model_kwargs or {})

    def given(*names: str) -> Any:
        values = [source.pop(name, None) for source in (options, hub) for name in names]
        return next((value for value in values if value not in (None, "auto")), None)

    hub |= {name: value for name in _HUB_OPTIONS if (value := given(name)) is not None}
    if (device := given("device", "device_map")) is not None:
        options["device"] = "cpu" if device == -1 else device
    if dtype := given("dtype", "torch_dtype"):
        name = f"torch.{str(dtype).removeprefix('torch.')}"
        precision = next((own for own, kind in DTYPES.items() if str(kind) == name), name)
        if precision != "fp16" or resolve_device(options.get("device")).type != "cpu":
            options.setdefault("precision", precision)

    if isinstance(model, str | os.PathLike):
        model, tokenizer = load_model(model, tokenizer, **hub)
        place(model, options)
    elif tokenizer is None:
        raise ValueError("A model that is already loaded needs its tokenizer too: pass tokenizer=.")
    return Reader(model, load_tokenizer(tokenizer, **hub), **options)
