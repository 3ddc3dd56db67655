import pytest

from workbench import Attachment, FileError
from workbench.storage.attachments import LIMIT, load_attachment


@pytest.mark.parametrize(
    ("name", "saved", "media_type", "sent"),
    [
        ("photo.JPG", b"\xff\xd8", "image/jpeg", b"\xff\xd8"),
        ("photo.webp", b"RIFF", "image/webp", b"RIFF"),
        ("paper.pdf", b"%PDF", "application/pdf", b"%PDF"),
        ("table.csv", "\ufeffé;b\r\n".encode(), "text/plain", "é;b\n".encode()),
        ("Makefile", b"all:", "text/plain", b"all:"),
    ],
)
def test_a_file_is_media_or_text(tmp_path, name, saved, media_type, sent):
    (tmp_path / name).write_bytes(saved)
    assert load_attachment(tmp_path / name) == Attachment(media_type, sent, name=name)


def test_an_address_is_left_for_the_server_to_fetch():
    url = "https://example.com/a%20b.png?size=2"
    assert load_attachment(url) == Attachment("image/png", url=url, name="a b.png")


def test_what_cannot_be_sent_is_refused(tmp_path):
    path = tmp_path / "data.bin"
    with pytest.raises(FileError, match="No such file"):
        load_attachment(path)
    for content, message in ((b"", "is empty"), (b"\xff\x00", "not an image, sound, PDF or UTF-8")):
        path.write_bytes(content)
        with pytest.raises(FileError, match=message):
            load_attachment(path)
    with path.open("wb") as file:
        file.truncate(LIMIT + 1)
    with pytest.raises(FileError, match="limit of 20 MB"):
        load_attachment(path)


@pytest.mark.parametrize("name", ["photo.PNG", "photo"])
def test_a_picture_is_what_its_content_says(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF")
    assert load_attachment(tmp_path / name).media_type == "image/jpeg"
