"""The one gRPC call that gcsfs makes for every bucket, served on loopback until standard input ends.

It writes its certificate to ``root.pem``, and prints its port.
"""

import concurrent.futures
import subprocess
import sys
from pathlib import Path

import grpc
from google.cloud.storage_control_v2 import StorageLayout


def _layout(_request, _context):
    return StorageLayout.serialize(StorageLayout(location_type="region", hierarchical_namespace={"enabled": True}))


if __name__ == "__main__":
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out root.pem -subj /CN=test"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    credentials = grpc.ssl_server_credentials([(Path("key.pem").read_bytes(), Path("root.pem").read_bytes())])
    methods = {"GetStorageLayout": grpc.unary_unary_rpc_method_handler(_layout)}
    service = grpc.method_handlers_generic_handler("google.storage.control.v2.StorageControl", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), handlers=[service])
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    print(port, flush=True)
    sys.stdin.read()
