"""Where the time of an int8 reading goes on a CPU, and how near it comes to the multiply ceiling.

python experiments/engine_profile.py DATA_FOLDER
"""

import argparse
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from common import one_at_a_time, print_table, sample

from skimqa import DEFAULT_MODEL, Reader
from skimqa.adaptive import driver
from skimqa.blockskim import BlockSkim
from skimqa.engine import Pack, PackedRunner, int8, kernels, onednn
from skimqa.engine.kernels import launch
from skimqa.engine.operations import Layer
from skimqa.reader.jobs import JobMaker
from skimqa.reader.reading import Reading
from skimqa.reader.text import TextEncoder

PARTS = {
    "Layers": [(PackedRunner, "layer")],
    "Embedding": [(PackedRunner, "embed")],
    "Compaction": [(Pack, "compact"), (Pack, "of"), (Pack, "unpack")],
    "Heads": [(BlockSkim, "keep"), (driver, "judge")],
    "Prior": [(Reading, "prior")],
    "Tokenising": [(TextEncoder, "encode"), (TextEncoder, "encode_short"), (JobMaker, "windows")],
    "Decoding": [(PackedRunner, "finish"), (Reading, "verdict"), (Reading, "result")],
}
STEPS = {
    "Products": [(int8._Linear, "__call__")],
    "Attention": [(kernels, "attend")],
    "Quantising and GELU": [(kernels, "quantise")],
    "Layer norm": [(kernels, "add_norm")],
}


def seconds_in(parts: dict, work, native_only: bool = False) -> Counter:
    """Each part's own time, without that of the parts that it calls. The rest is "Python"."""
    seconds, stack, last = Counter(), ["Python"], time.perf_counter()

    def lap() -> None:
        nonlocal last
        before, last = last, time.perf_counter()
        seconds[stack[-1]] += last - before

    def watched(label, function):
        def call(*arguments, **options):
            lap()
            stack.append(label or f"{stack[-1]}, native")
            result = function(*arguments, **options)
            lap()
            stack.pop()
            return result

        return call

    with ExitStack() as patches:
        for label, places in (parts | {None: [(launch, "_run_on_team")] * native_only}).items():
            for owner, name in places:
                patches.enter_context(
                    patch.object(owner, name, watched(label, getattr(owner, name)))
                )
        last = time.perf_counter()
        work()
        lap()
    return seconds


def ceiling() -> float:
    """The best int8 FLOP/s of oneDNN or our kernel, on a product whose operands are in cache."""
    x, codes = torch.randint(99, (384, 768)).byte(), torch.randint(99, (768, 768)).char()
    products = [onednn.int8_matmul(codes, torch.ones(768))]
    if kernels.can_multiply(768, 768):
        panels = kernels.PanelStore().add(codes, torch.ones(768))
        products.append(partial(kernels.multiply, panels=panels))
    times = [seconds_in({}, partial(product, x)).total() for product in products * 200]
    return 2 * len(x) * codes.numel() / min(times)


def profile(reader: Reader, ask, records: list, peak: float) -> dict[str, str]:
    results = []

    def work() -> None:
        reader.jobs.text.forget()
        results[:] = ask(records)

    # A fused layer cannot be timed from outside, so it is shared out as its steps' times are.
    with patch.object(int8._FusedLayer, "__call__", Layer.__call__):
        one_at_a_time(reader, records[:1])
        found = seconds_in(STEPS, work, native_only=True)
    steps = Counter({step: found[f"{step}, native"] or found[step] for step in STEPS})
    parts = seconds_in(PARTS, work)
    total, layers = parts.total(), parts.pop("Layers")
    seconds = {step: layers * own / steps.total() for step, own in steps.items()}
    seconds |= {part: parts[part] for part in [*PARTS, "Python"] if part != "Layers"}
    flops = sum(result.cost.flops for result in results)
    return {
        "ms a question": f"{1000 * total / len(records):.1f}",
        "**Share of the ceiling**": f"{flops / total / peak:.0%}",
        **{name: f"{own / total:.1%}" for name, own in seconds.items()},
    }


def main(data: Path, model: str, skimmer: Path | None, count: int) -> None:
    reader = Reader.from_pretrained(model, skim=skimmer or True, precision="int8", device="cpu")
    paragraphs = sample(data, "eval/squad-dev", count)
    passages = sample(data, "eval/squad-open-20", count // 4)
    alone, peak = partial(one_at_a_time, reader), ceiling()
    columns = {
        "Paragraphs, `ask_many`": profile(reader, reader.ask_many, paragraphs, peak),
        "Paragraphs, `ask`": profile(reader, alone, paragraphs, peak),
        "20 passages, `ask_many`": profile(reader, reader.ask_many, passages, peak),
        "20 passages, `ask`": profile(reader, alone, passages, peak),
    }
    names = next(iter(columns.values()))
    print_table(
        f"{torch.get_num_threads()} threads, with a ceiling of {peak / 1e9:,.0f} GFLOP/s",
        [{"": name} | {title: own[name] for title, own in columns.items()} for name in names],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--skimmer", type=Path)
    parser.add_argument("--count", type=int, default=128, help="paragraph questions")
    main(**vars(parser.parse_args()))
