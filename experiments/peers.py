"""Other engines running the same model, behind skimqa's own tokenising, windows and decoding.

So the peers get the same caching, and only the forward pass differs. Each reads every window in
full, in length-sorted batches: of four on a CPU, where that is fastest.
"""

import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import RUNS, sample

from skimqa import Reader
from skimqa.data import Record
from skimqa.measure import interleaved
from skimqa.reader.jobs import JobMaker
from skimqa.reader.spans import best_answers

# OpenVINO and NNCF send usage statistics unless they believe that they run in CI.
os.environ.update(CI="true", NNCF_CI="1")

BATCHES, CALIBRATION_SAMPLES = {"cpu": 4, "cuda": 64}, 96
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Forward(NamedTuple):
    run: Callable[[dict[str, np.ndarray]], np.ndarray]  # INPUTS, each (batch, length), to logits
    batch: int = BATCHES["cpu"]


class Logits(torch.nn.Module):
    """A model with plain tensors in and one tensor out, as the exporters want."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, input_ids, attention_mask, token_type_ids):
        out = self.model(input_ids, attention_mask, token_type_ids=token_type_ids)
        if "logits" in out:
            return out.logits.float()
        return torch.stack([out.start_logits, out.end_logits], -1).float()


def batch_of(windows: Sequence) -> dict[str, np.ndarray]:
    arrays = np.zeros((3, len(windows), max(len(window.ids) for window in windows)), np.int64)
    for row, window in enumerate(windows):
        arrays[:, row, : len(window.ids)] = window.ids, np.ones_like(window.ids), window.types
    return dict(zip(INPUTS, arrays, strict=True))


def run_sorted(forward: Forward, windows: Sequence) -> Sequence:
    """Sets each window's `output`."""
    ordered = sorted(windows, key=lambda window: len(window.ids))
    for first in range(0, len(ordered), forward.batch):
        group = ordered[first : first + forward.batch]
        for window, logits in zip(group, forward.run(batch_of(group)), strict=True):
            window.output = torch.tensor(logits[: len(window.ids)])
    return windows


class Peer:
    def __init__(self, reader: Reader, forward: Forward) -> None:
        self.jobs = JobMaker(reader.encoder, reader.tokenizer, None, None)
        self.forward = forward

    def __call__(self, records: Sequence[Record]) -> list[str]:
        jobs = self.jobs.each(list(records))
        windows = [self.jobs.windows(job) for job in jobs]
        run_sorted(self.forward, [window for own in windows for window in own])
        return [best_answers(own, 1, 30, False)[0].text for own in windows]


def calibration_windows(reader: Reader, data: Path) -> list:
    half = CALIBRATION_SAMPLES // 2
    records = sample(data, "fit/new-wiki", half) + sample(data, "fit/reddit-fit", half)
    return [reader.jobs.windows(job)[0] for job in reader.jobs.each(records)]


def fastest_first(model: torch.nn.Module, samples: Sequence, device: str) -> dict[str, Forward]:
    """Speeds are given against the first. Which engine that is depends on the processor."""
    if device == "cuda":
        plain = partial(transformers_forward, model, torch.bfloat16, device)
        forwards = {"transformers bf16": plain(), "transformers bf16, compiled": plain(True)}
    else:
        forwards = {name: make(model, samples) for name, make in INT8_ENGINES.items()}
    trials = {name: partial(run_sorted, forward) for name, forward in forwards.items()}
    turn = 2 * BATCHES[device]
    timed = interleaved(trials, list(samples[:turn]) * 4, turn)
    return dict(sorted(forwards.items(), key=lambda own: min(timed[own[0]].turns)))


def transformers_forward(
    model: torch.nn.Module, dtype: torch.dtype, device: str = "cpu", compiled: bool = False
) -> Forward:
    """With fused attention, which is the default of transformers."""
    as_it_is = (model.dtype, model.device.type) == (dtype, device)
    module = Logits(model if as_it_is else copy.deepcopy(model).to(device, dtype))
    module = torch.compile(module, dynamic=True) if compiled else module

    @torch.inference_mode()
    def run(inputs):
        return module(*(torch.from_numpy(x).to(device) for x in inputs.values())).cpu().numpy()

    return Forward(run, BATCHES[device])


def onnx_int8_forward(model: torch.nn.Module, samples: Sequence) -> Forward:
    """ONNX Runtime's recipe for transformers: fuse attention, then quantise dynamically."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    onnxruntime.disable_telemetry_events()
    path, draft = _cached(model, "int8.onnx"), str(_cached(model, "fp32.onnx"))
    if not path.exists():
        module = Logits(copy.deepcopy(model))
        module.model.set_attn_implementation("eager")
        example = tuple(map(torch.from_numpy, batch_of(samples[:2]).values()))
        axes = {name: {0: "batch", 1: "length"} for name in INPUTS}
        torch.onnx.export(
            module, example, draft, input_names=INPUTS, dynamic_axes=axes, dynamo=False
        )
        sizes = model.config.num_attention_heads, model.config.hidden_size
        fused = optimize_model(draft, "bert", *sizes)
        if not fused.get_fused_operator_statistics()["Attention"]:
            print(f"ONNX Runtime fused no attention in {model.name_or_path}, so it runs slower.")
        fused.save_model_to_file(draft)
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(draft, path, per_channel=True, extra_options=options)
        Path(draft).unlink()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # not in others' turns
    session = onnxruntime.InferenceSession(path, settings)
    names = [node.name for node in session.get_inputs()]
    return Forward(lambda inputs: session.run(None, {name: inputs[name] for name in names})[0])


def openvino_int8_forward(model: torch.nn.Module, samples: Sequence) -> Forward:
    import nncf
    import openvino

    path = _cached(model, "int8.xml")
    if not path.exists():
        example = tuple(map(torch.from_numpy, batch_of(samples[:2]).values()))
        free = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)] * len(INPUTS)
        exported = torch.export.export(Logits(model), example, dynamic_shapes=free)
        converted = openvino.convert_model(exported)
        inputs = [list(batch_of([w]).values()) for w in samples]
        quantised = nncf.quantize(
            converted,
            nncf.Dataset(inputs),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(inputs),
        )
        openvino.save_model(quantised, path, compress_to_fp16=False)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    request = openvino.compile_model(path, "CPU", settings).create_infer_request()
    return Forward(lambda inputs: request.infer(list(inputs.values()), share_outputs=True)[0])


INT8_ENGINES = {"OpenVINO int8": openvino_int8_forward, "ONNX Runtime int8": onnx_int8_forward}


def _cached(model: torch.nn.Module, name: str) -> Path:
    folder = RUNS / "peers" / Path(model.name_or_path).name
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name
