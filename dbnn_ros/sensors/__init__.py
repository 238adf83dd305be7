"""What other topics say about a frame: calibration, TF, odometry, depth and clouds. It needs no ROS."""
