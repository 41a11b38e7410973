"""`lite eval`, on models whose results follow from an image's color."""

import json
from pathlib import Path

import onnx
import pytest
from PIL import Image

from lite_converter import convert
from lite_tools.board import connection
from lite_tools.cli import main
from lite_tools.wire.transports import SubprocessTransport
from support.harness.board_timeouts import extend_timeouts
from support.harness.boards import get_stdio_agent_command

COLORS = {"red": (255, 90, 0), "green": (0, 255, 90), "blue": (90, 0, 255)}
HEADER = '<ir_version: 10, opset_import: ["" : 18]> model (float[1,3,8,8] image) => (float[] y) '
CLASSIFIER = "{ mean = GlobalAveragePool(image)  y = Flatten(mean) }"
# One box, the left half of the input, whose class scores are the mean color.
DETECTOR = """{
    mean = GlobalAveragePool(image)
    shape = Constant<value = int64[3] {1, 3, 1}>()
    scores = Reshape(mean, shape)
    box = Constant<value = float[1,4,1] {2, 4, 4, 8}>()
    y = Concat<axis = 1>(box, scores)
}"""
LEFT_HALF = "0.25 0.5 0.5 1"


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("labels.txt", "red\ngreen\nblue\n")
    for name, text, options in (
        ("unnamed", CLASSIFIER, {}),
        ("classifier", CLASSIFIER, {"labels": "labels.txt"}),
        ("detector", DETECTOR, {"labels": "labels.txt", "head": "yolo", "resize": "stretch"}),
    ):
        onnx.save(onnx.parser.parse_model(HEADER + text), "model.onnx")
        convert("model.onnx", f"{name}.lite", mean=0, std=1, check=False, **options)


@pytest.fixture
def evaluate(capsys):
    """A function that returns the JSON result of `lite eval`, or else its error message."""

    def run_command(command_line):
        status = main(["eval", *command_line.split(), "--target", "numpy", "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run_command


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def write_images(colors_by_name):
    for name, color in colors_by_name.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 20), COLORS[color]).save(name, "PNG")


def get_map(report):
    return pytest.approx((report["map50"], report["map50_95"]), abs=0.006)


def test_eval_matches_class_directories_by_name(evaluate):
    write_images({"d/Red/a.PNG": "red", "d/Red/sub/b.png": "red", "d/Red/c.png": "blue"})
    write_images({"d/blue/a.png": "blue", "d/.cache/a.png": "red"})
    write_file("d/blue/notes.txt", "")
    report = evaluate("classifier.lite d")
    assert (report["top1"], report["top5"], report["image_count"]) == (0.75, 1, 4)
    assert "class 'Red' is not one of the model's 0 labels" in evaluate("unnamed.lite d")
    assert evaluate("unnamed.lite d --labels labels.txt")["top1"] == 0.75


@pytest.mark.parametrize("names", [("a", "b", "c"), ("00", "1", "002")])
def test_eval_matches_class_directories_by_order_or_number(evaluate, names):
    write_images({f"d/{name}/x.png": color for name, color in zip(names, COLORS, strict=True)})
    assert evaluate("unnamed.lite d")["top1"] == 1


def test_eval_rejects_class_order_that_contradicts_labels(evaluate):
    write_images({"d/blue/x.png": "blue", "d/lime/x.png": "green", "d/red/x.png": "red"})
    assert "class 'lime' is not one of the model's 3 labels" in evaluate("classifier.lite d")


def test_eval_selects_labeled_split_of_class_directories(evaluate):
    write_images({"d/val/red/a.png": "red", "d/test/a.png": "red"})
    assert evaluate("classifier.lite d")["split"] == "val"
    write_images({"d/train/red/a.png": "blue"})
    assert "labels for 'train', 'val': choose one with --split" in evaluate("classifier.lite d")
    assert evaluate("classifier.lite d --split train")["top1"] == 0
    assert "--split 'test' has no labels" in evaluate("classifier.lite d --split test")
    assert "a directory of images per class" in evaluate("classifier.lite d/test")


def test_eval_prints_models_side_by_side(capsys):
    write_images({"d/0/a.png": "red", "d/2/a.png": "blue"})
    onnx.save(onnx.parser.parse_model(HEADER + CLASSIFIER), "model.onnx")
    convert("model.onnx", "swapped.lite", mean=0, std=1, channel_order="bgr", check=False)
    assert main(["eval", "unnamed.lite", "swapped.lite", "d", "--target", "numpy"]) == 0
    title, header, first, second = capsys.readouterr().out.splitlines()
    assert (title, header.split()) == ("d: 2 images", ["model", "top-1", "top-5", "size", "time"])
    assert first.split()[:3] == ["unnamed.lite", "100.0", "100.0"]
    assert second.split()[:5] == ["swapped.lite", "0.0", "(-100.0)", "100.0", "(+0.0)"]


@pytest.mark.parametrize(
    "pattern", ["d/{kind}/val/{name}", "d/val/{kind}/{name}", "d/{kind}/{name}", "d/{name}"]
)
def test_eval_reads_yolo_layouts(evaluate, pattern):
    images = {"a.JPG": "red", "b.1.png": "green", "no labels.png": "blue"}
    write_images({pattern.format(kind="images", name=name): x for name, x in images.items()})
    write_file(pattern.format(kind="labels", name="a.txt"), f"\ufeff\r\n0 {LEFT_HALF} \r\n\r\n")
    # A polygon whose bounding box has an IoU of 0.72, which meets 5 of the 10 thresholds.
    write_file(pattern.format(kind="labels", name="b.1.TXT"), "1 0 0 0.36 0 0.2 1")
    report = evaluate("detector.lite d")
    assert (get_map(report), report["image_count"]) == ((1, 0.75), 3)


