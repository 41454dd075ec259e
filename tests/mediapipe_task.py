"""Builds a HolisticLandmarker .task file from Holistic's six networks. Usage: python THIS FILE

Google's own file cannot be downloaded everywhere. Run this with networking off: it imports the
mediapipe package.
"""

import sys
import zipfile

import flatbuffers
import numpy as np
from mediapipe.tasks.metadata import metadata_schema_py_generated as metadata
from mediapipe.tasks.metadata import schema_py_generated as tflite

from slt_fairseq.pose.trackers.network_files import find_networks

# Each member of the task: its network, and the mean and deviation of its input pixels.
TASK_ARCHIVE_MEMBERS = {
    "pose_detector": ("pose_detection", 127.5, 127.5),
    "pose_landmarks_detector": ("pose_landmark_full", 0, 255),
    "hand_roi_refinement": ("hand_recrop", 0, 255),
    "hand_landmarks_detector": ("hand_landmark_full", 0, 255),
    "face_detector": ("face_detection_short_range", 127.5, 127.5),
    "face_landmarks_detector": ("face_landmark", 0, 255),
}


def create_table(table_type, **fields):
    table = table_type()
    vars(table).update(fields)
    return table


def serialize_table(table, identifier):
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder), identifier)
    return bytes(builder.Output())


def add_buffer(model, content):
    model.buffers.append(create_table(tflite.BufferT, data=np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1


def add_normalization(model, mean, deviation):
    unit = create_table(
        metadata.ProcessUnitT,
        optionsType=metadata.ProcessUnitOptions.NormalizationOptions,
        options=create_table(metadata.NormalizationOptionsT, mean=[mean], std=[deviation]),
    )
    content = create_table(
        metadata.ContentT,
        contentPropertiesType=metadata.ContentProperties.ImageProperties,
        contentProperties=create_table(
            metadata.ImagePropertiesT, colorSpace=metadata.ColorSpaceType.RGB
        ),
    )
    image = create_table(metadata.TensorMetadataT, processUnits=[unit], content=content)
    graph = create_table(metadata.SubGraphMetadataT, inputTensorMetadata=[image])
    table = create_table(metadata.ModelMetadataT, subgraphMetadata=[graph])
    index = add_buffer(model, serialize_table(table, b"M001"))
    model.metadata = [create_table(tflite.MetadataT, name="TFLITE_METADATA", buffer=index)]


def pad_face_output(model):
    """The task expects 478 points of 3 values, and the network gives 468."""
    graph, first = model.subgraphs[0], len(model.subgraphs[0].tensors)
    paddings = add_buffer(model, np.int32([[0, 0], [0, 0], [0, 0], [0, 30]]).tobytes())
    graph.tensors += [
        create_table(tflite.TensorT, shape=[4, 2], type=tflite.TensorType.INT32, buffer=paddings),
        create_table(tflite.TensorT, shape=[1, 1, 1, 478 * 3], name="padded"),
    ]
    pad = tflite.BuiltinOperator.PAD
    model.operatorCodes.append(
        create_table(tflite.OperatorCodeT, builtinCode=pad, deprecatedBuiltinCode=pad)
    )
    code, inputs = len(model.operatorCodes) - 1, [graph.outputs[0], first]
    graph.operators.append(
        create_table(tflite.OperatorT, opcodeIndex=code, inputs=inputs, outputs=[first + 1])
    )
    graph.outputs = [first + 1, *graph.outputs[1:]]


if __name__ == "__main__":
    paths = find_networks()
    with zipfile.ZipFile(sys.argv[1], "w") as archive:
        for member, (name, *normalization) in TASK_ARCHIVE_MEMBERS.items():
            model = tflite.ModelT.InitFromObj(tflite.Model.GetRootAs(paths[name].read_bytes()))
            add_normalization(model, *normalization)
            if name == "face_landmark":
                pad_face_output(model)
            archive.writestr(f"{member}.tflite", serialize_table(model, b"TFL3"))
