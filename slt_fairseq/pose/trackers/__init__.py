"""Pose trackers: each turns the frames of one clip into Holistic's 543 points."""
