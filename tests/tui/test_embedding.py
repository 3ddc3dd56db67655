"""The chat while its documents are not yet embedded."""

import threading

import pytest

from tests.support.documents import HANDBOOK, embeddings_reply, write_files
from tests.support.screens import chatting, write_project
from tests.support.server import says, serve

ASSISTANT = 'documents = ["docs"]\nembedder = "vectors"\ntop_k = 1'


@pytest.fixture
def released():
    released = threading.Event()
    yield released
    released.set()


@pytest.fixture
def project(tmp_path, released):
    def answer(request):
        if "messages" in request:
            return says("Fine.")
        released.wait(60)
        return embeddings_reply(request)

    with serve(otherwise=answer) as server:

        def write(files=None, keys=""):
            write_files(tmp_path, HANDBOOK | (files or {}))
            model = f'[models.vectors]\nbase_url = "{server.url}"\nmodel = "e"\n{keys}'
            return write_project(tmp_path, server.url, ASSISTANT, model)

        yield write


async def test_esc_chooses_keywords_for_one_turn_and_the_next_waits(project, released):
    async with chatting(project({"docs/prod.env": "A=b"})) as user:
        await user.enters("refunds")
        await user.sees("Esc searches by keyword")
        await user.press("escape")
        await user.rests()
        assert "Searched by keyword only" in user.reads("Transcript")
        assert "docs/prod.env was not searched" in user.reads("Transcript")
        assert "refunds.md:1" in user.reads("SourcesPane")

        await user.enters("kitten")
        await user.sees("Esc searches by keyword")
        released.set()
        await user.rests()
        assert "office.txt:1" in user.reads("SourcesPane")


async def test_ctrl_c_stops_a_turn_that_waits_for_embeddings(project):
    async with chatting(project()) as user:
        await user.enters("refunds")
        await user.sees("Esc searches by keyword")
        await user.press("ctrl+c")
        await user.rests()
        assert user.screen.inspector.turn.root.status == "cancelled"


async def test_the_chat_asks_before_it_embeds_much_on_a_paid_server(project, released):
    released.set()
    book = "# Part\n\nText.\n\n" * 501
    async with chatting(project({"docs/book.md": book}, "prices = { input = 1 }")) as user:
        for answer, pane, words in [("n", "Transcript", "Run"), ("y", "SourcesPane", "office.txt")]:
            await user.enters("kitten")
            await user.sees("Embed them now?")  # the first turn's error names the passages too
            assert "505 passages" in user.reads()
            await user.enters(answer)
            await user.rests()
            assert words in user.reads(pane)
