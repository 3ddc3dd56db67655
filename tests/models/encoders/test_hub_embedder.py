"""Embedders from the hub, on a real ONNX graph that looks each token up in a table."""

import json
import struct
from contextlib import ExitStack

import pytest

from tests.support.cli import run
from tests.support.documents import write_files
from tests.support.hub import REPO, serving
from workbench import embedding_model
from workbench.core.errors import ConfigError, ModelError
from workbench.models.encoders import hub_embedder

pytest.importorskip("onnxruntime")

VECTORS = {"?": (1, 1), "cat": (3, 0), "dog": (0, 4), "katze": (3, 0)}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {
        "type": "WordLevel",
        "vocab": {w: n for n, w in enumerate(VECTORS)},
        "unk_token": "?",
    },
}


def field(number, *values):
    """Write a protobuf field that is a small number or a short text or message."""
    if isinstance(values[0], int):
        return bytes([number << 3, values[0]])
    data = b"".join(value.encode() if isinstance(value, str) else value for value in values)
    size = [len(data)] if len(data) < 128 else [len(data) % 128 + 128, len(data) // 128]
    return bytes([number << 3 | 2, *size]) + data


def graph(output="last_hidden_state"):
    def value(name, kind):
        return field(1, name) + field(2, field(1, field(1, kind)))

    numbers = struct.pack("<8f", *(number for row in VECTORS.values() for number in row))
    table = field(1, 4), field(1, 2), field(2, 1), field(8, "table"), field(9, numbers)
    node = field(1, "table"), field(1, "input_ids"), field(2, output), field(4, "Gather")
    parts = field(1, *node), field(2, "lookup"), field(5, *table)
    ends = field(11, value("input_ids", 7)), field(12, value(output, 1))
    return field(1, 8) + field(7, *parts, *ends) + field(8, field(2, 13))


@pytest.fixture
def publish(monkeypatch, tmp_path):
    hub_embedder.cache_clear()
    with ExitStack() as stack:

        def serve(files):
            files = {"tokenizer.json": TOKENIZER, **files}
            files = {n: f if type(f) is bytes else json.dumps(f).encode() for n, f in files.items()}
            return stack.enter_context(serving(files, monkeypatch, tmp_path / "cache"))

        yield serve
    hub_embedder.cache_clear()


CLS = {"1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}


@pytest.mark.parametrize(
    ("files", "options", "vector"),
    [
        ({}, {}, [0.6, 0.8]),
        ({}, {"pooling": "cls"}, [1, 0]),
        (CLS, {}, [1, 0]),
        (CLS, {"pooling": "mean"}, [0.6, 0.8]),
        ({"sentence_bert_config.json": {"max_seq_length": 1}}, {}, [1, 0]),
    ],
)
async def test_it_pools_as_the_repository_or_the_config_says(publish, files, options, vector):
    hub = publish({"onnx/model.onnx": graph(), **files})
    for _ in range(2):
        hub.asked.clear()
        hub_embedder.cache_clear()
        made = await embedding_model(f"hf:{REPO}", **options).embed(["cat dog"])
        assert made.vectors[0] == pytest.approx(vector)
    assert hub.asked == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model.safetensors": b"x"}, "has an ONNX export"),
        ({"onnx/small.onnx": graph()}, "onnx/small.onnx"),
        ({"model.onnx": graph("logits")}, "gives no last_hidden_state"),
        ({"model.onnx": graph(), "modules.json": [{"type": "models.Dense"}]}, "more than mean"),
        (
            {"model.onnx": graph(), "1_Pooling/config.json": {"pooling_mode_lasttoken": True}},
            "more than mean",
        ),
    ],
)
async def test_a_model_that_cannot_be_run_right_is_refused(publish, files, message):
    publish(files)
    with pytest.raises(ModelError, match=message):
        await embedding_model(f"hf:{REPO}").embed(["cat"])


@pytest.mark.parametrize(
    ("name", "options"),
    [("local", {"query_prefix": "q"}), ("local", {"pooling": "cls"}), ("hf:a/b", {"pooling": "x"})],
)
def test_an_option_that_cannot_be_honoured_is_refused(name, options):
    with pytest.raises(ConfigError):
        embedding_model(name, **options)


def test_a_project_searches_with_the_file_that_it_names(publish, tmp_path):
    publish({"onnx/model.onnx": b"not this one", "onnx/small.onnx": graph()})
    config = f"""[models.german]
model = "hf:{REPO}:onnx/small.onnx"
query_prefix = "dog "
[assistants.default]
documents = ["docs"]
embedder = "german"
search = "vector"
"""
    write_files(tmp_path, {"workbench.toml": config, "docs/a.txt": "cat", "docs/b.txt": "dog"})
    sources = run("search", "katze", "--json", cwd=tmp_path).json["sources"]
    assert [(source["text"], source["score"]) for source in sources] == [("dog", 0.8), ("cat", 0.6)]
    assert "An embedder that runs in this process" in run("doctor", cwd=tmp_path).out
