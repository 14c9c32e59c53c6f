"""Reading keypoints from tables and from COCO files."""
