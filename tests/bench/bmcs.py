"""The Redfish service of many machines. usage: bmcs.py PORT CERTIFICATE KEY DIRECTORY

DIRECTORY/NAME holds a machine's power, and NAME.uuid its UUID. Where NAME is a FIFO, its BMC hangs.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Redfish(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        machine = Path(sys.argv[4], self.path.rsplit("/", 1)[1])
        system = {"PowerState": machine.read_text().title(), "UUID": machine.with_suffix(".uuid").read_text()}
        content = json.dumps(system).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2], sys.argv[3])
    server = Server(("127.0.0.1", int(sys.argv[1])), Redfish)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
