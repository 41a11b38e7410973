"""Print the objects in each frame of a camera or a video file.

    lite convert yolov8n.onnx -o yolo.lite --pixel-input bgr --row-stride --postprocess
    python camera_loop.py yolo.lite picamera    # A Raspberry Pi camera, through Picamera2
    python camera_loop.py yolo.lite 0           # A USB camera, through OpenCV
    python camera_loop.py yolo.lite video.mp4

Any detector works. With these options, generated code reads each frame in the camera's own buffer.
"""

import argparse
import contextlib
import itertools
import time

import lite
from lite.tasks import Frame, ObjectDetector


def read_picamera(size=(1280, 720)):
    """Yield frames that are valid until the next one is requested."""
    from picamera2 import MappedArray, Picamera2

    with Picamera2() as camera:
        # libcamera names a format by its bits in a word, so the bytes of RGB888 are B, G, R.
        camera.configure(camera.create_preview_configuration({"size": size, "format": "RGB888"}))
        camera.start()
        while True:
            with camera.captured_request() as request, MappedArray(request, "main") as mapped:
                yield Frame(mapped.array, "bgr")


def read_opencv(source):
    """Yield the frames of `source`, a camera's number or a video's path, in one reused buffer."""
    import cv2

    capture, pixels = cv2.VideoCapture(int(source) if source.isdecimal() else source), None
    if not capture.isOpened():
        raise SystemExit(f"cannot open the camera or video {source!r}")
    try:
        while (result := capture.read(pixels))[0]:
            yield Frame(pixels := result[1], "bgr")
    finally:
        capture.release()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", help="a .lite file, or with --compiled a .litex file")
    parser.add_argument("source", help="picamera, a camera's number or a video file")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--frame-count", type=int, help="stop after this many frames")
    arguments = parser.parse_args()
    load_model = lite.load_compiled if arguments.compiled else lite.load
    detector = ObjectDetector(load_model(arguments.model, threads="auto"))
    frames = read_picamera() if arguments.source == "picamera" else read_opencv(arguments.source)
    with contextlib.closing(frames), contextlib.suppress(KeyboardInterrupt):
        for index, frame in enumerate(itertools.islice(frames, arguments.frame_count)):
            start = time.perf_counter()
            result = detector.detect(frame)
            print(f"frame {index}: {(time.perf_counter() - start) * 1e3:.1f} ms")
            for label, score, box in zip(result.labels, result.scores, result.boxes, strict=True):
                print(f"  {label!r} {score:.2f} at", *box.round().astype(int))


if __name__ == "__main__":
    main()
