"""What a fit has finished so far, and how its work is shared between processes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn
from tqdm.auto import tqdm

from skimqa.engine.precision import resolve_device
from skimqa.reader.skimmer import write_atomically


def launched(device: str | None) -> tuple[Accelerator, torch.device]:
    """With several processes on GPUs, the device is this process's own."""
    place = resolve_device(device)
    accelerator = Accelerator(cpu=place.type == "cpu")
    shared = accelerator.num_processes > 1 and place.type != "cpu"
    return accelerator, accelerator.device if shared else place


class Workspace:
    """`folder` is named for the model, data and settings, so other fits never share it."""

    def __init__(self, folder: Path, accelerator: Accelerator, show_progress_bar: bool) -> None:
        self.folder, self.accelerator = folder, accelerator
        self.quiet = not (show_progress_bar and accelerator.is_main_process)
        folder.mkdir(parents=True, exist_ok=True)

    def progress(self, name: str, total: int, unit: str) -> "tqdm[Any]":
        return tqdm(desc=name, total=total, unit=unit, disable=self.quiet, mininterval=1)

    def mine[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's share."""
        return items[self.accelerator.process_index :: self.accelerator.num_processes]

    def steps(self, items: int, batch: int) -> int:
        """The steps in which all processes together see this many items."""
        return -(-items // (batch * int(self.accelerator.num_processes)))

    @contextmanager
    def stage(self, name: str, module: nn.Module) -> Iterator[bool]:
        """Gives False, and the weights, if `module` was trained to the end before."""
        path = self.folder / f"{name}.safetensors"
        finished = all(gather_object([path.exists()]))
        if finished:
            module.load_state_dict(safetensors.torch.load(path.read_bytes()))
        yield not finished
        write_atomically(path, safetensors.torch.save(module.state_dict()))

    def map[Item, Outcome](
        self,
        name: str,
        items: Sequence[Item],
        work: Callable[[list[Item]], list[Outcome]],
        kind: Any,
        shard: int = 128,
    ) -> list[Outcome]:
        """`work` applied to all items, of which it gives one outcome of type `kind` each.

        Finished shards are kept, and every process gets the whole result.
        """
        done = []
        starts = self.mine(range(0, len(items), shard))
        with self.progress(name, sum(min(shard, len(items) - s) for s in starts), "q") as bar:
            for start in starts:
                path = self.folder / f"{name}-{start}.msgpack"
                if not path.exists():
                    outcomes = work(list(items[start : start + shard]))
                    write_atomically(path, msgspec.msgpack.encode(outcomes))
                done.append((start, path.read_bytes()))
                bar.update(min(shard, len(items) - start))
        shards = (content for _, content in sorted(gather_object(done)))
        return [item for data in shards for item in msgspec.msgpack.decode(data, type=list[kind])]

    def discard(self) -> None:
        self.accelerator.wait_for_everyone()
        shutil.rmtree(self.folder, ignore_errors=True)
