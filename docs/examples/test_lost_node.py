"""Needs nodepulse and kubectl on PATH, and in KUBECONFIG a control plane that has no nodes."""

import json
import subprocess
import unittest


def kubectl(command: str) -> None:
    subprocess.run(["kubectl", *command.split()], check=True)


class LostNode(unittest.TestCase):
    def setUp(self) -> None:
        command = ["nodepulse", "sim", "--nodes=3", "--run-all-pods", "--renew-interval=1s"]
        sim = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(sim.terminate)
        self.assertEqual(json.loads(sim.stdout.readline())["event"], "ready")

    def test_a_pod_on_a_lost_node_is_no_longer_ready(self) -> None:
        kubectl('run web --image=web --overrides={"spec":{"nodeName":"sim-1"}}')
        kubectl("wait pod/web --for=condition=Ready --timeout=2m")
        kubectl("annotate node sim-1 nodepulse.io/fault=stall")
        kubectl("wait pod/web --for=condition=Ready=False --timeout=2m")


if __name__ == "__main__":
    unittest.main()
