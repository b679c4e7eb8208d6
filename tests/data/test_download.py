"""Downloads, against a loopback server that the test start_offsets."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from cmst_utils.common.errors import CmstError
from cmst_utils.data.preparation import download


class ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = 0
        if self.path != "/set.zip":
            return self.send_error(404)
        if server.supports_ranges and self.headers["If-Range"] == server.etag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        server.start_offsets.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.body) - start))
        self.send_header("ETag", server.etag)
        self.end_headers()
        self.wfile.write(server.body[start : server.end_offset])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(builder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), ArchiveHandler) as server:
        archive = shutil.make_archive(builder.root / "set", "zip", builder.write_yolo("published"))
        server.body = Path(archive).read_bytes()
        server.etag = '"1"'
        server.supports_ranges = True
        server.end_offset = None
        server.start_offsets = []
        server.url = f"http://127.0.0.1:{server.server_port}/set.zip"
        monkeypatch.setattr(download, "ARCHIVES", {"msrs": (server.url,)})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_downloads_dataset_once(builder, server):
    for _ in range(2):
        assert builder.count_frames(builder.prepare(download="msrs")) == [4, 1, 2]
    assert server.start_offsets == [0]


def test_downloads_color_source_from_url(builder, server):
    color = {"path": builder.root / "fetched", "download": server.url}
    assert len(builder.prepare(builder.write_yolo(), color=color).color) == 4


@pytest.mark.parametrize(
    ("change", "start"), [({}, 1000), ({"supports_ranges": False}, 0), ({"etag": '"2"'}, 0)]
)
def test_resumes_interrupted_download_if_supported(builder, server, change, start):
    server.end_offset = 1000
    with pytest.raises(CmstError, match="Run again to resume"):
        builder.prepare(download="msrs")
    assert not (builder.root / "thermal").exists()
    vars(server).update(end_offset=None, **change)
    assert builder.count_frames(builder.prepare(download="msrs")) == [4, 1, 2]
    assert server.start_offsets == [0, start]


def test_skips_nonempty_directory(builder, server):
    note = builder.write_text("existing/note.txt", "text")
    download.download_dataset(["msrs"], note.parent)
    assert list(note.parent.iterdir()) == [note] and not server.start_offsets


def test_reports_download_errors(builder, server):
    directory = builder.root / "set"
    server.body = b"<html>Sign in</html>"
    for entry, cause in (("msrs", "not a valid ZIP"), (server.url + "x", "404"), ("mrs", "'msrs'")):
        with pytest.raises(CmstError, match=cause):
            download.download_dataset([entry], directory)
    assert not directory.exists()
