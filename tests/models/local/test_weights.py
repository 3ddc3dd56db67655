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


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["MTP/m-Q4_0", "m-mtp-Q4_K_M", "m-Q8_0"], "m-Q8_0"),
        (["BF16/m-BF16", "imatrix_m", "m-Q2_K", "m-UD-Q4_K_XL"], "m-UD-Q4_K_XL"),
        (["m-BF16", "m-Q6_K", "m.imatrix"], "m-Q6_K"),
        (["m-MTP-Q4_K_S", "mtp-m-Q4_K_M"], "m-MTP-Q4_K_S"),
        (["imatrix", "m-BF16", "m-F16"], "m-F16"),
    ],
)
def test_a_usual_quantisation_comes_first(monkeypatch, tmp_path, names, chosen):
    with serving({f"{name}.gguf": b"GGUF" for name in names}, monkeypatch, tmp_path):
        assert gguf_path(NAME).stem == chosen
    assert gguf_path(NAME).stem == chosen  # and with the hub gone


def test_a_file_once_asked_for_does_not_become_the_default(monkeypatch, tmp_path):
    with serving({"m-Q2_K.gguf": b"GGUF", "m-Q4_K_M.gguf": b"GGUF"}, monkeypatch, tmp_path):
        assert gguf_path(f"{NAME}:Q2_K").stem == "m-Q2_K"
        assert gguf_path(NAME).stem == "m-Q4_K_M"


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_rope_scaling_is_converted(monkeypatch, tmp_path, key):
    yarn = {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 64}
    with serving(tiny_model(rope_theta=500, **{key: yarn}), monkeypatch, tmp_path):
        path = gguf_path(f"{NAME}@v1")
    fields = gguf.GGUFReader(path).fields
    names = ["freq_base", "scaling.type", "scaling.factor", "scaling.original_context_length"]
    assert [fields[f"llama.rope.{name}"].contents() for name in names] == [500, "yarn", 2, 64]
    path.rename(path.with_name("converted-v1.q8_0.gguf"))  # which lacked the scaling
    assert "not downloaded yet" in status(f"{NAME}@v1")


def test_llama_3_scaling_becomes_a_tensor(monkeypatch, tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 500_000, "factor": 8, "low_freq_factor": 1}
    rope |= {"high_freq_factor": 4, "original_max_position_embeddings": 8192}
    with serving(tiny_model(rope_parameters=rope), monkeypatch, tmp_path):
        tensors = {t.name: t.data for t in gguf.GGUFReader(gguf_path(NAME)).tensors}
    assert tensors["rope_freqs.weight"] == pytest.approx([1] * 8 + [2.6945] + [8] * 7, rel=1e-3)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"rope_parameters": {"rope_type": "dynamic"}}, "dynamic rope scaling"),
        ({"rope_scaling": {"type": "yarn", "beta_fast": 8}}, "beta_fast"),
        ({"architectures": ["SmolLM3ForCausalLM"], "no_rope_layers": [0]}, "every fourth"),
    ],
)
def test_positions_that_would_come_out_wrong_are_refused(monkeypatch, tmp_path, config, reason):
    hub = serving(tiny_model(**config), monkeypatch, tmp_path)
    with hub, pytest.raises(ModelError, match=reason):
        gguf_path(NAME)
