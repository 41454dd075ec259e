"""Writes videos and frame directories for tests, and draws a person whom Holistic tracks."""

import itertools
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from slt_fairseq.pose.pose_file import PoseFile
from tests.helpers import write_toy_corpus

LOSSLESS_ENCODER_SETTINGS = {
    "codec": "libx264rgb",
    "pix_fmt": "rgb24",
    "options": {"qp": "0", "preset": "ultrafast"},
}


def read_pose(path):
    return PoseFile(path).read_landmarks()


def write_video(path, frames, fps=25, rotation=0, *, times=None, muxer=None, **encoder):
    """Write upright RGB frames, by default losslessly, in the container that the suffix names.

    They are stored so that a player must rotate them by `rotation` degrees anticlockwise. `times`
    are their timestamps in seconds. `encoder` may hold `codec`, `pix_fmt`, `options`, and
    `prepare`, a function of the container and the stream; `muxer` holds the container's options.
    """
    settings = LOSSLESS_ENCODER_SETTINGS | (
        {"pix_fmt": "yuv420p", "options": {}} if "codec" in encoder else {}
    )
    settings |= encoder
    rate = Fraction(fps).limit_denominator(1001)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=muxer or {}) as container:
        stream = container.add_stream(settings["codec"], rate, options=settings["options"])
        stream.cctx.pix_fmt = settings["pix_fmt"]
        is_mpeg2 = settings["codec"] == "mpeg2video"  # whose time base is its frame rate
        time_base = 1 / rate if times is None or is_mpeg2 else Fraction(1, 1000)
        if times is not None:
            stream.cctx.time_base = time_base
        if rotation:
            stream.set_display_rotation(rotation)
        for index, upright in enumerate(frames):
            stored = np.ascontiguousarray(np.rot90(upright, -rotation // 90))
            if index == 0:
                stream.cctx.height, stream.cctx.width = stored.shape[:2]
                settings.get("prepare", lambda *_: None)(container, stream)
            frame = av.VideoFrame.from_ndarray(stored, "rgb24")
            frame.pts = index if times is None else round(times[index] / time_base)
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frames(directory, frames, pattern="images{:04d}.png", first=1):
    """Write numbered images. `pattern` takes the frame's number, as `{:04d}` or as `%04d`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames, first):
        name = pattern % index if "%" in pattern else pattern.format(index)
        Image.fromarray(frame).save(directory / name)
    return directory


def draw_signer_frames(n_frames, seed=0, size=(210, 260)):
    """Return frames of (width, height) `size`. The right hand, on the left, is higher."""
    rng = np.random.default_rng(seed)
    phases, speeds = rng.uniform(0, 2 * np.pi, (2, 2)), rng.uniform(0.15, 0.35, (2, 2))
    shirt = tuple(rng.integers(20, 70, 3).tolist())
    rest = np.array([[-0.25, 0.60], [0.25, 0.76]])
    return [
        _draw_frame(rest + 0.035 * np.sin(phases + speeds * index), shirt, size)
        for index in range(n_frames)
    ]


def _draw_frame(wrists, shirt, size):
    """Draw in units of the image height, from the center of the top edge."""
    width, height = 2 * size[0], 2 * size[1]
    image = Image.new("RGB", (width, height), (170, 180, 195))
    draw = ImageDraw.Draw(image)
    skin, shade, hair = (226, 172, 142), (186, 128, 104), (55, 38, 28)

    def to_pixels(x, y):
        return width / 2 + x * height, y * height

    def draw_ellipse(x, y, rx, ry, color):
        draw.ellipse([to_pixels(x - rx, y - ry), to_pixels(x + rx, y + ry)], color)

    def draw_limb(a, b, radius, color):
        draw.line([to_pixels(*a), to_pixels(*b)], color, round(2 * radius * height))
        for end in (a, b):
            draw_ellipse(*end, radius, radius, color)

    torso = [(-0.05, 0.36), (0.05, 0.36), (0.19, 0.42), (0.15, 1), (-0.15, 1), (-0.19, 0.42)]
    draw.polygon([to_pixels(*corner) for corner in torso], shirt)
    draw_limb((0, 0.28), (0, 0.36), 0.04, shade)
    draw_ellipse(0, 0.175, 0.092, 0.105, hair)
    draw_ellipse(0, 0.215, 0.078, 0.105, skin)
    draw_limb((0, 0.21), (0, 0.24), 0.005, (210, 152, 124))
    draw_ellipse(0, 0.246, 0.016, 0.007, shade)
    draw_ellipse(0, 0.277, 0.027, 0.009, (175, 85, 85))
    draw_limb((-0.025, 0.277), (0.025, 0.277), 0.0015, (90, 40, 40))
    sleeve = tuple(value + 18 for value in shirt)
    for side, wrist in zip((-1, 1), wrists, strict=True):
        draw_ellipse(side * 0.08, 0.22, 0.011, 0.022, shade)
        draw_ellipse(side * 0.033, 0.2, 0.017, 0.008, (240, 235, 230))
        draw_ellipse(side * 0.033, 0.2, 0.008, 0.008, hair)
        draw_limb((side * 0.017, 0.18), (side * 0.053, 0.179), 0.003, hair)
        elbow = (side * 0.26, 0.74)
        draw_limb((side * 0.17, 0.45), elbow, 0.045, sleeve)
        draw_limb(elbow, wrist, 0.032, sleeve)
        palm = wrist + np.array([0, -0.045])
        fingers = [(-1.1, 0.095), (-0.36, 0.118), (-0.02, 0.126), (0.3, 0.118), (0.65, 0.1)]
        for color, outline_width in ((shade, 0.002), (skin, 0)):
            draw_ellipse(*palm, 0.036 + outline_width, 0.046 + outline_width, color)
            for angle, length in fingers:
                direction = np.array([side * np.sin(angle), -np.cos(angle)])
                base = palm + 0.03 * direction * (1, angle > -1)
                draw_limb(base, base + (length - 0.04) * direction, 0.009 + outline_width, color)
    return np.asarray(image.filter(ImageFilter.GaussianBlur(1)).resize(size, Image.LANCZOS))


def write_rgb_corpus(directory):
    """Write the toy corpus with one colour per gloss. Return the training clips' true signs."""
    signs = write_toy_corpus(directory)
    colors = np.array(list(itertools.product((30, 220), repeat=3)), np.uint8)
    for path in list(directory.glob("clips/*.npy")):
        frames = colors[np.load(path)[:, :-1].argmax(1), None, None]
        write_frames(path.with_suffix(""), np.tile(frames, (1, 32, 32, 1)))
    table = directory / "corpus.tsv"
    table.write_text(table.read_text().replace(".npy", ""))
    return signs
