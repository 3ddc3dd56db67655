"""Check that the project resolves beside other packages, and from wheels alone on each platform.

Nothing is installed. `.ci/beside` installs for real.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

NEIGHBOURS = ("litellm", "transformers", "crewai", "instructor")
MAC, WINDOWS, LINUX = "darwin", "win32", "linux"
# uv's name, sys.platform, the machine, macOS's version, Python's, and what has no wheel there.
PLATFORMS = (
    ("x86_64-apple-darwin", MAC, "x86_64", 12, "3.12", {"xllamacpp"}),
    ("x86_64-apple-darwin", MAC, "x86_64", 15, "3.13", set()),
    ("x86_64-apple-darwin", MAC, "x86_64", 15, "3.14", {"onnxruntime"}),
    ("aarch64-apple-darwin", MAC, "arm64", 12, "3.13", {"xllamacpp", "onnxruntime"}),
    ("aarch64-apple-darwin", MAC, "arm64", 13, "3.11", set()),
    ("aarch64-apple-darwin", MAC, "arm64", 13, "3.14", {"onnxruntime"}),
    ("aarch64-apple-darwin", MAC, "arm64", 15, "3.14", set()),
    ("x86_64-pc-windows-msvc", WINDOWS, "AMD64", 0, "3.13", set()),
    ("aarch64-manylinux_2_28", LINUX, "aarch64", 0, "3.14", set()),
)
PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def resolve(requirements, *flags, **variables):
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-config", "--no-header"]
    command += ["--no-annotate", "--python", sys.executable, *flags]
    text, env = "\n".join(requirements), {**os.environ, **variables}
    ran = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
    if ran.returncode:
        raise LookupError(ran.stderr[:2000])
    return dict(line.split("==") for line in ran.stdout.split())


def beside(neighbour):
    """Neither it nor anything that it brings may have to change its version."""
    alone = resolve([neighbour])
    resolve([*PROJECT["dependencies"], *map("==".join, alone.items())])
    return f"{neighbour} {alone[neighbour]}"


def on_platform(target, system, machine, macos, python, missing):
    # uv knows no platform_release for another machine, so the markers are read here.
    environment = {
        "sys_platform": system,
        "platform_machine": machine,
        "platform_release": f"{macos + 9}.6.0" if macos else "10",
        "python_version": python,
    }
    wanted = [
        f"{item.name}{item.specifier}"
        for item in map(Requirement, PROJECT["dependencies"])
        if not item.marker or item.marker.evaluate(environment)
    ]
    flags = "--python-platform", target, "--python-version", python, "--only-binary", ":all:"
    found = resolve(wanted, *flags, MACOSX_DEPLOYMENT_TARGET=f"{macos or 13}.0")
    needed = {"xllamacpp", "onnxruntime"} | ({"tzdata"} if system == WINDOWS else set())
    if (absent := needed - found.keys()) != missing:
        raise LookupError(f"It lacks {sorted(absent)}, and should lack {sorted(missing)}.")
    return f"{target}{f', macOS {macos}' if macos else ''}, Python {python}"


failed = False
checks = [(beside, [name]) for name in NEIGHBOURS] + [(on_platform, row) for row in PLATFORMS]
for check, arguments in checks:
    try:
        print("ok", check(*arguments))
    except LookupError as error:
        failed = True
        print("FAILED", *arguments, error)
sys.exit(failed)
