"""skimqa beside other engines on single paragraphs, in one interleaved run.

python experiments/benchmark.py DATA_FOLDER [--device cuda]
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

import peers
import torch
from common import f1_change, one_at_a_time, print_table, sample, stock_answers, texts

from skimqa import DEFAULT_MODEL, Reader, skimming
from skimqa.engine.precision import fastest_precision
from skimqa.measure import RandomBlocks, interleaved

TURN, TIMED = 128, 320  # past the timed questions skimqa goes on alone, for its accuracy


def hooked(reader, forward):
    def run(inputs):
        with skimming(reader.model):
            return forward.run(inputs)

    return forward._replace(run=run)


def plain_forwards(reader, device):
    if device != "cpu":
        return {}
    plain = partial(peers.transformers_forward, reader.model)
    forwards = {
        "transformers fp32": plain(torch.float32),
        "transformers fp32, hooks": hooked(reader, plain(torch.float32)),
    }
    if fastest_precision(reader.device, allow_int8=False) == "bf16":
        forwards["transformers bf16"] = plain(torch.bfloat16)
    return forwards


def main(
    data: Path, model: str, device: str, names: list[str], count: int, slow_count: int
) -> None:
    reader = Reader.from_pretrained(model, device=device)
    wrap = partial(Reader, reader.model, reader.tokenizer, device=device)
    print(reader, f"on {torch.get_num_threads()} threads")
    forwards = peers.fastest_first(reader.model, peers.calibration_windows(reader, data), device)
    forwards |= plain_forwards(reader, device)
    slow = {name: peers.Peer(reader, forward) for name, forward in forwards.items()}
    peer = next(iter(slow))
    fast = {"skimqa": reader.ask_many, peer: slow.pop(peer)}
    slow["skimqa, no skimming"] = wrap(skim=False).ask_many
    warm_up = sample(data, "fit/new-wiki", TURN)
    skimmed = [w for job, _ in reader.finished(warm_up, reader.setting()) for w in job.windows]
    random_blocks = RandomBlocks(skimmed, like=reader.setting().policy)
    slow["random dropping"] = wrap(skim=random_blocks).ask_many
    interleaved(fast, warm_up, TURN)
    interleaved(slow, warm_up[: 2 * peers.BATCHES[device]], TURN)

    for name in names:
        records = sample(data, name, count)
        stock = [answers[0][0] for answers in stock_answers(records, name, model)]
        timed = interleaved(fast | slow, records[:slow_count], TURN, True)
        for system, rest in interleaved(fast, records[slow_count:TIMED], TURN, True).items():
            timed[system].outputs += rest.outputs
            timed[system].turns += rest.turns
        timed["skimqa"].outputs += reader.ask_many(records[TIMED:])
        rows = []
        for system, own in timed.items():
            done, costs = len(own.outputs), [r.cost for r in own.outputs if hasattr(r, "cost")]
            saving = sum(c.full_flops for c in costs) / sum(c.flops for c in costs) if costs else 0
            rows.append(
                {
                    "System": system,
                    "Questions": done,
                    "Per second": f"{min(done, TIMED) / own.seconds:.1f}",
                    "Speed": f"{sum(timed[peer].turns[: len(own.turns)]) / own.seconds:.2f}×",
                    "Fewer FLOPs": f"{saving:.2f}×" if saving else "",
                    **f1_change(records[:done], texts(own.outputs), stock[:done]),
                }
            )
        print_table(name, rows)

        few = records[:100]
        reader.jobs.text.forget()
        fast[peer].jobs.text.forget()
        alone = {
            "skimqa": partial(one_at_a_time, reader),
            peer: lambda some: [fast[peer]([record])[0] for record in some],
        }
        single = interleaved(alone, few, 10)
        for system, own in single.items():
            ratio = single[peer].seconds / own.seconds
            print(f"One at a time, {system}: {100 * median(own.turns):.1f} ms, {ratio:.2f}×")
        batched = texts(timed["skimqa"].outputs)
        changed = sum(map(str.__ne__, texts(single["skimqa"].outputs), batched))
        print(f"Answers that depend on their batch: {changed} of {len(few)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", default="cpu", choices=peers.BATCHES)
    parser.add_argument(
        "--sets", dest="names", nargs="+", default=["eval/squad-dev", "eval/reddit"]
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--slow-count", type=int, default=64, help="questions for the slow peers")
    main(**vars(parser.parse_args()))
