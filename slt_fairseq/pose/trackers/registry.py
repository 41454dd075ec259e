"""The trackers, by the name that `--tracker` takes, and how feature settings record them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.plugin_source import PluginSource
from slt_fairseq.pose.layout import HOLISTIC, HOLISTIC_POINT_COUNT
from slt_fairseq.pose.trackers import mediapipe_tasks
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.pose.trackers.holistic import HolisticTracker
from slt_fairseq.registry import Registry
from slt_fairseq.user_plugins import describe_plugin_error

TRACKERS: Registry[type[Tracker]] = Registry("tracker")
DEFAULT_TRACKER = "holistic"


def register_tracker[T: type[Tracker]](name: str) -> Callable[[T], T]:
    """Return a class decorator that makes a `Tracker` available as `--tracker name`."""
    if not isinstance(name, str):
        raise SltError('register_tracker needs a name, as in @register_tracker("mine")')

    def register_class(tracker_class: T) -> T:
        if not callable(getattr(tracker_class, "track_frames", None)):
            raise SltError(f"tracker {name} must be a class with track_frames(self, frames, fps)")
        TRACKERS.register(name, tracker_class)
        return tracker_class

    return register_class


register_tracker(DEFAULT_TRACKER)(HolisticTracker)
register_tracker("mediapipe")(mediapipe_tasks.MediaPipeTracker)


def create_tracker(name: str = DEFAULT_TRACKER) -> Tracker:
    tracker_class = TRACKERS.get_entry(name, "--tracker")
    plugin = TRACKERS.get_plugin(name)
    return PluginTracker(name, plugin) if plugin else tracker_class()


def restore_tracker(settings: Mapping[str, Any]) -> Tracker:
    """Return the tracker that made features with `settings`. Its plugin must be unchanged."""
    name = get_tracker_name(settings)
    if stored := settings.get("tracker_plugin"):
        _check_plugin(name, PluginSource(stored["name"], stored["sha256"]))
    return create_tracker(name)


def get_tracker_name(settings: Mapping[str, Any]) -> str:
    """Return the name of the tracker that made features with `settings`, or else the default."""
    if settings.get("tracker_plugin"):
        return settings["tracker"]
    # Both built-in trackers store their layout as `tracker`, and differ only in their version.
    version = str(settings.get("tracker_version"))
    return "mediapipe" if version.startswith(mediapipe_tasks.VERSION_PREFIX) else DEFAULT_TRACKER


def get_landmark_layout(settings: Mapping[str, Any]) -> str:
    """Return the source layout of pose features with `settings`, or "" for other features."""
    return HOLISTIC if settings.get("tracker_plugin") else settings.get("tracker", "")


def build_tracker_settings(tracker: Tracker, *, is_only_source: bool) -> dict[str, Any]:
    """Return the feature settings that identify `tracker`.

    `is_only_source` is false if some clips had imported keypoints, which state no version.
    """
    if isinstance(tracker, PluginTracker):
        return {
            "tracker": tracker.name,
            "tracker_version": tracker.version,
            "tracker_plugin": asdict(tracker.plugin),
        }
    return {"tracker_version": tracker.version if is_only_source else None}


class PluginTracker(Tracker):
    """Runs a plugin's tracker and validates its output.

    It is pickled by name, and each process builds its own instance of the plugin's class.
    """

    def __init__(self, name: str, plugin: PluginSource) -> None:
        self.name, self.plugin = name, plugin

    @property
    def version(self) -> str:
        with self._convert_errors():
            own_version = getattr(_get_plugin_instance(self.name, self.plugin), "version", "")
        return " ".join(map(str, filter(None, (self.name, own_version, self.plugin.sha256))))

    def prepare(self) -> None:
        with self._convert_errors():
            _prepare_plugin_instance(self.name, self.plugin)

    def track_frames(self, frames: Iterable[np.ndarray], fps: float) -> Generator[np.ndarray]:
        self.prepare()
        frame_count = output_count = 0

        def count_frames() -> Iterator[np.ndarray]:
            nonlocal frame_count
            for frame in frames:
                frame_count += 1
                yield frame

        counted_frames = count_frames()
        with self._convert_errors():
            instance = _get_plugin_instance(self.name, self.plugin)
            for output in instance.track_frames(counted_frames, fps):
                points = np.asarray(output, np.float32)
                if points.shape != (HOLISTIC_POINT_COUNT, 4):
                    raise SltError(
                        f"tracker {self.name} must yield points of shape "
                        f"({HOLISTIC_POINT_COUNT}, 4), got {points.shape}"
                    )
                output_count += 1
                yield points
        if next(counted_frames, None) is not None or output_count != frame_count:
            raise SltError(
                f"tracker {self.name} must yield one array for each frame, got {output_count} "
                f"after {frame_count} frames"
            )

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except SltError, MemoryError:
            raise
        except Exception as error:
            raise SltError(f"tracker {self.name} failed: {describe_plugin_error(error)}") from error


@cache
def _get_plugin_instance(name: str, plugin: PluginSource) -> Tracker:
    _check_plugin(name, plugin)  # a worker process reads the plugin's file again
    return TRACKERS[name]()


@cache
def _prepare_plugin_instance(name: str, plugin: PluginSource) -> None:
    if prepare := getattr(_get_plugin_instance(name, plugin), "prepare", None):
        prepare()


def _check_plugin(name: str, expected: PluginSource) -> None:
    actual = TRACKERS.get_plugin(name) if name in TRACKERS else None
    if actual is None:
        raise SltError(
            f"these poses need the tracker {name} of plugin {expected.name}, which is not loaded; "
            "add --plugin FILE, or call slt_fairseq.load_plugin(FILE)"
        )
    if actual.sha256 != expected.sha256:
        raise SltError(
            f"plugin {actual.name} has changed since its tracker {name} made these poses (sha256 "
            f"{actual.sha256:.12}, expected {expected.sha256:.12}); restore that source, or "
            "track and train again"
        )
