"""The model corpus of the tests and benchmarks. `docs/performance.md` lists its sources."""

import os
from pathlib import Path

CORPUS_DIRECTORY = Path(
    os.environ.get("EDGELITE_CORPUS") or Path(__file__).parents[3] / "shared" / "corpus"
)

SUITES = {
    "int8": (
        *(f"tflite/tiny_{task}_int8.tflite" for task in ("kws", "vww", "resnet8", "ad")),
        "tflite/coral_tf2_mobilenet_v2_1.0_224_ptq.tflite",
        *(f"onnx/{name}_int8.onnx" for name in ("mobilenet_v2", "mobilenet_v3_small", "resnet18")),
    ),
    "float": (
        *(f"tflite/tiny_{task}_float.tflite" for task in ("vww", "resnet8", "ad")),
        "tflite/mp_face_detection_short_range.tflite",
        *(
            f"onnx/{name}.onnx"
            for name in ("mobilenet_v2", "mobilenet_v3_small", "ultraface_rfb320")
        ),
    ),
}

# The other corpus models that a baseline supports, with a shape for each dynamic input.
OTHER_MODELS: dict[str, dict[str, tuple[int, ...]]] = {
    "tflite/coral_mobilenet_v1_0.25_128_quant.tflite": {},
    "tflite/mp_selfie_segmentation.tflite": {},
    "tflite/support_ssd_mobilenet_v1_quant.tflite": {},
    "tflite/tflm_dtln_noise_suppression.tflite": {},
    "tflite/tflm_micro_speech_quantized.tflite": {},
    "tflite/tflm_person_detect.tflite": {},
    "tflite/tflm_trained_lstm.tflite": {},
    "tflite/tflm_trained_lstm_int8.tflite": {},
    "tflite/tiny_kws_float32.tflite": {},
    "onnx/ppocr_cls.onnx": {"x": (1, 3, 48, 192)},
    "onnx/ppocrv4_det.onnx": {"x": (1, 3, 480, 640)},
    "onnx/silero_vad.onnx": {"input": (1, 576), "state": (2, 1, 128)},
    "paddle/aizoo_facemask/__model__": {"": (1, 3, 260, 260)},
    "paddle/ppocr_v2_cls/inference.pdmodel": {"": (1, 3, 48, 192)},
    "paddle/ppocr_v2_en_rec/inference.pdmodel": {"": (1, 3, 32, 200)},
}
