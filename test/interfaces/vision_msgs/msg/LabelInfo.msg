std_msgs/Header header
vision_msgs/VisionClass[] class_map
float32 threshold
