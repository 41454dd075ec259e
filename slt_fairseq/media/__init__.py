"""Opens videos, frame directories, keypoints and features as a `Recording`; see `opening.py`."""
