"""The CPU path on other processors, with many threads, after a fork, and without a cache."""

import copy
import gc
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import tiny
import torch
from numba.core import caching
from test_engine import CPU, error_of, read, reader_of

from skimqa import Reader
from skimqa.blockskim import BlockSkim
from skimqa.engine import PackedRunner, kernels
from skimqa.engine.kernels import launch
from skimqa.engine.precision import fastest_precision

FUSABLE = {"hidden_size": 64, "num_attention_heads": 2, "initializer_range": 0.1}
ITEMS = tiny.items(12)


def skimming_reader():
    model = tiny.model(**FUSABLE)
    return Reader(model, tiny.tokenizer(), skim=BlockSkim(tiny.heads(model), 0.3), precision="int8")


def printed_by(code, **settings):
    """The words that `code` prints in a new process, which knows this file's names."""
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    words = [sys.executable, "-c", f"from test_machines import *\n{code}"]
    environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""} | settings
    return subprocess.check_output(words, env=environment, text=True, timeout=900).split()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it imitates an older x86")
def test_without_vnni_onednns_int8_does_not_saturate():
    code = """
reader = reader_of("bert", **FUSABLE)
print(reader.precision, kernels.can_multiply(64, 64))
print(*(error_of(reader, read(reader, precision)) for precision in ("fp32", "int8")))
"""
    old = {"NUMBA_CPU_NAME": "generic", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    precision, own_product, fp32, int8 = printed_by(code, **old)
    assert (precision, own_product) == ("fp32", "False")
    assert float(fp32) < 1e-4 < float(int8) < 0.15


def test_off_x86_auto_is_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"architecture": "arm64"})
    assert fastest_precision(CPU, allow_int8=True) == "fp32"


def test_without_openmp_products_are_left_to_onednn(monkeypatch):
    monkeypatch.setattr(launch, "_run_on_team", None)
    reader = reader_of("bert", **FUSABLE)
    assert not kernels.can_multiply(64, 64)
    assert 1e-4 < error_of(reader, read(reader, "int8")) < 0.1


def test_results_do_not_depend_on_the_number_of_threads(threads):
    reader = skimming_reader()
    expected = reader.ask_many(ITEMS)
    for count in (1, 2, 17):
        torch.set_num_threads(count)
        assert reader.ask_many(ITEMS) == expected


def test_python_threads_share_a_reader(threads):
    reader = skimming_reader()
    expected = [reader.ask(**item) for item in ITEMS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda item: reader.ask(**item), ITEMS * 2)) == expected * 2


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_forked_child_answers_even_with_fewer_threads_than_it_asks_for():
    code = """
import signal
torch.set_num_threads(3)
reader = skimming_reader()
expected = reader.ask_many(ITEMS)
if not os.fork():
    signal.alarm(60)
    os._exit(reader.ask_many(ITEMS) != expected)
print(os.wait()[1], reader.ask_many(ITEMS) == expected, torch.get_num_threads())
"""
    assert printed_by(code, OMP_THREAD_LIMIT="2") == ["0", "True", "3"]


def test_a_copy_of_a_runner_outlives_the_original():
    reader = reader_of("bert", **FUSABLE)
    runner = PackedRunner(reader.encoder, "int8", CPU)
    expected, runner = read(reader, runner)[0].output, copy.deepcopy(runner)
    gc.collect()
    litter = [torch.full((2, size), torch.nan) for size in (64, 96, 192) * 50]
    assert torch.equal(read(reader, runner)[0].output, expected)
    del litter


@pytest.mark.parametrize(
    "wrong", [torch.ones(4, 4).half(), torch.ones(4, 4).T, torch.ones(4, 4, device="meta")]
)
def test_memory_that_a_kernel_would_misread_is_refused(wrong):
    with pytest.raises(ValueError, match="contiguous CPU tensors"):
        kernels.rms_norm(wrong, torch.ones(2, 4))


def mark(frame):
    launch.matrix(frame, 0, numba.float32)[0, 0] = 7


def marked():
    launch.Kernel(mark)(out := torch.zeros(1, 1))
    return out.item() == 7


def test_a_read_only_install_compiles_and_says_why(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert marked()


def test_a_cache_that_was_cut_short_is_passed_over(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert marked()
    (stored,) = tmp_path.glob("*/*.nbc")
    stored.write_bytes(stored.read_bytes()[:100])
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert marked()


def test_a_disabled_compiler_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
        marked()
