"""Times a GPU machine that has neither the checkpoint nor the data, on recorded drop patterns.

python experiments/replay.py record DATA_FOLDER TAPE_FOLDER    where both are at hand
python experiments/replay.py time TAPE_FOLDER                  on the GPU

The model has its true size and random weights. Every head runs, and its verdict is then replaced by
the recorded one, so the same tokens and towers leave. Looking them up counts as skimqa's time.
"""

import argparse
import json
import zlib
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import msgspec
import numpy as np
import peers
import torch
import transformers
from common import one_at_a_time, print_table, sample

from skimqa import Reader, Skimmer
from skimqa.adaptive import AdaptiveModel
from skimqa.blockskim import BlockSkim
from skimqa.data import as_record
from skimqa.engine import Encoder
from skimqa.measure import interleaved
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.reading import Reading

SETS = ["eval/squad-dev:512", "eval/squad-open-20:60", "eval/squad-articles:40"]
PEER, PASSES, SINGLE_QUESTIONS = "transformers bf16", 5, 20


def key(window) -> str:
    return str(zlib.crc32(window.ids))


def saving(results) -> float:
    return sum(r.cost.full_flops for r in results) / sum(r.cost.flops for r in results)


@contextmanager
def deciding(on_keep, on_judge, on_verdict):
    """Each function gets a pack or window and the real decision, and returns the one to act on."""

    def through(owner, name, change):
        real = getattr(owner, name)
        return patch.object(owner, name, lambda self, own: change(own, real(self, own)))

    with (
        through(BlockSkim, "keep", on_keep),
        through(AdaptiveModel, "judge", on_judge),
        through(Reading, "verdict", on_verdict),
    ):
        yield


def record(data: Path, folder: Path, sets: list[str]) -> None:
    reader = Reader.from_pretrained()
    for part in (reader.model.config, reader.tokenizer, reader.skimmer):
        part.save_pretrained(folder)
    for name, count in (own.split(":") for own in sets):
        records = sample(data, name, int(count))
        items = [{k: v for k, v in asdict(r).items() if v} for r in records]
        tape = {"items": items, **decisions(reader, records)}
        (folder / f"{Path(name).name}.tape").write_text(json.dumps(tape))


def decisions(reader: Reader, records: list) -> dict:
    windows = defaultdict(dict)

    def on_keep(pack, keep):
        for row, tower in enumerate(pack.towers if keep is not None else ()):
            kept = tower.positions[keep[pack.bounds[row] : pack.bounds[row + 1]]]
            depths = windows[key(tower)].setdefault("depths", [0] * len(tower.ids))
            for position in kept:
                depths[position] = pack.height
        return keep

    def on_judge(pack, found):
        for tower, evidence in zip(pack.towers, found[0].tolist(), strict=True):
            windows[key(tower)][pack.height] = evidence
        return found

    with deciding(on_keep, on_judge, lambda w, found: windows[key(w)].setdefault("verdict", found)):
        return {"saving": saving(reader.ask_many(records)), "windows": windows}


def replaying(windows: dict):
    for own in windows.values():
        own["depths"] = np.array(own.get("depths", []), np.int8)

    def on_keep(pack, keep):
        if keep is None:
            return None
        depths = [windows[key(tower)]["depths"][tower.positions] for tower in pack.towers]
        return np.concatenate(depths) >= pack.height

    def on_judge(pack, found):
        return np.array([windows[key(t)][str(pack.height)] for t in pack.towers]), found[1]

    return deciding(on_keep, on_judge, lambda window, _: windows[key(window)]["verdict"])


def always_skimming(folder: Path, device: str) -> Reader:
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForQuestionAnswering.from_config(config).eval()
    skimmer, own = Skimmer.from_pretrained(folder), fingerprint(Encoder(model))
    skimmer.description = msgspec.structs.replace(skimmer.description, fingerprint=own)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with patch("skimqa.reader.dial.break_even_flops", lambda _: 0):
        return Reader(model, tokenizer, skim=skimmer, device=device)


def afresh(owner, ask):
    def run(records):
        owner.jobs.text.forget()
        return ask(records)

    return run


def systems(reader: Reader) -> tuple[dict, dict]:
    """For all questions in one call, and for one at a time."""
    default = Reader(reader.model, reader.tokenizer, skim=reader.skimmer, device=reader.device)
    readers, many, single = {"skimqa": default, "skimqa, always skimming": reader}, {}, {}
    for name, own in readers.items():
        many[name] = afresh(own, own.ask_many)
        single[name] = afresh(own, partial(one_at_a_time, own))
    for name, compiled in {PEER: False, f"{PEER}, compiled": True}.items():
        forward = peers.transformers_forward(reader.model, torch.bfloat16, "cuda", compiled)
        peer = peers.Peer(reader, forward)
        many[name] = afresh(peer, peer)
        single[name] = afresh(peer, lambda records, peer=peer: [peer([r])[0] for r in records])
    return many, single


def timings(rivals: dict, records: list) -> dict[str, str]:
    """Of the median pass. The first warms up and compiles."""
    timed = interleaved(rivals, records * (1 + PASSES), len(records))
    ms = {name: 1000 * median(own.turns[1:]) / len(records) for name, own in timed.items()}
    return {name: f"{own:.2f} ms, {ms[PEER] / own:.2f}×" for name, own in ms.items()}


def measure(folder: Path, sets: list[str]) -> None:
    reader, rows = always_skimming(folder, "cuda"), []
    many, single = systems(reader)
    for name in (Path(own.split(":")[0]).name for own in sets):
        tape = json.loads((folder / f"{name}.tape").read_text())
        records = [as_record(item) for item in tape["items"]]
        with replaying(tape["windows"]):
            found = saving(reader.ask_many(records))
            print(f"{name}: {found:.2f}× fewer FLOPs, and {tape['saving']:.2f}× when recorded")
            rows.append({"": f"{name}, `ask_many`", **timings(many, records)})
            rows.append({"": f"{name}, `ask`", **timings(single, records[:SINGLE_QUESTIONS])})
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print_table(f"{torch.cuda.get_device_name()}, {versions}", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["record", "time"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--sets", nargs="+", default=SETS, help="each as NAME:QUESTIONS")
    arguments = parser.parse_args()
    {"record": record, "time": measure}[arguments.step](*arguments.folders, arguments.sets)
