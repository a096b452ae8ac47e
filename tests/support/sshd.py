"""Real sshd servers on loopback, behind TCP proxies that drop connections."""

import getpass
import os
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from support.workspace import wait_until

LOOPBACK = "127.0.0.1"
SERVER_CONFIG = """
ListenAddress {address}:{port}
HostKey {home}/host
AuthorizedKeysFile {home}/user.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
PermitUserRC no
SetEnv HOME={home} TMPDIR={home}/tmp "PATH={path}"
"""
CLIENT_CONFIG = """
Host {name}
    HostName {address}
    Port {port}
    User {user}
    IdentityFile {home}/user
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias board
    UserKnownHostsFile {home}/known_hosts
    KexAlgorithms curve25519-sha256
    BatchMode yes
    ControlMaster auto
    ControlPath {home}/ctl
    ControlPersist 10
"""


class DisconnectingProxy(socketserver.ThreadingTCPServer):
    """Forward to `port`, and close each connection once its client has sent `byte_limit` bytes."""

    daemon_threads = True

    def __init__(self, port, byte_limit):
        super().__init__((LOOPBACK, 0), None)
        self.port, self.byte_limit, self.cuts = port, byte_limit, 0

    def finish_request(self, client, _):
        with socket.create_connection((LOOPBACK, self.port)) as upstream:
            arguments = (upstream, client, float("inf"))
            threading.Thread(target=self._forward, args=arguments, daemon=True).start()
            self._forward(client, upstream, self.byte_limit)

    def _forward(self, source, sink, remaining_bytes):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while content := source.recv(65536):
                remaining_bytes -= len(content)
                if remaining_bytes <= 0:
                    self.cuts += 1
                    break
                sink.sendall(content)
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def board(name, home, program_directory, byte_limit):
    """Start an sshd, and yield its ssh config entry and its proxy.

    `program_directory` is prepended to the server's PATH.
    """
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd or not shutil.which("ssh"):
        pytest.skip("needs OpenSSH's server and client")
    (home / "tmp").mkdir(parents=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / key], check=True)
    (home / "known_hosts").write_text(f"board {(home / 'host.pub').read_text()}")
    with socket.create_server((LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
    fields = {"address": LOOPBACK, "home": home, "name": name, "user": getpass.getuser()}
    (home / "config").write_text(
        SERVER_CONFIG.format(port=port, path=f"{program_directory}:/usr/bin:/bin", **fields)
    )
    log = home / "log"
    log.touch()
    command = [sshd, "-D", "-f", home / "config", "-E", log]
    with subprocess.Popen(command) as server, DisconnectingProxy(port, byte_limit) as proxy:
        try:
            wait_until(lambda: "listening" in log.read_text() or server.poll() is not None)
            if server.poll() is not None:
                pytest.skip(f"sshd does not start: {log.read_text()}")
            threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
            yield CLIENT_CONFIG.format(port=proxy.server_address[1], **fields), proxy
            proxy.shutdown()
        finally:
            server.terminate()
