import json
from unittest import mock

import pytest

# The keys of `tiny.FAMILIES`; importing it here would make every test wait for transformers.
FAMILIES = [
    *("bert", "roberta", "xlm-roberta", "camembert", "distilbert", "electra", "minilm"),
    *("albert", "deberta-v2", "deberta-v3", "modernbert"),
]


@pytest.fixture(scope="session", autouse=True)
def cpu_by_default():
    """int8 runs only on the CPU. Tests that want a GPU ask for it by name."""
    with mock.patch("torch.cuda.is_available", return_value=False):
        yield


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(params=[1, 3])
def threads(request):
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder with a tiny reader (`model`), questions (`data.jsonl`) and its fitted `skimmer`."""
    import tiny

    from skimqa.fit import fit

    folder = tmp_path_factory.mktemp("saved")
    tiny.model().save_pretrained(folder / "model")
    tiny.tokenizer().save_pretrained(folder / "model")
    lines = [json.dumps(item) + "\n" for item in tiny.items(80)]
    (folder / "data.jsonl").write_text("".join(lines))
    fit(folder / "model", tiny.items(80), folder / "skimmer")
    return folder
