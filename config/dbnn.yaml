# Every parameter of dbnn_node at its default. Written by docs/generate.py.
# Those that a preset sets are commented out, since a value given here comes first.
/**:
  ros__parameters:
    # The model: a bundle's folder, or default, large or indoor. Empty is default.
    bundle: ""

    # Where ~/save puts its bundles. Empty is dbnn in ROS_HOME.
    save_folder: ""

    # Changes the defaults of other settings. Read at start only. ("", fast, accurate)
    preset: ""

    # Configure and activate at start, with no lifecycle manager.
    autostart: true

    # Names such as front and rear, of letters, digits and underscores. Empty is one camera.
    cameras: [""]

    # QoS of the image subscription. auto matches the camera. (auto, reliable, best_effort)
    input_reliability: "auto"

    # QoS of the image outputs. (reliable, best_effort)
    output_reliability: "reliable"

    # Queue depth of the image outputs. (1 to 100)
    output_depth: 2

    # Bits in use in 16-bit images, such as 10 or 12. (8 to 16)
    bit_depth: 16

    # Pixels. 0 is the camera's. (0 to 8192)
    output_width: 0

    # Pixels. 0 is the camera's. (0 to 8192)
    output_height: 0

    # The most frames a second for each camera; one with a burst counts as two. 0 is no limit. (0.0
    # to 1000.0)
    max_rate: 0.0

    # Seconds. A frame whose stamp is older is an error, with cautious outputs. With 0, a frame's
    # age counts from its arrival. (0.0 to 3600.0)
    max_age: 2.0

    # Seconds with no usable frame before the status is an error. (0.05 to 3600.0)
    stale_after: 1.0

    # A topic of other speed limits, such as a speed filter's. ~/speed_limit is then the lower of
    # the two.
    speed_limit_input: ""

    # How weight samples and frames are combined. (dbnn, dbnn-paper, du, ema, mu, dnn)
    method: "dbnn"

    # What runs the network. auto takes ONNX Runtime on a CPU and PyTorch on a GPU, but never int8
    # or bfloat16. (auto, torch-bf16, onnx, onnx-int8, torch)
    # backend: "auto"

    # auto, cpu, cuda or cuda:N. auto takes CUDA when it is present.
    device: "auto"

    # Allow float16 on CUDA.
    half_precision: true

    # Where device finds a GPU, use it even if backend names one for a CPU.
    # prefer_gpu: false

    # CPU threads for inference, for the whole process. 0 is one for each core. (0 to 256)
    threads: 0

    # Seeds the weight set and the histograms. (0 to 2147483647)
    seed: 0

    # Size of the weight set (OCH_W). (2 to 256)
    samples: 30

    # About once a second, learn what depth or lidar says of a frame. It needs indoor, large or a
    # learnt bundle.
    learn_online: false

    # Pixels; frames are resized to this. 0 is the bundle's. (0 to 4096)
    network_width: 0

    # Pixels. 0 is the bundle's. (0 to 4096)
    network_height: 0

    # On a CPU, a DINOv2 model's own size is lowered to about this many tokens. 0 is no limit. (0 to
    # 100000)
    # max_tokens: 0

    # Give the network as many pixels in the camera's own shape, in place of stretching each frame.
    follow_shape: false

    # A picture in the camera's shape: white on the robot's own body, and black elsewhere.
    self_mask: ""

    # Degrees clockwise that turn the picture upright: 0, 90, 180 or 270. (0 to 270)
    rotation: 0

    # Camera pixels left out on that side, before any rotation. (0 to 16384)
    crop_left: 0

    # The same at the top. (0 to 16384)
    crop_top: 0

    # The same on the right. (0 to 16384)
    crop_right: 0

    # The same at the bottom. (0 to 16384)
    crop_bottom: 0

    # Passes on a frame that is not skipped. (1 to 32)
    # samples_per_frame: 1

    # Passes on a frame with little history, as after a reset or a cut. (1 to 32)
    burst: 4

    # sigma(phi) of OCH_Z. Below 1, frames are skipped and flow carries the result. (0.01 to 1.0)
    # pass_probability: 1.0

    # Most frames skipped in a row. (0 to 30)
    # max_skips: 2

    # K of OCH_Z: recent frames kept, on average. (1 to 100)
    z_size: 10

    # lambda of OCH_Z. (1e-06 to 100.0)
    z_decay: 1.3

    # K of OCH_Y: predictions kept. (1 to 64)
    # y_size: 4

    # lambda of OCH_Y. Larger forgets sooner. (1e-06 to 100.0)
    y_decay: 1.0

    # Nearest-codevector search. (exact, hashed)
    search: "exact"

    # Grey levels. History that misfits the frame by this much keeps 37% of its weight. (1.0 to
    # 255.0)
    trust_scale: 8.0

    # The share of the local contrast that is added to trust_scale. (0.0 to 2.0)
    trust_contrast: 0.25

    # A burst runs when this share of the picture, beyond the usual, loses its history. (0.0 to 1.0)
    burst_share: 0.15

    # The state resets when this share of the picture, beyond the usual, loses its history. (0.0 to
    # 1.0)
    cut_share: 0.25

    # Seconds. The state resets after a longer gap between stamps. (0.001 to 3600.0)
    max_gap: 0.5

    # K of both histograms of dbnn-paper. (1 to 100)
    paper_size: 10

    # lambda of both histograms of dbnn-paper. (1e-06 to 100.0)
    paper_decay: 1.3

    # Weight that ema's past keeps each frame. (0.0 to 0.99)
    ema_decay: 0.25

    # Grey levels. A frame with less detail counts as covered. 0 turns the lens checks off. (0.0 to
    # 50.0)
    min_contrast: 1.5

    # Find mud in a single frame, with a network that learnt from non-commercial data.
    lens_network: true

    # What a picture that stops changing gives. warn is an error while odometry moves, nothing while
    # it stands, and a warning with no odometry. error makes every output cautious in each case.
    # (warn, error, ignore)
    frozen_picture: "warn"

    # Divides the log-probabilities. 0 is the bundle's. (0.0 to 100.0)
    temperature: 0.0

    # A less confident pixel is unknown. Below 0 is the bundle's. (-1.0 to 1.0)
    min_confidence: -1.0

    # Nats. A pixel with more is unknown. Below 0 is the bundle's. (-1.0 to 10.0)
    max_epistemic: -1.0

    # A pixel with fewer effective samples is unknown. dnn ignores this. (0.0 to 64.0)
    min_support: 1.2

    # A pixel with more novelty is unknown. Below 0 is the bundle's; 1 turns it off. (-1.0 to 1.0)
    max_novelty: -1.0

    # Safe ground that is less probable than this is unknown. Below 0 is the bundle's; 0 turns it
    # off. (-1.0 to 1.0)
    min_safety: -1.0

    # Whether min_confidence, max_epistemic and min_support mark all pixels past them, or only
    # patches that are likely wrong. auto is patches, but pixels for a limit that you set tighter
    # than the bundle's, and for a bundle of format 1. (auto, pixels, patches)
    unknown_rule: "auto"

    # Classes that are no hazard. Empty means the bundle's, or else road.
    safe_classes: [""]

    # The robot's frame: x ahead, y to the left, z up.
    base_frame: "base_link"

    # The frame in which the grid remembers. If TF has none, only what passes under the view is
    # kept.
    odom_frame: "odom"

    # Metres from the ground up to base_frame. With 0, TF's base_footprint says, if it has one.
    # (-5.0 to 5.0)
    base_height: 0.0

    # Metres. The grid is twice this a side. (0.5 to 200.0)
    max_range: 20.0

    # Metres a cell. A side has at most 1000 cells. (0.01 to 5.0)
    resolution: 0.2

    # Seconds. Free ground out of sight is kept for a fifth of this. Obstacles never expire. (0.1 to
    # 3600.0)
    grid_memory: 10.0

    # Classes between free and lethal, each as NAME=COST from 1 to 98, such as grass=40. The name
    # unknown sets the cost of doubtful ground, which is otherwise 50. 100 is lethal, and hides
    # nothing.
    class_costs: [""]

    # Unsafe classes that lie flat, and hide nothing. Empty means pavement, sidewalk, terrain, grass
    # and verge.
    flat_classes: [""]

    # Classes that the camera can see beneath. Empty means car, truck, bus, van, trailer and
    # vehicle.
    overhanging_classes: [""]

    # Classes that do not move, unless they are seen to for a while. Empty means those that are
    # named like buildings, plants, poles and signs, if the model has a class for people.
    fixed_classes: [""]

    # Metres under the overhanging classes. Ground that may be seen beneath one is not freed. (0.0
    # to 2.0)
    ground_clearance: 0.25

    # Metres. A smaller unknown patch that is labelled safe needs two seconds of frames to be
    # lethal. (0.0 to 1.0)
    speck_size: 0.1

    # Metres. With depth or lidar, a higher step up or down is an obstacle. It grows with the
    # sensor's noise, to 1% of the range. (0.01 to 5.0)
    obstacle_height: 0.05

    # Rise over run. With depth or lidar, ground that is steeper is an obstacle. (0.05 to 2.0)
    max_slope: 0.25

    # Degrees by which a sensor may be turned from where TF has it. The speed limit allows for that.
    # (0.0 to 10.0)
    mounting_error: 2.0

    # Metres. Whatever is higher still passes overhead. (0.05 to 20.0)
    robot_height: 2.0

    # Metres: the width of the corridor that must be free. (0.05 to 20.0)
    robot_width: 1.0

    # Metres from base_frame to the front of the robot. (-20.0 to 20.0)
    robot_front: 0.5

    # Metres from base_frame to the back of the robot. Readings between its ends are its own body.
    # (-20.0 to 20.0)
    robot_rear: 0.5

    # Metres. The ground between the bumper and the view is assumed to be free if it is no longer.
    # Below 0 is 3.5 times robot_width, and at most 6. (-1.0 to 50.0)
    max_blind_distance: -1.0

    # Metres a second: the robot's top speed, which the limit never exceeds. With 0, a limit is
    # published only while it is under a speed just driven. (0.0 to 200.0)
    max_speed: 0.0

    # Metres that the robot should stop short by. (0.0 to 50.0)
    stop_margin: 1.0

    # Metres a second squared that the robot can count on. (0.01 to 20.0)
    deceleration: 2.0

    # Seconds from a speed limit's publication to braking, the wait for the next one included. (0.0
    # to 10.0)
    reaction_time: 0.3

    # Metres a second: the lowest limit, since Nav2 reads 0 as none. (0.0001 to 5.0)
    crawl_speed: 0.01

    # Metres a second: the lowest limit before a marked obstacle, so that MPPI and DWB can still
    # turn away. Above 0, Nav2's collision monitor must stop the robot; 'dbnn nav2' sets both. (0.0
    # to 5.0)
    escape_speed: 0.0

    # Seconds by which depth, a cloud or the last TF may differ from a frame's stamp. (0.0 to 5.0)
    max_skew: 0.25

    # Metres in one unit of the depth image. 0 means millimetres for 16UC1, and metres for 32FC1.
    # (0.0 to 10.0)
    depth_scale: 0.0

    # raw uses CameraInfo's K and D, and rectified its P. auto is rectified if rect or rectified is
    # a word of the topic's name. (auto, raw, rectified)
    image_model: "auto"

    # Metres above the ground. Above 0, this and the next four place the camera, in place of TF.
    # (0.0 to 100.0)
    camera_height: 0.0

    # Degrees that the camera looks down. (-30.0 to 90.0)
    camera_pitch: 0.0

    # Degrees that it looks to the left. (-180.0 to 180.0)
    camera_yaw: 0.0

    # Metres that it is ahead of base_frame. (-50.0 to 50.0)
    camera_x: 0.0

    # Metres that it is to the left. (-50.0 to 50.0)
    camera_y: 0.0
