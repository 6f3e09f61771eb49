"""One virtual machine, as EC2, Proxmox, vCenter and virsh show it. Its state is a file, in the platform's own words.

    platforms.py serve STATE_FILE PORT CERTIFICATE KEY
    platforms.py virsh STATE_FILE ARGUMENT...
"""

import base64
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

STATE = Path(sys.argv[2])
SECRET = "correct-horse"


def ec2(headers, form):
    if "Credential=" + SECRET not in headers.get("Authorization", ""):
        return 401, "<Response><Errors><Error><Code>AuthFailure</Code></Error></Errors></Response>"
    action = form["Action"][0]
    if action != "DescribeInstances":
        assert form["InstanceId.1"] == ["100"]
        STATE.write_text({"StopInstances": "stopped Client.UserInitiatedShutdown", "StartInstances": "running"}[action])
        return 200, f"<{action}Response/>"
    state, reason, can_hibernate = (STATE.read_text().split() + ["", ""])[:3]
    instance = f"""<item><instancesSet><item><instanceId>100</instanceId><instanceState><name>{state}</name></instanceState>
        <stateReason><code>{reason}</code></stateReason>
        <hibernationOptions><configured>{"true" if can_hibernate else "false"}</configured></hibernationOptions>
        </item></instancesSet></item>"""
    is_found = state != "missing" and form["Filter.1.Value.1"] == ["100"]
    return 200, f"<R><reservationSet>{instance if is_found else ''}</reservationSet></R>"


def proxmox(path, headers, form):
    state, lock = (STATE.read_text().split() + [""])[:2]
    if path == "access/ticket" and form["password"] == [SECRET]:
        return 200, {"ticket": "ticket", "CSRFPreventionToken": "token"}
    if "PVEAuthCookie=ticket" not in headers.get("Cookie", ""):
        return 401, None
    if path == "cluster/resources?type=vm":
        return 200, [] if state == "missing" else [{"vmid": 100, "node": "host", "type": "qemu"}]
    verb = path.removeprefix("nodes/host/qemu/100/status/")
    if verb == "current":
        return (595, None) if state == "host-is-dead" else (200, {"status": state, **({"lock": lock} if lock else {})})
    STATE.write_text({"stop": "stopped", "start": "running"}[verb])
    return 200, "task"


def vcenter(path, headers):
    if path == "com/vmware/cis/session" and base64.b64decode(headers["Authorization"][6:]).endswith(SECRET.encode()):
        return 200, "session"
    if headers.get("vmware-api-session-id") != "session":
        return 401, {"messages": [{"default_message": "Authentication required."}]}
    if path == "vcenter/vm?filter.names=sim-0":
        return 200, [{"vm": "vm-1", "power_state": it} for it in STATE.read_text().split() if it != "missing"]
    STATE.write_text({"stop": "POWERED_OFF", "start": "POWERED_ON"}[path.removeprefix("vcenter/vm/vm-1/power/")])
    return 200, None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if self.path.startswith("/api2/json/"):
            code, data = proxmox(self.path.removeprefix("/api2/json/"), self.headers, form)
            body = json.dumps({"data": data})
        elif self.path.startswith("/rest/"):
            code, value = vcenter(self.path.removeprefix("/rest/"), self.headers)
            body = json.dumps({"value": value})
        else:
            code, body = ec2(self.headers, form)
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_DELETE = do_GET


def virsh(verb, *arguments):
    if STATE.read_text() == "missing":
        sys.exit(f"error: failed to get domain '{arguments[-1]}'")
    if verb == "domstate":
        print(STATE.read_text() if "--reason" in arguments else STATE.read_text().split(" (")[0], end="\n\n")
    else:
        STATE.write_text({"destroy": "shut off (destroyed)", "start": "running (booted)"}[verb])


if sys.argv[1] == "virsh":
    virsh(*sys.argv[3:])
else:
    server, tls = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[3])), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*sys.argv[4:])
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()
