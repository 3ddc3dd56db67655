import gguf
import numpy as np
import pytest

from tests.support.hub import CHATML, REPO, serving, tiny_model, tiny_weights
from workbench import FileError, ModelError
from workbench.models.local import status
from workbench.models.local.weights import gguf_path

NAME = f"hf:{REPO}"


def test_conversion_keeps_the_weights_and_the_template(monkeypatch, tmp_path):
    with serving(tiny_model(), monkeypatch, tmp_path):
        assert "not downloaded yet" in status(NAME)
        path = gguf_path(NAME)
    assert "ready" in status(NAME)
    assert not list(path.parent.glob("*.safetensors"))
    reader, original = gguf.GGUFReader(path), tiny_weights()
    assert reader.fields["tokenizer.chat_template"].contents() == CHATML
    stored = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    values = original["model.layers.0.self_attn.v_proj.weight"]
    assert np.allclose(stored["blk.0.attn_v.weight"], values, atol=0.03)
    queries = original["model.layers.0.self_attn.q_proj.weight"]
    assert np.allclose(stored["blk.0.attn_q.weight"][:4], queries[[0, 16, 1, 17]], atol=0.03)


def test_another_architecture_is_refused_before_its_weights_are_fetched(monkeypatch, tmp_path):
    with serving(tiny_model(architectures=["Mamba"]), monkeypatch, tmp_path) as hub:
        with pytest.raises(ModelError, match=r"architecture is Mamba.*GGUF repository"):
            gguf_path(NAME)
        assert hub.downloads == [("config.json", 0)]


@pytest.mark.parametrize(
    ("wanted", "fetched"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":q8_0", ["m-Q8_0.gguf"]),
        (":F16", ["m-F16-00001-of-00002.gguf", "m-F16-00002-of-00002.gguf"]),
    ],
)
def test_a_gguf_repository_gives_only_the_file_meant(monkeypatch, tmp_path, wanted, fetched):
    names = ["Q4_K_M", "Q8_0", "F16-00001-of-00002", "F16-00002-of-00002", "mmproj-F16"]
    with serving({f"m-{name}.gguf": b"GGUF" for name in names}, monkeypatch, tmp_path) as hub:
        assert gguf_path(NAME + wanted).name == fetched[0]
        assert [name for name, _ in hub.downloads] == fetched


def test_a_page_saved_as_a_model_is_named_as_such(tmp_path):
    (path := tmp_path / "model.gguf").write_text("<html>")
    with pytest.raises(FileError, match="not a GGUF file"):
        gguf_path(str(path))
