"""A loopback stand-in for Hugging Face, and a model small enough to be made in a test."""

import hashlib
import json
import socket
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from huggingface_hub import constants

REPO = "maker/tiny"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Hub(ThreadingHTTPServer):
    """Serves `files` as REPO. It drops the connection after each of `cuts` bytes, in turn."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.cuts = []
        self.takes_ranges = True
        self.served_instead = {}
        self.downloads = []
        self.refusals = []
        self.asked = []
        """The path and the Authorization header of each request."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.asked.append((self.path, self.headers.get("Authorization")))
        if hub.refusals and (status := hub.refusals.pop(0)):
            return self._send(status, b"")
        if self.path.startswith(f"/api/models/{REPO}/tree/"):
            listing = [_entry(name, content) for name, content in hub.files.items()]
            return self._send(200, json.dumps(listing).encode())
        name = self.path.removeprefix(f"/{REPO}/resolve/").partition("/")[2]
        if name not in hub.files:
            return self._send(404, b"")
        wanted = self.headers.get("Range", "0") if hub.takes_ranges else "0"
        start = int(wanted.strip("bytes=-"))
        hub.downloads.append((name, start))
        content = hub.served_instead.get(name, hub.files[name])[start:]
        cut = hub.cuts.pop(0) if hub.cuts else None
        return self._send(206 if start else 200, content, cut, start)

    def _send(self, status, content, cut=None, start=0):
        self.send_response(status)
        if start:
            size = start + len(content)
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:cut])

    def log_message(self, *args):
        pass


def _entry(name, content):
    sha256 = hashlib.sha256(content).hexdigest()
    fields = {"type": "file", "path": name, "size": len(content), "oid": sha256[:40]}
    return {**fields, "lfs": {"oid": sha256, "size": len(content), "pointerSize": 1}}


def _only_loopback(host, *args, _resolve=socket.getaddrinfo, **kwargs):
    assert host in ("127.0.0.1", b"127.0.0.1"), f"A test asked for {host}, not for its own hub."
    return _resolve(host, *args, **kwargs)


def point_at(url, monkeypatch, cache):
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.setenv("HF_HOME", str(cache / "hf"))
    # huggingface-hub has read its variables already. The developer's token stays unread.
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(cache / "hf/token"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache / "hf/hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100_000)
    monkeypatch.setenv("WORKBENCH_CACHE", str(cache))
    for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def serving(files, monkeypatch, cache):
    with Hub(files) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        point_at(hub.url, monkeypatch, cache)
        monkeypatch.setattr(socket, "getaddrinfo", _only_loopback)
        try:
            yield hub
        finally:
            hub.shutdown()


def tiny_weights():
    shapes = {
        "model.embed_tokens": (259, 64),
        "model.norm": (64,),
        "model.layers.0.input_layernorm": (64,),
        "model.layers.0.post_attention_layernorm": (64,),
        **{f"model.layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"},
        **{f"model.layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")},
    }
    random = np.random.default_rng(0)
    weights = {
        f"{name}.weight": random.normal(size=shape).astype("<f4") for name, shape in shapes.items()
    }
    # It writes only printable ASCII, so that a token is a character and it never stops by itself.
    embeddings = weights["model.embed_tokens.weight"]
    weights["lm_head.weight"] = embeddings * np.isin(np.arange(259), range(33, 127))[:, None]
    return weights


def tiny_model(template=CHATML, **config):
    """Return the files of a one-layer Llama with random weights, whose tokens are bytes."""
    header, data = {}, b""
    for name, values in tiny_weights().items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    head = json.dumps(header).encode()
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = iter(range(256, 512))
    vocabulary = {chr(byte if byte in shown else next(hidden)): byte for byte in range(256)}
    special = {257: "<|im_start|>", 258: "<|im_end|>"}
    described = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            **dict.fromkeys(["hidden_size", "intermediate_size"], 64),
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
            "max_position_embeddings": 100_000,
            "rms_norm_eps": 1e-5,
            "vocab_size": 259,
            "bos_token_id": 257,
            "eos_token_id": 258,
            **config,
        },
        "tokenizer.json": {
            "pre_tokenizer": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": {**vocabulary, "ĠĠ": 256}, "merges": ["Ġ Ġ"]},
            "added_tokens": [{"id": n, "content": t, "special": True} for n, t in special.items()],
        },
        "tokenizer_config.json": {"chat_template": template},
    }
    files = {name: json.dumps(content).encode() for name, content in described.items()}
    return {**files, "model.safetensors": struct.pack("<Q", len(head)) + head + data}
