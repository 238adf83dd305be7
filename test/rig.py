"""A camera and a subscriber for the real node, which runs as its own process."""

import itertools
import json
import os
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image
from std_msgs.msg import String
from support import PERIOD, TINY

from dbnn_ros.images.codec import read_output as pixels  # noqa: F401
from dbnn_ros.outputs.registry import pictures
from dbnn_ros.ros import messages
from dbnn_ros.ros.client.process import running_node
from dbnn_ros.ros.messages import ROS

QUICK = {"bundle": str(TINY), "backend": "torch", "device": "cpu", "samples": 8}
_numbers = itertools.count()


def values(array):
    status = array.status[0]
    return {"level": ord(status.level), "message": status.message} | {p.key: p.value for p in status.values}


class Rig:
    def __init__(self, namespace, process):
        self.namespace, self.process = namespace, process
        self.node = rclpy.create_node("rig", namespace=namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.got = defaultdict(list)
        self.clock = itertools.count(10**18, PERIOD)
        self._clients = {}
        self.tracebacks = 0

    def listen(self, topic, kind=Image, qos=50):
        self.node.create_subscription(kind, topic, self.got[topic].append, qos)
        return self.got[topic]

    def wait(self, done, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := done()):
            self.process.check()
            assert time.monotonic() < deadline, f"timed out; the node said:\n{self.process.log}"
            self.executor.spin_once(timeout_sec=0.02)
        return result

    def be_discovered(self):
        """Returns once the node knows every publisher and subscription that has been made here.

        DDS announces them in order, so the answer to a client that is newer still proves it.
        """
        client, asked = self.node.create_client(GetState, "dbnn/get_state"), []
        self.wait(client.service_is_ready)

        def answered():
            if not asked or time.monotonic() > asked[-1][0] + 0.5:  # An answer to an unknown client is lost.
                asked.append((time.monotonic(), client.call_async(GetState.Request())))
            return any(future.done() for _, future in asked)

        self.wait(answered)
        self.node.destroy_client(client)

    def repeat(self, action, done):
        """For what may be lost, or overtaken by the next message."""
        return self.wait(lambda: (action(), done())[1])

    def status(self, prefix=""):
        if f"dbnn/{prefix}status" not in self.got:
            self.listen(f"dbnn/{prefix}status", DiagnosticArray)
        return values(self.wait(lambda: self.got[f"dbnn/{prefix}status"])[-1])

    def wait_state(self, state, prefix=""):
        self.wait(lambda: self.status(prefix)["state"] == state)
        return self.status(prefix)

    def model_info(self):
        if "dbnn/model_info" not in self.got:
            self.listen("dbnn/model_info", String, messages.LATCHED)
        return json.loads(self.wait(lambda: self.got["dbnn/model_info"])[-1].data)

    def camera(self, topic="image", kind=Image, reliability="reliable"):
        publisher = self.node.create_publisher(kind, topic, messages.qos(reliability, 10))
        self.wait(publisher.get_subscription_count)
        self.be_discovered()
        return publisher

    def frame(self, rgb, stamp=None, frame_id="camera"):
        return ROS.image(ROS.header(next(self.clock) if stamp is None else stamp, frame_id), rgb, "rgb8")

    def send(self, camera, message, prefix=""):
        """Publish, and return the status of that frame once its outputs have come too."""

        def settled(status):
            return sum(int(status[key]) for key in ("published", "refused", "dropped"))

        before, statuses = self.status(prefix), self.got[f"dbnn/{prefix}status"]
        images = [got for topic, got in self.got.items() if topic.rpartition("/")[2] in pictures()]
        seen, lengths = len(statuses), [len(got) for got in images]
        camera.publish(message)
        status = self.wait(
            lambda: next((s for s in map(values, statuses[seen:]) if settled(s) > settled(before)), None)
        )
        if status["state"] != "refused" and not prefix:
            self.wait(lambda: all(len(got) > length for got, length in zip(images, lengths, strict=True)))
        return status

    def call(self, kind, name, request):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, f"dbnn/{name}")
            self.wait(self._clients[name].service_is_ready)
            self.be_discovered()
        future = self._clients[name].call_async(request)
        self.wait(future.done)
        return future.result()

    def set(self, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call(SetParameters, "set_parameters", request).results[0]

    def transition(self, label):
        request = ChangeState.Request()
        request.transition.label = label
        return self.call(ChangeState, "change_state", request).success


@contextmanager
def rig(*ros_arguments, base=QUICK, private_tf=True, **parameters):
    """Each node has a namespace of its own, so that no test hears another's."""
    namespace = f"/t{os.getpid()}_{next(_numbers)}"
    remaps = ["-r", f"__ns:={namespace}"]
    for topic in ("/diagnostics", "/tf", "/tf_static") if private_tf else ("/diagnostics",):
        remaps += ["-r", f"{topic}:={namespace}{topic}"]
    with ExitStack() as stack:
        process = stack.enter_context(running_node(base | parameters, *remaps, *ros_arguments))
        rclpy.init(args=[])
        stack.callback(rclpy.try_shutdown)
        made = Rig(namespace, process)
        stack.callback(made.node.destroy_node)
        yield made
        assert process.log.count("Traceback") == made.tracebacks, process.log
