"""The geometry's settings, once. Lengths are in metres."""

from __future__ import annotations

from dataclasses import dataclass

from dbnn_ros.settings.declaration import Checked, setting
from dbnn_ros.util.errors import SettingError

MAX_CELLS = 1000
"""The most cells along a side of the grid."""
_BLIND_WIDTHS, _LONGEST_BLIND = 3.5, 6.0
PLACEMENT_SETTINGS = ("camera_height", "camera_pitch", "camera_yaw", "camera_x", "camera_y", "image_model")
"""Settings that each of a node's cameras may have its own of."""


@dataclass(frozen=True)
class GeometrySettings(Checked):
    base_frame: str = setting("base_link", "The robot's frame: x ahead, y to the left, z up.")
    odom_frame: str = setting(
        "odom",
        "The frame in which the grid remembers. If TF has none, only what passes under the view is kept.",
    )
    base_height: float = setting(
        0.0,
        "Metres from the ground up to base_frame. With 0, TF's base_footprint says, if it has one.",
        (-5.0, 5.0),
        live=True,
    )
    max_range: float = setting(20.0, "Metres. The grid is twice this a side.", (0.5, 200.0))
    resolution: float = setting(0.2, f"Metres a cell. A side has at most {MAX_CELLS} cells.", (0.01, 5.0))
    grid_memory: float = setting(
        10.0,
        "Seconds. Free ground out of sight is kept for a fifth of this. Obstacles never expire.",
        (0.1, 3600.0),
        live=True,
    )
    class_costs: tuple[str, ...] = setting(
        (),
        "Classes between free and lethal, each as NAME=COST from 1 to 98, such as grass=40. The name unknown "
        "sets the cost of doubtful ground, which is otherwise 50. 100 is lethal, and hides nothing.",
        pattern=r".+=\s*([1-9]|[1-8]\d|9[0-8]|100)",
        live=True,
    )
    flat_classes: tuple[str, ...] = setting(
        (),
        "Unsafe classes that lie flat, and hide nothing. Empty means pavement, sidewalk, terrain, "
        "grass and verge.",
        live=True,
    )
    overhanging_classes: tuple[str, ...] = setting(
        (),
        "Classes that the camera can see beneath. Empty means car, truck, bus, van, trailer and vehicle.",
        live=True,
    )
    fixed_classes: tuple[str, ...] = setting(
        (),
        "Classes that do not move, unless they are seen to for a while. Empty means those that are named "
        "like buildings, plants, poles and signs, if the model has a class for people.",
        live=True,
    )
    ground_clearance: float = setting(
        0.25,
        "Metres under the overhanging classes. Ground that may be seen beneath one is not freed.",
        (0.0, 2.0),
        live=True,
    )
    speck_size: float = setting(
        0.1,
        "Metres. A smaller unknown patch that is labelled safe needs two seconds of frames to be lethal.",
        (0.0, 1.0),
        live=True,
    )
    obstacle_height: float = setting(
        0.05,
        "Metres. With depth or lidar, a higher step up or down is an obstacle. It grows with the sensor's "
        "noise, to 1% of the range.",
        (0.01, 5.0),
        live=True,
    )
    max_slope: float = setting(
        0.25,
        "Rise over run. With depth or lidar, ground that is steeper is an obstacle.",
        (0.05, 2.0),
        live=True,
    )
    mounting_error: float = setting(
        2.0,
        "Degrees by which a sensor may be turned from where TF has it. The speed limit allows for that.",
        (0.0, 10.0),
        live=True,
    )
    robot_height: float = setting(
        2.0, "Metres. Whatever is higher still passes overhead.", (0.05, 20.0), live=True
    )
    robot_width: float = setting(
        1.0, "Metres: the width of the corridor that must be free.", (0.05, 20.0), live=True
    )
    robot_front: float = setting(
        0.5, "Metres from base_frame to the front of the robot.", (-20.0, 20.0), live=True
    )
    robot_rear: float = setting(
        0.5,
        "Metres from base_frame to the back of the robot. Readings between its ends are its own body.",
        (-20.0, 20.0),
        live=True,
    )
    max_blind_distance: float = setting(
        -1.0,
        "Metres. The ground between the bumper and the view is assumed to be free if it is no longer. "
        f"Below 0 is {_BLIND_WIDTHS} times robot_width, and at most {_LONGEST_BLIND:g}.",
        (-1.0, 50.0),
        live=True,
    )
    max_speed: float = setting(
        0.0,
        "Metres a second: the robot's top speed, which the limit never exceeds. With 0, a limit is "
        "published only while it is under a speed just driven.",
        (0.0, 200.0),
        live=True,
    )
    stop_margin: float = setting(1.0, "Metres that the robot should stop short by.", (0.0, 50.0), live=True)
    deceleration: float = setting(
        2.0, "Metres a second squared that the robot can count on.", (0.01, 20.0), live=True
    )
    reaction_time: float = setting(
        0.3,
        "Seconds from a speed limit's publication to braking, the wait for the next one included.",
        (0.0, 10.0),
        live=True,
    )
    crawl_speed: float = setting(
        0.01, "Metres a second: the lowest limit, since Nav2 reads 0 as none.", (0.0001, 5.0), live=True
    )
    escape_speed: float = setting(
        0.0,
        "Metres a second: the lowest limit before a marked obstacle, so that MPPI and DWB can "
        "still turn away. "
        "Above 0, Nav2's collision monitor must stop the robot; 'dbnn nav2' sets both.",
        (0.0, 5.0),
        live=True,
    )
    max_skew: float = setting(
        0.25,
        "Seconds by which depth, a cloud or the last TF may differ from a frame's stamp.",
        (0.0, 5.0),
        live=True,
    )
    depth_scale: float = setting(
        0.0,
        "Metres in one unit of the depth image. 0 means millimetres for 16UC1, and metres for 32FC1.",
        (0.0, 10.0),
        live=True,
    )
    image_model: str = setting(
        "auto",
        "raw uses CameraInfo's K and D, and rectified its P. auto is rectified if rect or "
        "rectified is a word of the topic's name.",
        choices=("auto", "raw", "rectified"),
        live=True,
    )
    camera_height: float = setting(
        0.0,
        "Metres above the ground. Above 0, this and the next four place the camera, in place of TF.",
        (0.0, 100.0),
        live=True,
    )
    camera_pitch: float = setting(0.0, "Degrees that the camera looks down.", (-30.0, 90.0), live=True)
    camera_yaw: float = setting(0.0, "Degrees that it looks to the left.", (-180.0, 180.0), live=True)
    camera_x: float = setting(0.0, "Metres that it is ahead of base_frame.", (-50.0, 50.0), live=True)
    camera_y: float = setting(0.0, "Metres that it is to the left.", (-50.0, 50.0), live=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 4 <= self.cells <= MAX_CELLS:
            raise SettingError(
                f"a max_range of {self.max_range} m at a resolution of {self.resolution} m makes a grid of "
                f"{self.cells} cells a side, and it must have 4 to {MAX_CELLS}"
            )
        if self.obstacle_height >= self.robot_height:
            raise SettingError(
                "obstacle_height must be less than robot_height, or nothing would be an obstacle"
            )
        if not self.base_frame.strip("/"):
            raise SettingError("base_frame must name a frame")

    @property
    def cells(self) -> int:
        return 2 * round(self.max_range / self.resolution)

    @property
    def blind_distance(self) -> float:
        """A larger robot has its camera higher, and minds small things less."""
        by_size = min(_BLIND_WIDTHS * self.robot_width, _LONGEST_BLIND)
        return by_size if self.max_blind_distance < 0 else self.max_blind_distance
