"""Asks a Service ten times a second, and prints when each request that failed was sent. usage: client.py ADDRESS"""

import socket
import sys
import threading
import time

EVERY: float = 0.1
PATIENCE: float = 1.0


def ask(address: str) -> None:
    sent = time.time()
    try:
        with socket.create_connection((address, 80), timeout=PATIENCE) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if connection.recv(4) == b"HTTP":
                return
    except OSError:
        pass
    sys.stdout.write(f"{sent}\n")
    sys.stdout.flush()


def main() -> None:
    while True:
        threading.Thread(target=ask, args=(sys.argv[1],), daemon=True).start()
        time.sleep(EVERY)


if __name__ == "__main__":
    main()
