"""Reading and storing calibration samples."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import lite
from lite.dtypes import FLOAT32
from lite.inputs.preprocessing import Normalization
from lite.ir.extent import make_dynamic_dim
from lite_converter.quantize.records import Record, Reservoir
from lite_converter.quantize.samples import stream_samples
from support.models.onnx_models import make_random_array
from support.models.quantizer_models import convert_onnx, make_mlp

METADATA = Normalization().to_metadata()
IMAGE_SPEC = lite.TensorSpec("x", FLOAT32, (1, 3, 4, 6))


def read_samples(source, *specs):
    return [sample.inputs for sample in stream_samples(source, specs or [IMAGE_SPEC], METADATA)]


@pytest.mark.filterwarnings("error")
def test_stream_samples_reads_mixed_image_directory(tmp_path):
    gray = np.repeat([[40, 40, 40, 200, 200, 200]], 4, 0).astype(np.uint8)
    image = Image.fromarray(gray)
    (tmp_path / "a b" / "c").mkdir(parents=True)
    image.save(tmp_path / "GRAY.PNG")
    image.convert("RGBA").save(tmp_path / "a b" / "alpha.png")
    image.convert("P").save(tmp_path / "a b" / "c" / "palette.png", transparency=bytes(range(256)))
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    image.resize((6, 16), Image.Resampling.NEAREST).save(tmp_path / "tall.bmp")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "rotated.JPG", exif=exif, quality=100)
    Image.fromarray(gray + 1).save(tmp_path / "brighter.png")
    for other_file in (".DS_Store", "._GRAY.PNG", "notes.txt", "Thumbs.db"):
        (tmp_path / other_file).write_text("not an image")
    (tmp_path / "a b" / "loop").symlink_to(tmp_path)
    samples = np.array(read_samples(tmp_path))
    assert samples.shape == (7, 1, 1, 3, 4, 6)
    assert np.abs(samples * 255 - gray).max() < 2.1


def test_stream_samples_names_corrupt_image(tmp_path):
    Image.fromarray(np.uint8(make_random_array((64, 64)) > 0) * 255).save(
        tmp_path / "truncated.jpg"
    )
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "truncated.jpg").read_bytes()[:900])
    with pytest.raises(lite.FileError, match=r"truncated\.jpg"):
        read_samples(tmp_path)


def test_stream_samples_downscales_image_for_dynamic_dimensions(tmp_path):
    Image.linear_gradient("L").resize((4000, 2000)).save(tmp_path / "large.png")
    spec = lite.TensorSpec("x", FLOAT32, (1, 3, make_dynamic_dim("h"), make_dynamic_dim("w")))
    assert read_samples(tmp_path, spec)[0][0].shape == (1, 3, 512, 1024)


@pytest.mark.parametrize("shape", [(5, 3, 4, 6), (5, 1, 3, 4, 6)])
def test_stream_samples_accepts_every_array_format(shape, tmp_path):
    stack = make_random_array(shape)
    np.save(tmp_path / "doubles.npy", stack.astype(">f8"))
    np.save(tmp_path / "fortran.npy", np.asfortranarray(stack))
    np.savez_compressed(tmp_path / "unnamed.npz", stack)
    sources = [stack, list(stack), iter(stack), {"x": stack}, ({"x": x} for x in stack)]
    for source in (*sources, *tmp_path.iterdir()):
        np.testing.assert_array_equal(
            read_samples(source), stack.reshape(5, 1, 1, 3, 4, 6), strict=True
        )


def test_stream_samples_matches_multiple_inputs_by_name(tmp_path):
    specs = [lite.TensorSpec(name, FLOAT32, (1, 2)) for name in "ab"]
    np.savez(tmp_path / "both.npz", b=[[1.0, x] for x in range(3)], a=np.zeros((3, 2)))
    assert (
        np.array(read_samples(tmp_path / "both.npz", *specs))[:, :, 0, 0].tolist() == [[0, 1]] * 3
    )
    with pytest.raises(lite.InputError, match="same number of samples"):
        read_samples({"a": np.ones((3, 2)), "b": np.ones((4, 2))}, *specs)


def test_stream_samples_names_invalid_array(tmp_path):
    stack = make_random_array((5, 3, 4, 6))
    stack[3, 0, 0, 0] = np.nan
    with pytest.raises(lite.InputError, match="sample 3 has a NaN or an infinity in 'x'"):
        read_samples(stack)
    with pytest.raises(lite.InputError, match=r"sample 0.*expects NCHW"):
        read_samples(make_random_array((5, 4, 6, 3)))
    with pytest.raises(lite.InputError, match="no sample"):
        read_samples(tmp_path)
    np.save(path := tmp_path / "truncated.npy", stack[:3])
    path.write_bytes(path.read_bytes()[:-9])
    np.save(tmp_path / "pickle.npy", np.array([{}, {}]))
    for name in ("truncated.npy", "pickle.npy", "absent.npy"):
        with pytest.raises(lite.FileError, match=name):
            read_samples(tmp_path / name)


def test_calibration_memory_is_independent_of_sample_count(tmp_path):
    peak_bytes = []
    for sample_count in (20, 20, 200):
        np.savez(tmp_path / "data.npz", make_random_array((sample_count, 20_000)))
        tracemalloc.start()
        convert_onnx(
            make_mlp(20_000, 2), tmp_path, quantize="int8", calibration=tmp_path / "data.npz"
        )
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < peak_bytes[1] + 1_000_000  # The additional samples are 14 MB.


def test_reservoir_samples_uniformly():
    reservoir = Reservoir(io.BytesIO(), 50)
    for index in range(1000):
        reservoir.offer_record(Record([np.array(index)], [np.array(-index)]))
    indices = [int(x) for (x,), (y,) in reservoir if x == -y]
    assert len(set(indices)) == 50 and 400 < np.mean(indices) < 600
