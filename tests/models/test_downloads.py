import random
import subprocess
import sys
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from tests.support.hub import REPO, serving
from workbench import ConfigError, ModelError
from workbench.core import gate
from workbench.core.events import Progressed
from workbench.core.secrets import redact
from workbench.models import cache, downloads

CONTENT = random.Random(0).randbytes(2_000_000)


@pytest.fixture
def server(monkeypatch, tmp_path):
    for module in (file_download, _http):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=lambda seconds: None))
    with serving({"weights.bin": CONTENT}, monkeypatch, tmp_path) as server:
        yield server


def download(name="weights.bin", repo=REPO):
    return downloads.download(repo, name, label="Downloading")


def test_a_download_states_its_size_first_and_happens_once(server):
    events = []
    with gate.listening(events.append):
        assert download().read_bytes() == CONTENT
    progress = [event for event in events if isinstance(event, Progressed)]
    assert (progress[0].label, progress[0].done) == ("Downloading (2 MB)", 0)
    assert progress[-1].done == progress[-1].total == len(CONTENT)
    download()
    assert server.downloads == [("weights.bin", 0)]


def test_a_dropped_connection_is_taken_up_where_it_broke(server):
    server.cuts = [500_000, 300_000]
    assert download().read_bytes() == CONTENT
    assert [start for _, start in server.downloads] == [0, 500_000, 800_000]


def test_the_next_use_goes_on_with_a_download_that_gave_up(server):
    server.cuts = [700_000, *[0] * 5]
    with pytest.raises(ModelError, match="What has arrived is kept"):
        download()
    assert not cache.cached_path(REPO, "weights.bin").exists()
    assert download().read_bytes() == CONTENT
    assert server.downloads[-1] == ("weights.bin", 700_000)


def test_the_next_use_goes_on_after_ctrl_c(server):
    def interrupt(event):
        if event.done > 1_000_000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), gate.listening(interrupt):
        download()
    assert download().read_bytes() == CONTENT
    assert server.downloads[-1][1] > 1_000_000


def test_a_server_that_ignores_ranges_still_gives_the_right_file(server):
    server.cuts, server.takes_ranges = [500_000], False
    assert download().read_bytes() == CONTENT


def test_a_damaged_file_is_not_kept(server):
    server.served_instead["weights.bin"] = CONTENT[::-1]
    with pytest.raises(ModelError, match="arrived damaged"):
        download()
    server.served_instead.clear()
    assert download().read_bytes() == CONTENT


def test_wrong_names_and_offline_use_say_the_fix(server, monkeypatch):
    with pytest.raises(ModelError, match=r"no file 'weight\.bin'.*weights\.bin"):
        download("weight.bin")
    with pytest.raises(ModelError, match="no repository maker/other"):
        download(repo="maker/other")
    with pytest.raises(ConfigError, match="cannot be the name"):
        download("../weights.bin")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE is set"):
        download()
    assert not server.downloads


def test_the_token_of_hf_auth_login_is_sent_and_hidden(server, tmp_path):
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("token-4711-of-a-login\n")
    download()
    assert {key for _, key in server.asked} == {"Bearer token-4711-of-a-login"}
    assert "4711" not in redact("token-4711-of-a-login")


def test_a_rate_limit_is_waited_out_without_writing_over_the_screen(server, capfd):
    server.refusals = [429, None, 429]
    server.cuts = [500_000]
    assert download().read_bytes() == CONTENT
    assert capfd.readouterr() == ("", "")


def test_a_revision_is_fetched_and_kept_apart(server):
    assert download(repo=f"{REPO}@v1") != download()
    assert [path.split("/")[-2] for path, _ in server.asked if "resolve" in path] == ["v1", "main"]


@pytest.mark.parametrize(
    ("held", "fetched"), [(CONTENT, 0), (CONTENT[::-1], 1)], ids=["new", "old"]
)
def test_a_file_in_hugging_faces_own_cache_is_used_if_current(server, tmp_path, held, fetched):
    folder = tmp_path / "hf/hub/models--maker--tiny"
    (folder / "snapshots/abc").mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("abc")
    (folder / "snapshots/abc/weights.bin").write_bytes(held)
    assert download().read_bytes() == CONTENT
    assert len(server.downloads) == fetched
    assert (folder / "snapshots/abc/weights.bin").read_bytes() == held


def test_a_login_page_in_place_of_the_hub_is_explained(server):
    server.refusals = [200]
    with pytest.raises(ModelError, match="did not answer with the files"):
        download()


def test_the_programs_own_hub_client_is_used_and_the_default_is_put_back(server, monkeypatch):
    download()
    assert _http._GLOBAL_CLIENT_FACTORY is _http.default_client_factory
    seen = []
    huggingface_hub.set_client_factory(
        lambda: httpx2.Client(event_hooks={"request": [seen.append]})
    )
    try:
        download(repo=f"{REPO}@v1")
    finally:
        huggingface_hub.set_client_factory(_http.default_client_factory)
    assert len(seen) == 2


def test_a_model_of_an_earlier_release_is_found_with_no_import_and_no_request(server, tmp_path):
    (folder := tmp_path / "models" / REPO).mkdir(parents=True)
    for name in ("converted-v1.q8_0.gguf", "weights.bin"):
        (folder / name).write_bytes(b"GGUF")
    program = (
        "import sys; from workbench.models import downloads, local\n"
        f"assert local.weights.gguf_path('hf:{REPO}').name == 'converted-v1.q8_0.gguf'\n"
        f"assert downloads.download('{REPO}', 'weights.bin', label='').read_bytes() == b'GGUF'\n"
        "assert 'huggingface_hub' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert not server.asked


def test_with_no_network_it_gives_up_at_once(server):
    server.shutdown()
    server.server_close()
    events = []
    with pytest.raises(ModelError, match="needs the network"), gate.listening(events.append):
        download()
    assert not events
