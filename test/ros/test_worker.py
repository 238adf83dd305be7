import threading

import pytest

pytest.importorskip("rclpy")

from dbnn_ros.ros.worker import Worker


class AlwaysWaiting:
    due = 0.0

    def __init__(self, turns, enough):
        self.turns, self.enough = turns, enough

    def process(self):
        self.turns.append(self)
        if len(self.turns) >= 30:
            self.enough.set()


def test_busy_cameras_take_turns():
    turns, enough = [], threading.Event()
    cameras = [AlwaysWaiting(turns, enough) for _ in range(3)]
    worker = Worker(cameras, threading.Condition())
    assert enough.wait(60)
    worker.stop()
    assert turns[:30] == cameras * 10
