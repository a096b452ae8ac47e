"""Fork a command's local jobs from a process that has already imported numpy, h5py and pandas.

Those imports take most of a small job's time. The rules' commands are unchanged, except that their
interpreter is a client that hands its arguments and streams to the server.
"""

import atexit
import functools
import json
import os
import runpy
import shutil
import socket
import sys
import tempfile
from pathlib import Path

ADDRESS_VARIABLE = "TEST_JOB_SERVER"
MAX_REQUEST_BYTES = 1 << 17
CLIENT = f"""#!{sys.executable} -IS
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(os.environ["{ADDRESS_VARIABLE}"])
request = json.dumps([sys.argv[sys.argv.index("-m") + 1 :], dict(os.environ), os.getcwd()])
socket.send_fds(connection, [request.encode()], [0, 1, 2])
sys.exit(int(connection.recv(16)))
"""


@functools.cache
def write_client():
    """Return the path of the client, which stays the same since Snakemake compares parameters."""
    directory = tempfile.mkdtemp(prefix="job-client-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    path = Path(directory, "python")
    path.write_text(CLIENT)
    path.chmod(0o755)
    return path


def start_server(client_path):
    """Fork the server, make this process's rules use it, and return its process ID."""
    from goldrun.jobs.workflow.rule_inputs import RuleInputs

    address = os.environ[ADDRESS_VARIABLE] = f"{client_path}-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        server_pid = os.fork()
        while not server_pid:
            with listener.accept()[0] as connection:
                if not os.fork():
                    _serve_request(connection)
    RuleInputs.python = str(client_path)
    return server_pid


def _serve_request(connection):
    """Run the requested job in a child process, send its exit status, and exit."""
    request, descriptors, *_ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
    if job_pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(job_pid, 0)[1])
        connection.send(b"%d" % status)
        os._exit(0)
    sys.argv, environment, directory = json.loads(request)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
    # The inherited streams assume a seekable file, and the job may write to a pipe.
    sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, closefd=False) for number in (1, 2))
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)  # a job that completes exits by itself
