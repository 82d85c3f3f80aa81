"""What a device runs well."""

import torch

from skimqa.engine import onednn

DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.float32,  # between the matrix products
}
# For each multiprocessor, estimated from times on an H100. Older cards get a quarter.
_BREAK_EVEN_FLOPS = 1.5e11


def resolve_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise ValueError(f"Unknown device {device!r}; try 'cpu' or 'cuda'.") from None
    if chosen.type == "cpu":
        return torch.device("cpu")
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    if (
        not accelerator
        or accelerator.type != chosen.type
        or (chosen.index or 0) >= torch.accelerator.device_count()
    ):
        raise ValueError(f"The device {str(device)!r} is not available on this machine.")
    return chosen


def check_precision(precision: str, device: torch.device) -> None:
    allowed = ["auto", "fp32", "bf16", "int8" if device.type == "cpu" else "fp16"]
    if precision not in allowed:
        raise ValueError(
            f"precision must be one of {', '.join(allowed)} on {device.type}, not {precision!r}."
        )


def break_even_flops(device: torch.device) -> float:
    """A GPU reads up to this much in the time that the host takes to decide what to skip."""
    if device.type != "cuda":
        return 0
    card = torch.cuda.get_device_properties(device)
    per_multiprocessor = _BREAK_EVEN_FLOPS * (1 if card.major in (9, 10) else 0.25)
    return float(card.multi_processor_count * per_multiprocessor)


def fastest_precision(device: torch.device, allow_int8: bool) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    features = torch.cpu.get_capabilities()
    # Off x86, oneDNN might pass the check with reference code that is far slower than fp32.
    if device.type != "cpu" or not features.get("avx2") or not onednn.runs_int8(63):
        return "fp32"
    if allow_int8:
        return "int8"
    # oneDNN also emulates bf16, more slowly than fp32.
    native = features.get("avx512_bf16") or features.get("amx_bf16")
    allowed = onednn.runs_int8(127)  # not if ONEDNN_MAX_CPU_ISA holds it below VNNI
    return "bf16" if native and allowed and onednn.runs_float(torch.bfloat16) else "fp32"
