"""Runs the real node as a child process, for the demo and the benchmark."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbnn_ros.ros.environment import private_network
from dbnn_ros.util.errors import DbnnError


class NodeProcess:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process, self._log = process, log

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def check(self) -> None:
        """If the node has ended, raise the last line of its log."""
        if self.process.poll() is not None:
            last = (self.log.strip().splitlines() or [f"exit status {self.process.returncode}"])[-1]
            raise DbnnError(f"the node stopped: {last.partition(']: ')[2] or last}")


def go_private() -> None:
    """Keep this process and its children on loopback, in a domain of their own."""
    os.environ.update(private_network())


@contextmanager
def running_node(parameters: Mapping[str, Any], *ros_arguments: str) -> Iterator[NodeProcess]:
    with tempfile.TemporaryDirectory(prefix="dbnn-") as folder:
        log = Path(folder, "node.log")
        options = [part for name, value in parameters.items() for part in ("-p", f"{name}:={_yaml(value)}")]
        # With -m, a model's factory would be found in the working folder, which dbnn_node does not search.
        start = (
            f"import sys; sys.path[0] = {sys.path[0]!r}; import dbnn_ros.ros.main as m; sys.exit(m.main())"
        )
        command = [sys.executable, "-c", start, "--ros-args", *options, *ros_arguments]
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        try:
            yield NodeProcess(process, log)
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _yaml(value: Any) -> str:
    return json.dumps([""] if value in ((), []) else value, ensure_ascii=False)
