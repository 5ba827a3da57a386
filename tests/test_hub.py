"""Downloading weights by name, from a mock Hugging Face server on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROGRAM = """
from pathlib import Path
from icoterra import InputError
from icoterra.pipeline.download import download_from_hub
for name, sha256 in (("our/resnet", "{sha256}"), ("our/resnet", "0" * 64), ("our/nothing", None)):
    try:
        print(download_from_hub(name, Path(str(sha256)), sha256).read_text())
    except InputError as error:
        print(error)
"""


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path.startswith("/our/resnet/resolve/") else 404)
        for header in {"ETag": '"abc"', "X-Repo-Commit": "1" * 40, "Content-Length": "7"}.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


def test_a_model_is_fetched_by_name_and_verified(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        program = PROGRAM.format(sha256=hashlib.sha256(b"weights").hexdigest())
        output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
        server.shutdown()
    content, checksum_error, download_error = output.splitlines()
    assert content == "weights"
    assert "our/resnet has SHA-256" in checksum_error
    assert download_error.startswith("Cannot get model.safetensors of our/nothing")
