"""As much of Google Cloud Storage's JSON API as gcsfs uses, on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_request(self):
        url = urlsplit(self.path)
        query, parts = dict(parse_qsl(url.query)), url.path.split("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = unquote(parts[parts.index("o") + 1]) if "o" in parts[:-1] else ""
        if parts[1] == "upload":
            status, content, headers = self.upload(query, body)
        else:
            status, content, headers = (*self.serve(name, parts[-1], query, body), {})
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        self.server.traffic += len(body) + len(content)
        self.send_response(status)
        for header in {**headers, "Content-Length": len(content)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = handle_request

    def upload(self, query, body):
        objects, sessions = self.server.objects, self.server.sessions
        if query["uploadType"] == "multipart":
            _, description, data, _ = body.split(body.partition(b"\n")[0])
            name = json.loads(description.partition(b"\n\n")[2])["name"]
            objects[name] = data.partition(b"\n\n")[2][:-1]
        elif "upload_id" not in query:
            sessions.append([json.loads(body)["name"], b""])
            return 200, b"", {"Location": f"{self.server.url}{self.path}&upload_id={len(sessions) - 1}"}
        else:
            session = sessions[int(query["upload_id"])]
            session[1] += body
            name, data = session
            if self.command == "DELETE" or self.headers["Content-Range"].endswith("*"):
                return 204 if self.command == "DELETE" else 308, b"", {"Range": f"bytes=0-{len(data) - 1}"}
            objects[name] = data
        return 200, self.describe(name), {}

    def serve(self, name, last_part, query, body):
        objects = self.server.objects
        if last_part == "compose":
            objects[name] = b"".join(objects[source["name"]] for source in json.loads(body)["sourceObjects"])
        elif not name:
            return 200, self.listing(query) if last_part == "o" else {"kind": "storage#bucket", "name": "bucket"}
        elif name not in objects:
            return 404, {"error": {"message": "Not found"}}
        elif self.command == "DELETE":
            del objects[name]
            return 204, b""
        elif query.get("alt") == "media":
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            return 200, objects[name][int(first) : int(last) + 1 if last else None]
        return 200, self.describe(name)

    def listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(self.server.objects):
            folder, slash, _ = name.removeprefix(prefix).partition("/")
            if name.startswith(prefix) and slash and query.get("delimiter"):
                folders.add(f"{prefix}{folder}/")
            elif name.startswith(prefix):
                items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def describe(self, name):
        return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": len(self.server.objects[name])}


def start_gcs():
    """Points ``gs://`` at a new, empty server. Its ``traffic`` counts the bytes of all bodies."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.url, server.objects, server.sessions, server.traffic = f"http://127.0.0.1:{server.server_port}", {}, [], 0
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false", NO_PROXY="127.0.0.1")  # that part speaks gRPC
    for protocol in ("gs", "gcs"):
        fsspec.config.conf[protocol] = {"token": "anon", "endpoint_url": server.url, "project": "test"}
    return server
