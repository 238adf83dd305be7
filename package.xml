<?xml version="1.0"?>
<package format="3">
  <name>dbnn_ros</name>
  <version>0.4.0</version>
  <description>Bayesian semantic segmentation of camera streams, with per-pixel confidence and uncertainty, for the cost of one forward pass.</description>
  <maintainer email="maintainers@dbnn-ros.invalid">dbnn_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>rclpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>bond</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>nav2_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <!-- For the example subscriber. The node has its own codec: see docs/architecture.md. -->
  <exec_depend>cv_bridge</exec_depend>

  <!-- torch, safetensors, rosbags, mcap, msgspec and simplejpeg come from pip: see docs/install.md. -->
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-tabulate</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <test_depend>lifecycle_msgs</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>python3-sklearn</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
