"""The default tracker's networks: download, checksums, cache and offline use."""

import os
import shutil
import zipfile

import pytest

from slt_fairseq.errors import SltError
from slt_fairseq.pose.trackers import network_files
from slt_fairseq.pose.trackers.network_files import find_or_download_networks

WHEEL = "mediapipe-0.10.14-cp312-cp312-manylinux2014_x86_64.whl"


@pytest.fixture(scope="module")
def networks():
    return {name: path.read_bytes() for name, path in find_or_download_networks().items()}


@pytest.fixture
def index(networks, tmp_path, monkeypatch):
    """An empty cache, and a package index in a directory as pip's only source."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "SLT_HOLISTIC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    (tmp_path / "index").mkdir()
    return tmp_path / "index"


def publish_wheel(index, networks):
    (index / "mediapipe").mkdir()
    (index / "mediapipe/index.html").write_text(f'<!DOCTYPE html><a href="{WHEEL}">{WHEEL}</a>')
    with zipfile.ZipFile(index / "mediapipe" / WHEEL, "w") as wheel:
        metadata = "Metadata-Version: 2.1\nName: mediapipe\nVersion: 0.10.14\n"
        wheel.writestr("mediapipe-0.10.14.dist-info/METADATA", metadata)
        wheel.writestr("mediapipe-0.10.14.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        for name, content in networks.items():
            wheel.writestr(f"mediapipe/modules/{name}/{name}.tflite", content)


def read_networks():
    return {name: path.read_bytes() for name, path in find_or_download_networks().items()}


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_networks_are_downloaded_once_from_the_users_index(index, networks, monkeypatch, variable):
    publish_wheel(index, networks)
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv(variable, index.as_uri())
    assert read_networks() == networks
    shutil.rmtree(index)
    assert read_networks() == networks
    assert len(list(network_files.get_network_directory().parent.rglob("*"))) == 1 + len(networks)


def test_a_corrupt_cache_is_replaced(index, networks):
    publish_wheel(index, networks)
    find_or_download_networks()["hand_recrop"].write_bytes(b"truncated")
    assert read_networks() == networks


def test_a_wheel_with_a_wrong_checksum_is_rejected_and_not_cached(index, networks):
    publish_wheel(index, networks | {"face_landmark": networks["face_landmark"] + b"\0"})
    with pytest.raises(SltError, match="wrong checksums"):
        find_or_download_networks()
    assert not list(network_files.get_network_directory().iterdir())


def test_a_failed_download_names_the_offline_variable(index):
    with pytest.raises(SltError, match=r"No matching distribution.*SLT_HOLISTIC_NETWORKS"):
        find_or_download_networks()


def test_a_users_directory_is_verified_and_never_written(index, networks, tmp_path, monkeypatch):
    publish_wheel(index, networks)
    directory = tmp_path / "unpacked wheel"
    shutil.unpack_archive(index / "mediapipe" / WHEEL, directory, "zip")
    monkeypatch.setenv("SLT_HOLISTIC_NETWORKS", str(directory))
    assert read_networks() == networks
    path = find_or_download_networks()["hand_recrop"]
    path.write_bytes(b"another release")
    with pytest.raises(SltError, match=r"hand_recrop\.tflite does not have the checksum"):
        find_or_download_networks()
    path.unlink()
    with pytest.raises(SltError, match=r"SLT_HOLISTIC_NETWORKS is set.* no hand_recrop\.tflite"):
        find_or_download_networks()
    assert not (tmp_path / "cache").exists()
