import gzip
import hashlib
import logging
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import earthaccess
import pytest
import requests

from icoterra import InputError
from icoterra.pipeline import download, layout
from icoterra.pipeline.download import download_file
from icoterra.pipeline.project import init_project
from icoterra.pipeline.sources import open_source
from icoterra.pipeline.stage import run_stage

BODY = bytes(range(256)) * 9000
SHA256 = hashlib.sha256(BODY).hexdigest()
RECORDS = Path(__file__).parents[2] / "data"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A local HTTP server that sends each of `responses` in turn, and then the complete `body`."""
    state = SimpleNamespace(responses=[], requested_paths=[], body=BODY)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requested_paths.append(self.path)
            response = state.responses.pop(0) if state.responses else 200
            self.send_response(response if isinstance(response, int) else 200)
            self.send_header("Content-Type", "text/html" if response == "html" else "application/octet-stream")
            self.send_header("Location", "/signed?token=SECRET")
            if response == "encoded":
                self.send_header("Content-Encoding", "gzip")
            if response != "no length":
                self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            with suppress(ConnectionError):  # the client disconnects from a response that it rejects
                self.wfile.write(state.body[: 1000 if response == "truncated" else None])

        def log_message(self, *_):
            pass

    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        yield state
        http.shutdown()


def test_download_is_retried_and_then_cached(server):
    server.responses = [503, "truncated"]
    for _ in range(2):
        assert download_file(server.url, Path("file"), SHA256).read_bytes() == BODY
    assert len(server.requested_paths) == 3


@pytest.mark.parametrize(
    ("responses", "sha256", "message"),
    [
        (["truncated"] * 3, None, "Cannot download"),
        ([404], None, "HTTP 404"),
        (["html"], None, "web page"),
        (["no length"], None, "no Content-Length"),
        ([], "0" * 64, SHA256),
    ],
)
def test_a_failed_download_leaves_no_file(server, responses, sha256, message):
    server.responses = list(responses)
    with pytest.raises(InputError, match=message):
        download_file(server.url, Path("file"), sha256)
    assert list(Path().iterdir()) == []


def test_the_first_download_sets_the_checksum(server):
    download_file(server.url, Path("file")).write_bytes(b"damaged")
    assert download_file(server.url, Path("file")).read_bytes() == BODY
    Path("file").unlink()
    server.body = b"\0changed"
    with pytest.raises(InputError, match=f"not {SHA256}"):
        download_file(server.url, Path("file"))


def test_content_encoding_is_decoded_except_for_gz_files(server):
    server.responses = ["encoded"] * 2
    server.body = gzip.compress(BODY)
    assert download_file(server.url, Path("file.nc.gz")).read_bytes() == server.body
    assert download_file(server.url, Path("file.nc")).read_bytes() == BODY


def test_the_cru_record_fetches_only_the_decades_in_use(server):
    Path("cru.yaml").write_text((RECORDS / "cru_ts.yaml").read_text().replace("https://crudata.uea.ac.uk", server.url))
    source = open_source("cru.yaml", [], range(1989, 2019))
    decades = ("1981.1990", "1991.2000", "2001.2010", "2011.2020")
    expected = [f"cru_ts4.07.{decade}.{name}.dat.nc.gz" for decade in decades for name in ("tmp", "pre", "pet")]
    assert [path.name for path in source.paths] == expected


def test_earthdata_secrets_are_never_shown(server, monkeypatch, capsys, caplog):
    granule = SimpleNamespace(data_links=lambda: [f"{server.url}/MCD12C1.A2021001.061.hdf"])

    def log_in(strategy):
        logging.getLogger("earthaccess.auth").info("SECRET has logged in")
        return SimpleNamespace(authenticated=True)

    monkeypatch.setattr(earthaccess, "login", log_in)
    monkeypatch.setattr(earthaccess, "search_data", lambda **query: [granule] * ("A2021001" in query["granule_name"]))
    monkeypatch.setattr(earthaccess, "get_requests_https_session", requests.Session)
    caplog.set_level(logging.INFO)
    server.responses = [302, 503, 302, 403]
    with pytest.raises(InputError, match="HTTP 403") as error_info:
        open_source(str(RECORDS / "mcd12c1.yaml"), [], [2021])
    assert open_source(str(RECORDS / "mcd12c1.yaml"), [], [2021]).get_single_path().read_bytes() == BODY
    with pytest.raises(InputError, match="no MCD12C1 for 2031"):
        open_source(str(RECORDS / "mcd12c1.yaml"), [], [2021, 2031])
    assert "/signed?token=SECRET" in server.requested_paths
    assert "SECRET" not in f"{error_info.value}{capsys.readouterr()}{caplog.text}"


def test_missing_data_never_falls_back_to_the_demo():
    with pytest.raises(InputError, match=r"nowhere\.zip does not exist"):
        open_source("nowhere.zip", ["digits"])


def test_precomputed_normals_use_the_cover_of_the_last_configured_period(planet, tmp_path, monkeypatch):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    layout.NORMALS_FILE.parent.mkdir(parents=True)
    planet[0].assign_coords(period=[0]).to_netcdf(layout.NORMALS_FILE)

    def raise_with_years(location, builtins, years):
        raise InputError(str(years))

    monkeypatch.setattr("icoterra.pipeline.stages.land_cover.open_source", raise_with_years)
    run_stage("fingerprints")
    with pytest.raises(InputError, match=r"\[2021\]"):
        run_stage("land_cover")


@pytest.mark.parametrize(
    "page", [b"Service unavailable\n", b'{"error": "quota"}', gzip.compress(b"Try later", mtime=0)]
)
def test_an_error_page_is_rejected_and_a_cached_one_is_replaced(server, page):
    server.body = page
    with pytest.raises(InputError, match="page of text"):
        download_file(server.url, Path("file.gz"))
    assert list(Path().iterdir()) == []
    Path("file.gz").write_bytes(page)  # as 0.2.0 left it
    Path("file.gz.sha256").write_text(hashlib.sha256(page).hexdigest())
    server.body = BODY
    assert download_file(server.url, Path("file.gz")).read_bytes() == BODY
