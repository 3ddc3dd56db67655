"""What one run shares: the peers' environments, the server, and a project that uses the server."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = {
    "libraries": ["openai-agents", "langchain", "langchain-openai", "pydantic-ai-slim[openai]"],
    "protocols": [
        "langchain",
        "langchain-anthropic",
        "langchain-google-genai",
        "pydantic-ai-slim[anthropic,google]",
    ],
    "llm": ["llm"],  # alone, since it loads every plugin and reads every package's entry points
    "llm-anthropic": ["llm-anthropic"],
    "elia": ["elia-chat"],  # it pins an old Textual
    "mitmproxy": ["mitmproxy"],
}
PYTHONS = {"mitmproxy": ">=3.12"}  # on an older one, uv would install an old release
NO_OUTSIDE_CALLS = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
MODEL_KEYS = 'base_url = "{url}"\nmodel = "bench"'
CONFIG = """[models.bench]
{}
api_key_env = "BENCH_KEY"

[assistants.default]
model = "bench"
max_messages = 10
"""


@dataclass
class Bench:
    scratch: Path
    """Holds the environments and the bytecode, which may outlast the run."""
    folder: Path
    url: str
    repeats: int
    pairs: int
    installed: set[str] = field(default_factory=set)

    def peer_program(self, environment, name):
        """Return a program of the peers' environment, which is installed on first use."""
        place = self.scratch / environment
        if environment not in self.installed:
            if not place.exists():
                python = PYTHONS.get(environment, sys.executable)
                subprocess.run(
                    ["uv", "venv", "-q", "-p", python, place], check=True, cwd=self.scratch
                )
            install = ["uv", "pip", "install", "-q", "-p", place, *PEERS[environment]]
            subprocess.run(install, check=True, cwd=self.scratch)
            self.installed.add(environment)
        return place / "bin" / name

    def peer_versions(self):
        found = []
        for environment in sorted(self.installed):
            command = ["uv", "pip", "list", "-q", "--format=json", "-p", self.scratch / environment]
            names = {name.partition("[")[0] for name in PEERS[environment]}
            packages = json.loads(subprocess.check_output(command))
            found += [f"{p['name']} {p['version']}" for p in packages if p["name"] in names]
        return found

    def in_pairs(self, *measures):
        """Return each measure's results. They take turns, and each goes first equally often."""
        for measure in measures:
            measure()  # writes the bytecode and the databases
        results = [[] for _ in measures]
        for number in range(self.pairs):
            for offset in range(len(measures)):
                at = (number + offset) % len(measures)
                results[at].append(measures[at]())
        return results

    def project(self, name, model_keys=None):
        """Return a folder with a workbench.toml for the server. It is also the home folder.

        `model_keys` are the lines of the model's table, and count when the folder is made.
        """
        place = self.folder / name
        if not (config := place / "workbench.toml").exists():
            place.mkdir(exist_ok=True)
            config.write_text(CONFIG.format(model_keys or MODEL_KEYS).format(url=self.url))
        return place

    def setting(self, project):
        """Return how to start a process. None of the user's keys, proxies or config reaches it."""
        place = self.project(project)
        variables = {
            "PATH": os.defpath,
            "HOME": str(place),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "COLORTERM": "truecolor",
            "PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"),
            "LLM_USER_PATH": str(place),
            "BENCH_URL": self.url,
            "OPENAI_BASE_URL": self.url,
            "ANTHROPIC_BASE_URL": self.url.removesuffix("/v1"),
            "GOOGLE_GEMINI_BASE_URL": self.url.removesuffix("/v1"),
            "BENCH_KEY": "sk-benchmark-key-for-loopback",
        }
        return {"cwd": place, "env": variables | NO_OUTSIDE_CALLS}

    def ask_script(self, script, *arguments, project):
        """Run one of our scripts in a process of its own, and return the JSON that it prints."""
        command = [sys.executable, HERE / script, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, **self.setting(project)))


@contextmanager
def serving(*certificate):
    """Start the server, and give its address. With a certificate it speaks HTTPS."""
    command = [sys.executable, HERE / "server.py", *certificate]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http{'s' * len(certificate)}://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


@contextmanager
def open_bench(scratch, repeats, pairs):
    if not shutil.which("uv"):
        sys.exit("The peers are installed with uv, which is not on the PATH.")
    with tempfile.TemporaryDirectory() as name, serving() as url:
        folder = Path(name)
        scratch = (scratch or folder / "scratch").resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        yield Bench(scratch, folder, url, repeats, pairs)
