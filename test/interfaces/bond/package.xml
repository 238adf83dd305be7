<?xml version="1.0"?>
<package format="3">
  <name>bond</name>
  <version>0.0.0</version>
  <description>The one message of bond that the tests need.</description>
  <maintainer email="maintainers@dbnn-ros.invalid">dbnn_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
