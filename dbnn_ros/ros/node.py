"""The lifecycle node. Configure loads the model, activate starts the cameras, and each has its undo."""

from __future__ import annotations

import threading
from dataclasses import asdict
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from std_msgs.msg import String
from std_srvs.srv import Trigger

from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.io.self_mask import read_mounting
from dbnn_ros.io.store import Bundle
from dbnn_ros.outputs.model_info import model_info
from dbnn_ros.outputs.status import ERROR, WARN, Status
from dbnn_ros.ros import managed
from dbnn_ros.ros.bundles import in_thread, offer_save
from dbnn_ros.ros.camera import HEARTBEAT, Camera
from dbnn_ros.ros.costmap import CostmapPublisher
from dbnn_ros.ros.graph import unused_sensors
from dbnn_ros.ros.managed import Bond, guard_transitions
from dbnn_ros.ros.messages import LATCHED, ROS
from dbnn_ros.ros.parameters import Parameters
from dbnn_ros.ros.publishers import diagnostic_name
from dbnn_ros.ros.worker import Worker
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import DbnnError, SettingError
from dbnn_ros.util.memory import release_memory


class DbnnNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("dbnn")
        self.parameters = Parameters(self)
        self.failure = ""
        """Why the last configure failed."""
        self._lock = threading.Condition()
        self._segmenter: Segmenter | None = None
        self._cameras: list[Camera] = []
        self._costmap: CostmapPublisher | None = None
        self._bond = Bond(self)
        guard_transitions(self)
        self._latched: dict[str, Any] = {}
        self._worker: Worker | None = None
        self._last_worker: Worker | None = None
        self._running = ""
        """The name of the bundle in use."""
        self._loading: Any = None
        self._unused: set[str] = set()
        for problem in self.parameters.misspelt:
            self.get_logger().warning(problem)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.create_service(Trigger, "~/reset", self._on_reset)
        offer_save(
            self,
            lambda: self._segmenter.online if self._segmenter else None,
            lambda: self.parameters.node.save_folder,
        )
        # On the steady clock, so that they run while a simulation's stands still.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(HEARTBEAT / 2, self._tick, clock=steady)
        self.create_timer(managed.HEARTBEAT, self._bond.beat, clock=steady)
        self.create_timer(managed.HEARTBEAT, self._beat)  # In the time that Nav2's monitor counts in.
        self.create_timer(1.0, self._diagnose, clock=steady)
        self._own_publishers = set(self.publishers)
        """Those that outlast a cleanup."""

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        try:
            self._load()
        except Exception as error:  # rclpy would swallow it without a word.
            self.failure = str(error) if isinstance(error, DbnnError) else f"cannot configure: {error!r}"
            self.get_logger().error(self.failure)
            self._unload()
            return TransitionCallbackReturn.FAILURE
        self.failure = ""
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        if self._still_working():
            return TransitionCallbackReturn.FAILURE
        for camera in self._cameras:
            camera.start()
        self._worker = Worker(self._cameras, self._lock)
        self._bond.form()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        if self._worker:
            self._worker.stop()
            self._worker, self._last_worker = None, self._worker
            for camera in self._cameras:
                camera.stop()
            self._listen(False)
            self._bond.dissolve()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        if self._still_working():
            return TransitionCallbackReturn.FAILURE
        self._unload()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        return self.on_cleanup(state)

    def on_error(self, state: Any) -> TransitionCallbackReturn:
        self.get_logger().error("a transition failed; the node is unconfigured")
        return self.on_shutdown(state)

    def _still_working(self) -> bool:
        """Whether a pass has outlived deactivation. It cannot be stopped, and holds the model."""
        if self._last_worker and self._last_worker.alive:
            self.get_logger().error("inference from before the deactivation has not returned; try again")
            return True
        self._last_worker = None
        return False

    def _load(self) -> None:
        settings = self.parameters.node
        segmenter = Segmenter.load(settings.bundle or None, **asdict(self.parameters.segmenter))
        self._segmenter, self._running = segmenter, settings.bundle
        self._latched["model"] = self.create_publisher(String, "~/model_info", LATCHED)
        try:
            from vision_msgs.msg import LabelInfo
        except ImportError:
            self.get_logger().warning(
                "vision_msgs is not installed, so ~/label_info is off and Nav2's layer cannot start; "
                "everything else works"
            )
        else:
            self._latched["labels"] = self.create_publisher(LabelInfo, "~/label_info", LATCHED)
        self._announce(segmenter)
        # This refuses a class that the model lacks.
        CostTable.of(segmenter.classes, segmenter.policy.safe, self.parameters.geometry)
        names = settings.cameras or ("",)
        self._costmap = CostmapPublisher(self, self.parameters, len(names))
        for name in names:
            own = self._fork(segmenter, name)
            self._cameras.append(Camera(self, name, own, self.parameters, self._lock, self._costmap))
        self.parameters.apply = self._apply
        if not segmenter.policy.safe:  # The status says so too, once there are frames.
            self.get_logger().warning("no class is safe, so ~/hazard is 255 everywhere; set safe_classes")
        backend = segmenter.engine.backend
        self.get_logger().info(f"{segmenter.settings.method} is ready on {backend.device} ({backend.name})")

    def _fork(self, segmenter: Segmenter, camera: str) -> Segmenter:
        """The cameras share what any of them learns."""
        own = segmenter.fork(**asdict(self.parameters.for_camera(camera)))
        own.online = segmenter.online
        return own

    def _check_swap(self, name: str, settings: Settings, geometry: GeometrySettings) -> None:
        """Refuse what the manifest shows to be wrong. The rest is loaded while the frames go on."""
        assert self._segmenter is not None
        manifest = Bundle.open(name or None).manifest
        if self._loading:
            raise SettingError("another bundle is still loading")
        if self._segmenter.engine.bundle.manifest.novelty and not manifest.novelty:
            raise SettingError("that bundle has no novelty, which ~/novelty needs; 'dbnn fit' adds it")
        CostTable.of(manifest.classes, manifest.policy(settings).safe, geometry)

    def _end_swap(self) -> None:
        """If it failed, the parameter is set back to the bundle that still runs."""
        result, name = self._loading.result(), self.parameters.node.bundle
        try:
            if isinstance(result, DbnnError):
                raise result
            result.configure(**asdict(self.parameters.segmenter))  # They may have changed meanwhile.
            CostTable.of(result.classes, (), self.parameters.geometry)
            forks = [self._fork(result, camera) for camera in self.parameters.node.cameras or ("",)]
        except DbnnError as error:
            problem = f"the bundle '{name}' was not loaded, and the old one runs on: {error}"
            self.get_logger().error(problem)
            apply, self.parameters.apply = self.parameters.apply, None
            self.set_parameters([Parameter("bundle", value=self._running)])
            self.parameters.apply = apply
        else:
            problem, self._segmenter, self._running = "", result, name
            for camera, fork in zip(self._cameras, forks, strict=True):
                camera.swap(fork)
            self._announce(result)
            self.get_logger().info(f"{result.engine.bundle.path} runs from the next frame on")
        self._loading = None
        for camera in self._cameras:
            camera.warning = problem

    def _unload(self) -> None:
        self.parameters.apply = self._loading = None
        if self._costmap:
            self._costmap.close()
        for publisher in set(self.publishers) - self._own_publishers:
            self.destroy_publisher(publisher)
        self._segmenter, self._costmap, self._cameras, self._latched = None, None, [], {}
        release_memory()

    def _apply(
        self, settings: Settings, cameras: list[Settings], geometry: GeometrySettings, bundle: str | None
    ) -> None:
        """Try a change on the Segmenter that runs no frames; the cameras take it up from there."""
        assert self._segmenter is not None
        CostTable.of(self._segmenter.classes, (), geometry)
        for own in cameras:
            read_mounting(own)
        if bundle is not None:
            self._check_swap(bundle, settings, geometry)
        self._segmenter.configure(**asdict(settings))
        if bundle is not None:  # Only now that nothing can refuse the change.
            self._loading = in_thread(lambda: Segmenter.load(bundle or None, **asdict(settings)))
        self._announce(self._segmenter)

    def _announce(self, segmenter: Segmenter) -> None:
        self._latched["model"].publish(ROS.text(model_info(segmenter)))
        if "labels" in self._latched:
            names, threshold = segmenter.classes.mask_names, segmenter.policy.min_confidence
            self._latched["labels"].publish(ROS.label_info(ROS.now(self), names, threshold))

    def _on_reset(self, *_: Any) -> Trigger.Response:
        if not self._costmap:
            return Trigger.Response(success=False, message="the node is not configured")
        for camera in self._cameras:
            camera.reset()
        self._costmap.reset()
        return Trigger.Response(success=True, message="the stream state and the costmap are reset")

    def _tick(self) -> None:
        if self._loading and self._loading.done():
            self._end_swap()
        if self._worker is None:
            return
        if not self._worker.alive:
            raise DbnnError(self._worker.last_words)
        assert self._costmap is not None
        self._listen(any(camera.wants_geometry for camera in self._cameras))
        self._costmap.tick(max(camera.tick() for camera in self._cameras))

    def _beat(self) -> None:
        if self._worker and self._costmap:
            self._costmap.beat()

    def _listen(self, wanted: bool) -> None:
        """TF, depth and clouds cost time to receive, so they are taken only while geometry is wanted."""
        assert self._costmap is not None
        self._costmap.tf.listen(wanted, self.parameters.geometry.odom_frame)
        for camera in self._cameras:
            camera.ranging.listen(wanted and camera.wants_geometry)

    def _diagnose(self) -> None:
        entries = [camera.health() for camera in self._cameras if self._worker]
        name = diagnostic_name(self)
        if self._worker and any(camera.wants_geometry for camera in self._cameras):
            for advice in set(unused_sensors(self, self.get_fully_qualified_name())) - self._unused:
                self._unused.add(advice)
                self.get_logger().warning(advice)
        if not entries:
            idle = Status(ERROR, "unconfigured", self.failure) if self.failure else Status(ERROR, "inactive")
            entries.append(ROS.diagnostic(name, "", idle))
        if self.parameters.misspelt:
            misspelt = Status(WARN, "misspelt", "; ".join(self.parameters.misspelt))
            entries.append(ROS.diagnostic(f"{name}: parameters", "", misspelt))
        self._diagnostics.publish(ROS.diagnostics(ROS.now(self), entries))
