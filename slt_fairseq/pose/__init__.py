"""Poses: tracking landmarks in video, and turning them into features."""
