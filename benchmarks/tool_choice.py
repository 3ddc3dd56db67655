"""How often the starter assistant picks the right tool, or none.

    uv run python benchmarks/tool_choice.py [--model NAME]

Each question opens a new conversation of the starter project, with its prompt and its documents.
The turn is stopped as soon as the model has chosen, so no tool runs.
"""

import argparse
import asyncio
import os
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

from workbench.core.chat import ChatResponse
from workbench.core.events import Ended, Event, Started
from workbench.core.messages import ToolCall
from workbench.core.overrides import Overrides
from workbench.core.payloads import ChatOutput, InferenceInput
from workbench.project.conversation import Conversation
from workbench.project.project import Project

HERE = Path(__file__).parent
TOOL_OF_LABEL = {"calculate": "calculator"}  # the cases are older than the tool's name


async def first_call(project: Project, model: str, question: str) -> ToolCall | None:
    chosen: asyncio.Future[ToolCall | None] = asyncio.get_running_loop().create_future()

    def watch(event: Event) -> None:
        match event:
            case _ if chosen.done():
                return
            case Ended(output=ChatOutput(ChatResponse() as response)):
                chosen.set_result(next(iter(response.message.tool_calls), None))
            case Started(
                input=InferenceInput(), name="answer"
            ):  # a coached model has chosen no tool
                chosen.set_result(None)
            case _:
                return
        turn.cancel()

    turn = asyncio.create_task(
        Conversation(project, Overrides(model=model)).send(question, listener=watch)
    )
    with suppress(asyncio.CancelledError):
        if error := (await turn).error:
            raise error
    return chosen.result()


async def main(model: str) -> None:
    cases = tomllib.loads((HERE / "cases/tool_choice.toml").read_text(encoding="utf-8"))["cases"]
    project = Project.open(HERE.parent / "workbench.toml")
    right = 0
    for case in cases:
        call = await first_call(project, model, case["question"])
        is_right = (call and call.name) == TOOL_OF_LABEL.get(case.get("tool"), case.get("tool"))
        right += is_right
        made = f"{call.name} {call.arguments}" if call else "no tool"
        print(f"{'right' if is_right else 'WRONG'}  {case['question']}  ->  {made}", flush=True)
    print(f"\n{model} chose right on {right} of {len(cases)} questions.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    with tempfile.TemporaryDirectory() as home:
        os.environ["WORKBENCH_HOME"] = home
        asyncio.run(main(parser.parse_args().model))
