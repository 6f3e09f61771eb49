"""Runs one of ClusterLabs' fence agents with a strict reading of its machine's power.

On their own, these agents say Off of a machine that can resume, and fail on one that is stopping. Here Off means that the
machine's memory is gone, and every other state is On. A machine that is not found is an error.
"""

import sys

# The working directory must not supply a module.
sys.path = [entry for entry in sys.path if entry]

import os
import re
import shlex
from typing import Any, Callable, Dict, NoReturn
from urllib.parse import quote

Options = Dict[str, Any]
agent: Dict[str, Any] = {"__name__": "agent"}


def fail(cause: str) -> NoReturn:
    sys.exit("Failed: " + cause)


def not_found(options: Options) -> NoReturn:
    fail("there is not exactly one machine for the plug " + options["--plug"])


def aws_is_off(ec2: Any, options: Options) -> bool:
    wanted = [{"Name": "instance-id", "Values": [options["--plug"]]}]
    found = [it for it in ec2.instances.filter(Filters=wanted) if it.id == options["--plug"]]
    if len(found) != 1:
        not_found(options)
    state, reason = found[0].state["Name"], (found[0].state_reason or {}).get("Code")
    # A guest or the Spot service can hibernate an instance too, under the reasons that a shutdown has.
    can_hibernate = (found[0].hibernation_options or {}).get("Configured", False)
    was_shut_down = reason == "Client.UserInitiatedShutdown" if can_hibernate else reason != "Client.UserInitiatedHibernate"
    return bool(state == "terminated" or (state == "stopped" and was_shut_down))


def aws_switch(ec2: Any, options: Options) -> None:
    """The agent's own asks the metadata service for its instance, which a pod cannot reach, and then does nothing."""
    instance = ec2.Instance(options["--plug"])
    if options["--action"] == "off":
        instance.stop(Force=True)
    else:
        instance.start()


def pve_is_off(_: None, options: Options) -> bool:
    def get(path: str) -> Any:
        return (agent["send_cmd"](options, path) or {}).get("data")

    # The cluster's list says where a machine is, and only that host knows its state.
    found = [it for it in get("cluster/resources?type=vm") or [] if str(it["vmid"]) == options["--plug"]]
    if len(found) != 1:
        not_found(options)
    options["--pve-node"], options["--vmtype"] = found[0]["node"], found[0]["type"]
    machine = get("nodes/{node}/{type}/{vmid}/status/current".format(**found[0]))
    if not machine:
        fail("cannot connect to the machine's host")
    # A machine that is hibernated, migrating or being restored is stopped, and has a lock.
    return bool(machine["status"] == "stopped" and not machine.get("lock"))


def vmware_rest_is_off(session: Any, options: Options) -> bool:
    found = agent["send_command"](session, "vcenter/vm?filter.names=" + quote(options["--plug"], safe=""))["value"]
    if len(found) != 1:
        not_found(options)
    options["id"] = found[0]["vm"]
    return bool(found[0]["power_state"] == "POWERED_OFF")


def virsh_is_off(shell: Any, options: Options) -> bool:
    sudo = options["--sudo-path"] + " " if "--use-sudo" in options else ""
    shell.sendline("LC_ALL=C " + sudo + "virsh domstate --reason " + shlex.quote(options["--plug"]))
    shell.log_expect(options["--command-prompt"], int(options["--shell-timeout"]))
    state = re.search(r"\b(running|idle|paused|in shutdown|shut off|crashed|pmsuspended) \((.*)\)", shell.before)
    if not state:
        not_found(options)
    # For any other reason it may be saved, or run on another host.
    return bool(state[1] == "shut off" and state[2] in ("shutdown", "destroyed", "crashed"))


def check_host_key() -> None:
    """The agent's own login accepts any host."""
    login = agent["fence_login"]

    def strict(options: Options) -> Any:
        flags = ["-o", "StrictHostKeyChecking=yes"]
        if "SSH_KNOWN_HOSTS" in os.environ:
            flags += ["-o", shlex.quote("UserKnownHostsFile=" + os.environ["SSH_KNOWN_HOSTS"])]
        options["--ssh-options"] = " ".join([*flags, options["--ssh-options"]])
        return login(options)

    agent["fence_login"] = strict


def share_authorities() -> None:
    """libcurl reads no variable for them."""
    pycurl = agent["pycurl"]
    plain = pycurl.Curl

    def with_authorities() -> Any:
        curl = plain()
        curl.setopt(pycurl.CAINFO, os.environ["REQUESTS_CA_BUNDLE"])
        return curl

    pycurl.Curl = with_authorities


def main() -> None:
    del sys.argv[0]
    with open(sys.argv[0], "rb") as source:
        exec(compile(source.read(), sys.argv[0], "exec"), agent)
    name = os.path.basename(sys.argv[0]).split(".")[0]
    readings: Dict[str, Callable[[Any, Options], bool]] = {
        "fence_aws": aws_is_off,
        "fence_pve": pve_is_off,
        "fence_virsh": virsh_is_off,
        "fence_vmware_rest": vmware_rest_is_off,
    }
    is_off = readings[name]
    # An agent that is built otherwise would go on with its own reading.
    if "get_power_status" not in agent["main"].__code__.co_names:
        fail("this version of " + name + " cannot be adapted")
    agent["get_power_status"] = lambda connection, options: "off" if is_off(connection, options) else "on"
    if name == "fence_aws":
        agent["set_power_status"] = aws_switch
    elif name == "fence_virsh":
        check_host_key()
    elif "REQUESTS_CA_BUNDLE" in os.environ:
        share_authorities()
    # It would list every machine of the cluster at each start.
    agent["get_outlet_list"] = lambda *_: None
    agent["main"]()


main()