def test_eval_counts_false_positives_in_images_without_labels(evaluate):
    write_images({"d/images/val/a.png": "red", "d/images/test/a.png": "red"})
    Image.new("RGB", (9, 9), (200, 0, 0)).save("d/images/val/b.png")
    write_file("d/labels/val/b.txt", f"0 {LEFT_HALF}")
    assert get_map(evaluate("detector.lite d")) == (0.5, 0.5)
    assert get_map(evaluate("detector.lite d/images/val")) == (0.5, 0.5)
    write_file("d/labels/test/a.txt", f"2 {LEFT_HALF}")
    assert "choose one with --split" in evaluate("detector.lite d")
    assert get_map(evaluate("detector.lite d --split test")) == (0, 0)


@pytest.mark.parametrize("dataset", ["d", "d/data.yaml"])
def test_eval_maps_yolo_classes_by_name(evaluate, dataset):
    write_images({"d/images/a.png": "blue"})
    write_file("d/labels/a.txt", f"0 {LEFT_HALF}")
    write_file("d/data.yaml", "path: /absent/elsewhere\nnames:\n  0: blue\n  1: no\n")
    assert get_map(evaluate(f"detector.lite {dataset}")) == (1, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.5", "a line must be"),
        ("red 0.5 0.5 0.5 0.5", "a line must be"),
        ("0.5 0.5 0.5 0.5 0.5", "a line must be"),
        ("0 0.5 0.5 0.5 0.5 0.9", "a line must be"),
        ("0 20 10 8 8", "coordinates must be fractions"),
        ("0 nan 0.5 0.5 0.5", "coordinates must be fractions"),
        ("3 0.5 0.5 0.5 0.5", "the class must be below the model's class count 3, got 3"),
    ],
)
def test_eval_reports_file_and_number_of_bad_line(evaluate, line, message):
    write_images({"d/images/a.png": "red"})
    write_file("d/labels/a.txt", f"0 {LEFT_HALF}\r\n\r\n{line}\r\n")
    assert f"{Path('labels/a.txt')}:3: {message}" in evaluate("detector.lite d")


def write_coco_file(name, **changes):
    annotations = [
        {"image_id": "a", "category_id": 7, "bbox": [0, 0, 20, 20]} | changes,
        {"image_id": "b", "category_id": 1, "bbox": [0, 0, 37, 40]},
        {"image_id": "b", "category_id": 7, "bbox": [50, 0, 20, 20], "iscrowd": 1},
    ]
    images = [
        {"id": "a", "file_name": "a.png"},
        {"id": "b", "file_name": "b.png", "width": 80, "height": 40},
    ]
    categories = [{"id": 7, "name": "red"}, {"id": 1, "name": "blue"}, {"id": 0, "name": "any"}]
    contents = {"images": images, "annotations": annotations, "categories": categories}
    write_file(name, json.dumps(contents))


@pytest.mark.parametrize(
    ("file", "directory", "arguments"),
    [
        ("d/annotations/instances_val2017.json", "d/val2017", "d"),
        ("d/annotations/instances_val.json", "d/images/val", "d/annotations/instances_val.json"),
        ("d/valid/_annotations.coco.json", "d/valid", "d"),
        ("d/objects.json", "elsewhere", "d/objects.json --images elsewhere"),
    ],
)
def test_eval_reads_coco_layouts(evaluate, file, directory, arguments):
    write_images({f"{directory}/a.png": "red", f"{directory}/b.png": "blue"})
    write_coco_file(file, bbox=[0, 0, 20, 12.4])  # An IoU of 0.62. The blue one's is 0.925.
    report = evaluate(f"detector.lite {arguments}")
    assert report["map50"] == pytest.approx(1)
    assert report["map50_95"] == pytest.approx((0.3 + 0.9) / 2)


def test_eval_reports_invalid_coco_data(evaluate):
    write_coco_file("d/x.json", bbox=[1, 2, 3])
    assert "x.json: annotations[0]: invalid COCO data: bbox" in evaluate("detector.lite d/x.json")
    write_coco_file("d/x.json")
    assert "give --images" in evaluate("detector.lite d/x.json")
    write_images({"d/a.png": "red"})
    assert "b.png, which does not exist" in evaluate("detector.lite d/x.json")
    write_file("d/x.json", '{\n"images": [,')
    assert "line 2" in evaluate("detector.lite d/x.json")


def test_eval_rejects_data_of_another_task(evaluate):
    write_images({"d/red/a.png": "red"})
    assert "has no detection labels" in evaluate("detector.lite d")
    assert "all detectors or all classifiers" in evaluate("classifier.lite detector.lite d")
    assert "cannot read absent" in evaluate("classifier.lite absent")


def test_eval_runs_on_board(evaluate, tmp_path, monkeypatch):
    agent = get_stdio_agent_command(tmp_path / "agent")
    extend_timeouts(monkeypatch)
    monkeypatch.setattr(connection, "open_transport", lambda *_: SubprocessTransport(agent))
    write_images({"d/a.png": "green"})
    write_file("d/a.txt", f"1 {LEFT_HALF}")
    report = evaluate("detector.lite d --port board")
    assert get_map(report) == (1, 1)
    assert report["median_seconds"] > 0
    assert any(path.is_file() for path in (tmp_path / "agent").rglob("*"))
