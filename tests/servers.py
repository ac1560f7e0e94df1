"""Servers on loopback for the tests and the benchmark of object stores: a real S3 server, and a faulty web server."""

import contextlib
import gzip
import http.client
import json
import re
import socket
import struct
import subprocess
import threading
import time
import zlib
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

HOST = "127.0.0.1"
KEY, SECRET = "made-up-key", "made-up-secret"
# Without these, the clients would read the user's own files and ask a metadata service.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "AWS_DEFAULT_REGION": "us-east-1",
    "NO_GCE_CHECK": "true",
    # Its gRPC client cannot be pointed at a mock.
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "NO_PROXY": HOST,
    "no_proxy": HOST,
}


def s3_options(port, **more):
    return {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{HOST}:{port}", **more}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def seaweed(folder, bucket):
    """Runs SeaweedFS with one bucket, and gives the port of its S3 gateway."""
    import s3fs

    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=16", "-volume.minFreeSpace=0"),
        *("-s3", f"-s3.ip.bind={HOST}", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 90
            while True:
                try:
                    socket.create_connection((HOST, ports["s3.port"])).close()
                    fs = s3fs.S3FileSystem(**s3_options(ports["s3.port"]))
                    with contextlib.suppress(FileExistsError):
                        fs.mkdir(bucket)
                    fs.pipe(f"{bucket}/.ready", b"ready" * 1000)
                    break
                except OSError:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"SeaweedFS did not start:\n{(folder / 'log').read_text()}") from None
                    time.sleep(0.2)
            yield ports["s3.port"]
        finally:
            server.kill()


class Faulty(ThreadingHTTPServer):
    """Serves `objects`, or is a proxy for another port.

    Attributes:
        faults: What happens to the next requests, in turn: a status, "reset", "short" (the connection closes halfway
            through the body), "less" (a sound reply with half of the range), "stall", or None for nothing.
        answer: If set, what gives the status, headers and body in the server's place, from the request.
        log: The method, path and bytes of body of each request.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream=None, delay=0.0):
        super().__init__((HOST, 0), _Handler)
        self.upstream, self.delay, self.port = upstream, delay, self.server_address[1]
        self.objects, self.faults, self.log = {}, deque(), []
        self.ranges = self.tags = self.lengths = True
        self.answer = None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def put(self, name, data):
        self.objects[f"/{name}"] = data, f'"{zlib.crc32(data)}"'
        return f"http://{HOST}:{self.port}/{name}"

    @property
    def sent(self):
        return sum(size for *_, size in self.log)


def ranged(request, data, **headers):
    """An `answer` with the part of the data that the request asks for."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
    last = min(last, len(data) - 1)
    return 206, {**headers, "Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]


def _json(value, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class GoogleBucket:
    """An `answer` that is Cloud Storage's JSON API, for one bucket. With `versioned`, it keeps old generations."""

    def __init__(self):
        self.live, self.generations, self.versioned = {}, [None], False

    def put(self, name, data, **metadata):
        self.live[name] = {"name": name, "size": str(len(data)), "generation": str(len(self.generations)), **metadata}
        self.generations.append(data)

    def __call__(self, request):
        url = urlsplit(request.path)
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        if not name:
            return _json(
                {"items": [item for key, item in self.live.items() if key.startswith(query.get("prefix", ""))]}
            )
        item = self.live.get(name)
        if item is None or (query.get("generation", item["generation"]) != item["generation"] and not self.versioned):
            return _json({"error": {"code": 404, "message": "No such object"}}, 404)
        if query.get("alt") != "media":
            return _json(item)
        data = self.generations[int(query.get("generation", item["generation"]))]
        if item.get("contentEncoding") != "gzip":
            return ranged(request, data)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return ranged(request, data, Content_Encoding="gzip")
        return 200, {}, gzip.decompress(data)


class HubRepository:
    """An `answer` that is the Hugging Face Hub, for one flat repository. Each of `commits` is a dict of files."""

    def __init__(self):
        self.commits = []

    def __call__(self, request):
        path = unquote(urlsplit(request.path).path)
        named = re.search("/([0-9]{40})", path)
        files = self.commits[int(named[1]) if named else -1]
        entries = [{"type": "file", "path": k, "size": len(v), "oid": str(zlib.crc32(v))} for k, v in files.items()]
        if "/resolve/" in path:
            return ranged(request, files[path.rpartition("/")[2]])
        if "/paths-info/" in path:
            return _json([entry for entry in entries if entry["path"] in request.body.decode()])
        return _json(entries if "/tree/" in path else {"id": "me/set", "sha": f"{len(self.commits) - 1:040}"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def log_message(self, *arguments):
        pass

    def _forward(self, body):
        self.upstream = self.upstream or http.client.HTTPConnection(HOST, self.server.upstream)
        self.upstream.request(self.command, self.path, body, dict(self.headers))
        reply = self.upstream.getresponse()
        return reply.status, {k: v for k, v in reply.getheaders() if k != "Transfer-Encoding"}, reply.read()

    def _serve(self, fault):
        path = unquote(urlsplit(self.path).path)
        if path.endswith("/"):
            links = "".join(f'<a href="{name}">file</a>' for name in self.server.objects if name.startswith(path))
            return 200, {"Content-Type": "text/html"}, links.encode()
        if path not in self.server.objects:
            return 404, {}, b""
        data, tag = self.server.objects[path]
        headers = {"ETag": tag} if self.server.tags else {}
        if not (self.server.ranges and "Range" in self.headers):
            return 200, headers, data
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(data):
            return 416, headers, b""
        last = min(last, len(data) - 1)
        last = (first + last) // 2 if fault == "less" else last
        return 206, {**headers, "Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]

    def _answer(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            fault = server.faults.popleft()
        except IndexError:
            fault = None
        if fault in ("reset", "stall"):
            server.log.append((self.command, self.path, 0))
            server.closing.wait(30 if fault == "stall" else 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        time.sleep(server.delay)
        if isinstance(fault, int):
            status, headers, body = fault, {}, b""
        elif server.answer:
            self.body = sent
            status, headers, body = server.answer(self)
        else:
            status, headers, body = self._forward(sent) if server.upstream else self._serve(fault)
        server.log.append((self.command, self.path, len(body)))
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body), **headers} if server.lengths else headers).items():
            self.send_header(name, value)
        if not server.lengths:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if fault == "short" else body)
        self.close_connection = self.close_connection or fault == "short"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer
