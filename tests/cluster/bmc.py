"""A Redfish service for the machines of hack/cluster, whose switches really kill and boot them.

It runs on the cluster's own network. usage: bmc.py ADDRESS PORT PASSWORD

While the file NODE.rebooting exists, the node reads On, as a real machine does through a reboot.
"""

import base64
import json
import os
import re
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

CLUSTER: str = os.environ["CLUSTER_DIR"]
VERBS: dict[tuple[str, str], str] = {("ForceOff", "on"): "kill", ("On", "off"): "boot"}


def machine(verb: str, node: str) -> str:
    command = [f"{CLUSTER}/scripts/cluster", "inside", verb, node]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Redfish(BaseHTTPRequestHandler):
    def node(self) -> str | None:
        login = base64.b64encode(f"admin:{sys.argv[3]}".encode()).decode()
        found = re.match(r"/redfish/v1/Systems/(w\d)(/reset)?$", self.path)
        if found and self.headers["Authorization"] == f"Basic {login}":
            return found[1]
        self.send_error(401)
        return None

    def reply(self, body: dict[str, object]) -> None:
        content = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self) -> None:
        if node := self.node():
            actions = {"#ComputerSystem.Reset": {"target": f"{self.path}/reset"}}
            with open(f"{CLUSTER}/state/{node}/root/etc/machine-id") as file:
                uuid = str(UUID(file.read().strip()))
            power = "On" if os.path.exists(f"{node}.rebooting") else machine("power", node).title()
            self.reply({"UUID": uuid, "PowerState": power, "Actions": actions})

    def do_POST(self) -> None:
        if node := self.node():
            wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["ResetType"]
            print(wanted, node, flush=True)
            if verb := VERBS.get((wanted, machine("power", node))):
                machine(verb, node)
            self.reply({})


def main() -> None:
    keys = f"{CLUSTER}/state/cp1/root/etc/kubernetes/pki"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{keys}/apiserver.crt", f"{keys}/apiserver.key")
    server = ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Redfish)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
