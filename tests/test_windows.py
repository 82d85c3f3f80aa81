import random

import numpy as np
import pytest
import tiny

from skimqa import Reader
from skimqa.reader import text as text_module
from skimqa.reader.text import TextEncoder

ODD = [
    "  ",
    "\n\n",
    "\t",
    "\r\n",
    "é",
    "e\u0301",
    "港口",
    "ميناء",
    "🐟",
    "👩‍👧",
    "\u00a0",
    "'s",
    "1,5",
]


def random_text(chance, words):
    return "".join(
        chance.choice(ODD) if chance.random() < 0.15 else " " + chance.choice(tiny.WORDS)
        for _ in range(words)
    )


def test_windows_are_those_of_the_tokenizer(family):
    chance, model, tokenizer = random.Random(0), tiny.model(family), tiny.tokenizer(family)
    for _ in range(25):
        length, stride = chance.randint(40, 90), chance.randint(0, 20)
        item = {
            "question": "Who cut the road?",
            "context": random_text(chance, chance.randint(3, 150)),
        }
        reader = Reader(model, tokenizer, skim=False, max_seq_len=length, stride=stride)
        whole = tokenizer(*item.values())
        start = whole.sequence_ids().index(1)
        context, room = whole["input_ids"][start:-1], length - start - 1
        expected = [context[:room]]
        while len(expected) * (room - stride) + stride < len(context):
            expected.append(context[len(expected) * (room - stride) :][:room])
        windows = tiny.unread_windows(reader, [item])
        assert [w.ids.tolist() for w in windows] == [
            whole["input_ids"][:start] + part + whole["input_ids"][-1:] for part in expected
        ]
        types = whole.get("token_type_ids", [0] * (start + 1))
        assert windows[0].types[: start + 1].tolist() == types[: start + 1]


def test_a_long_text_in_pieces_gives_the_tokens_of_the_whole(family, monkeypatch):
    monkeypatch.setattr(text_module, "_PIECE_CHARACTERS", 20)
    chance, tokenizer = random.Random(1), tiny.tokenizer(family)
    for _ in range(20):
        text = random_text(chance, 300)
        whole = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        tokens = TextEncoder(tokenizer).encode([text])[text]
        assert tokens.ids.tolist() == whole["input_ids"]
        assert list(map(tuple, tokens.offsets.tolist())) == whole["offset_mapping"]


def test_offsets_index_the_callers_own_text(family):
    chance = random.Random(2)
    reader = Reader(tiny.model(family), tiny.tokenizer(family), skim=False, max_seq_len=48)
    for _ in range(10):
        passages = [random_text(chance, chance.randint(0, 90)) for _ in range(3)]
        answers = reader.ask("Who?", passages=passages, top_k=30).answers
        assert len(answers) == 30
        for answer in answers:
            assert passages[answer.passage][answer.start : answer.end] == answer.text
            assert answer.text == answer.text.strip() != ""


def test_special_tokens_in_the_text_stay_text(family):
    tokenizer = tiny.tokenizer(family)
    text = "a </s> b <s> <pad> [SEP] [CLS] [PAD]"
    structural = [tokenizer.sep_token_id, tokenizer.cls_token_id, tokenizer.pad_token_id]
    assert not np.isin(TextEncoder(tokenizer).encode([text])[text].ids, structural).any()


def test_truncation_left_on_in_the_tokenizer_loses_no_text():
    tokenizer = tiny.tokenizer()
    expected = len(tokenizer(tiny.TEXT, add_special_tokens=False)["input_ids"])
    tokenizer(tiny.TEXT, truncation=True, max_length=16)
    assert len(TextEncoder(tokenizer).encode([tiny.TEXT])[tiny.TEXT].ids) == expected


@pytest.mark.parametrize(("room", "kept"), [(100, True), (8, False)])
def test_recent_texts_are_tokenised_once_within_a_bound(monkeypatch, room, kept):
    monkeypatch.setattr(text_module, "_CACHED_CHARACTERS", room)
    encoder = TextEncoder(tiny.tokenizer())
    first = encoder.encode(["harbour"])["harbour"]
    encoder.encode(["wall"])
    assert (encoder.encode(["harbour"])["harbour"] is first) == kept
