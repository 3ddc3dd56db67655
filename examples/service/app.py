"""A help desk as a web service, for any number of workers and machines. In this folder:

pip install fastapi uvicorn
DATABASE_URL=postgresql://app@127.0.0.1/desk uvicorn app:app --workers 2
curl -N 127.0.0.1:8000/chats/1 -H 'Authorization: Bearer ada-demo' --json '{"text": "Refund A-100"}'
curl 127.0.0.1:8000/approvals -H 'Authorization: Bearer staff-demo'
curl 127.0.0.1:8000/approvals/ID -H 'Authorization: Bearer staff-demo' --json '{"approved": true}'
"""

import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from workbench import Approval, Pause, Paused, WorkbenchError, load_assistant

USERS = {"ada-demo": "ada", "bob-demo": "bob", "staff-demo": "staff"}  # in place of your sign-in

database = os.environ["DATABASE_URL"]
assistant = load_assistant(
    config=Path(__file__).parent, memory_store=database, trace_store=database, pause=True
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await run_in_threadpool(assistant.close)


app = FastAPI(lifespan=lifespan)


class Message(BaseModel):
    text: str


class Decision(BaseModel):
    approved: bool
    reason: str | None = None


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if bearer.credentials not in USERS:
        raise HTTPException(401)
    return USERS[bearer.credentials]


def staff_only(user: Annotated[str, Depends(signed_in)]) -> None:
    if user != "staff":
        raise HTTPException(403)


@app.post("/chats/{number}")
async def chat(
    number: int, message: Message, user: Annotated[str, Depends(signed_in)]
) -> StreamingResponse:
    """Stream the answer as lines of JSON. A refund ends them with `paused`."""

    async def lines() -> AsyncIterator[str]:
        # The user is part of the id, so nobody can reach another's conversation.
        stream = assistant.stream(message.text, conversation=f"{user}/{number}", context=user)
        try:
            async with stream:  # which cancels the turn if the client goes away
                async for text in stream:
                    yield json.dumps({"text": text}) + "\n"
        except Paused as paused:
            yield json.dumps({"paused": paused.pause.id}) + "\n"
        except WorkbenchError as error:
            logging.warning("A turn failed: %s", error)
            yield json.dumps({"error": error.code}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/approvals", dependencies=[Depends(staff_only)])
def approvals() -> list[Pause]:
    return assistant.pauses()


@app.post("/approvals/{pause_id}", dependencies=[Depends(staff_only)])
async def decide(pause_id: str, decision: Decision) -> dict[str, str | None]:
    """Go on with the turn here, whichever worker began it."""
    waiting = {pause.id: pause for pause in await run_in_threadpool(assistant.pauses)}
    if pause_id not in waiting:
        raise HTTPException(404)
    customer = waiting[pause_id].conversation.partition("/")[0]
    answer = Approval(decision.approved, decision.reason)
    try:
        return {"text": (await assistant.resume(pause_id, answer, context=customer)).text}
    except Paused as paused:
        return {"paused": paused.pause.id}
    except WorkbenchError as error:
        if error.code == "no_pause":  # a colleague was quicker
            raise HTTPException(404) from None
        raise
