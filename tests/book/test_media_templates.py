"""Templates 62 and 63, on folders of files in many formats."""

import itertools

import numpy as np
import pytest
import soundfile
from PIL import Image
from templates import run, run_cells

SOUND_FORMATS = [
    (16_000, "PCM_U8", [1], ".wav"),
    (22_050, "PCM_16", [0, 2], ".WAV"),
    (44_100, "PCM_24", [1, 1], ".wav"),
    (48_000, "PCM_24", [2, 0], ".flac"),
    (96_000, "FLOAT", [1], ".wav"),
]
PITCHES = {"high": 3000, "low": 1000}


@pytest.fixture
def sounds(tmp_path):
    formats = itertools.product(PITCHES, (0.1, 0.3, 1.2), SOUND_FORMATS)
    for label, seconds, (rate, subtype, channels, suffix) in formats:
        tone = 0.4 * np.sin(2 * np.pi * PITCHES[label] * np.arange(round(rate * seconds)) / rate)
        path = tmp_path / "mes sons" / label / f"é {seconds} {rate}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, tone[:, None] * channels, rate, subtype)
    low = tmp_path / "mes sons/low"
    soundfile.write(low / "empty.wav", np.zeros(0), 8000)
    soundfile.write(low / "short.wav", np.zeros(150), 8000)
    soundfile.write(low / "cut.flac", np.random.default_rng(0).normal(0, 0.1, 80_000), 8000)
    (low / "cut.flac").write_bytes((low / "cut.flac").read_bytes()[:50_000])
    (low / ".backup").mkdir()
    soundfile.write(low / ".backup/copy.wav", np.zeros(8000), 8000)
    for name in ("failed.wav", "._copy.wav", "notes.txt", "phone.m4a"):
        (low / name).write_bytes(b"")
    return {"audio_folder": str(low.parent), "file_labels": "^([^/]+)/"}


@pytest.mark.more
def test_sounds_of_many_rates_depths_and_channels(sounds, tmp_path):
    wanted = "(clips, results, [log_mel(file, model_rate).numpy() for file in clips['path']])"
    clips, results, features = run(62, sounds | {"skip_bad_files": True}, wanted, tmp_path)

    assert (
        clips["frames"].tolist()
        == [len(one) for one in features]
        == ([8] * 5 + [28] * 5 + [118] * 5) * 2
    )
    centres = np.linspace(np.log1p(60 / 700), np.log1p(7200 / 700), 26)[1:-1]  # of the mel bands
    for label, pitch in PITCHES.items():
        band = np.abs(centres - np.log1p(pitch / 700)).argmin()
        middles = np.array([features[i][4] for i in np.flatnonzero(clips["label"] == label)])
        assert (middles.argmax(axis=1) == band).all() and np.ptp(middles[:, band]) < 0.01
    assert len(results) == 6 and (results["predicted"] == results["label"]).all()


def test_bad_sounds_are_all_named_before_training(sounds):
    steps = "def length_of", "def make_index"
    named = "cut.flac.*empty.wav has 0.0 ms.*failed.*m4a.*short.wav has 18"
    with pytest.raises(ValueError, match=f"(?s){named}"):
        run_cells(62, sounds, *steps)
    with pytest.raises(ValueError, match=r"high/é 0.1 16000.wav has no label"):
        run_cells(62, sounds | {"file_labels": {"high/other.wav": "high"}}, *steps)


@pytest.fixture
def pictures(tmp_path):
    """Upright, each is a grey with a black box at its top left. The class is how light it is."""
    folder, boxes = tmp_path / "photos", {}
    modes = ["L", "RGB", "P", "RGBA", "I;16", "CMYK", "phone"]
    for (label, grey), mode, height in itertools.product(
        {"$dark$": 80, "light": 220}.items(), modes, (16, 128)
    ):
        pixels = np.full((height, height // 2), grey, "uint8")
        pixels[: height // 2, : height // 4] = 0
        name = f"{label}/{mode[:4]}-{height}." + ("JPG" if mode in ("CMYK", "phone") else "png")
        (folder / label).mkdir(parents=True, exist_ok=True)
        boxes[name], exif = [[0, 0, height // 2, height // 4]], Image.Exif()
        if mode == "phone":
            exif[274], pixels = 6, np.rot90(pixels)
            boxes[name] = [[height // 4, 0, height // 2, height // 2]]
        image = Image.fromarray(pixels.astype("uint16") * 257 if mode == "I;16" else pixels)
        image = image if mode in ("I;16", "phone") else image.convert(mode)
        image.save(folder / name, exif=exif, quality=100)
    return {"image_folder": str(folder), "file_boxes": boxes}


@pytest.mark.more
def test_pictures_of_many_modes_with_rotated_boxes(pictures, tmp_path):
    wanted = "(index, results, [load(file, 3, longest_side).numpy() for file in index['path']])"
    index, results, images = run(63, pictures | {"boxes_on": "stored"}, wanted, tmp_path)

    assert len(index) == 28
    for row, image in zip(index.itertuples(), images, strict=True):
        height = 16 if "-16." in row.path else 64
        assert image.shape == (height, height // 2, 3)
        assert row.boxes.tolist() == [[0, 0, height / 2, height / 4]]
        grey = {"$dark$": 80, "light": 220}[row.label] / 255
        np.testing.assert_allclose(image[[1, 1, -2], [1, -2, 1], 0], [0, grey, grey], atol=0.02)
    assert len(results) == 6 and (results["predicted"] == results["label"]).all()


def test_bad_pictures_and_boxes_are_all_named_before_training(pictures, tmp_path):
    cut = tmp_path / "photos/light/L-128.png"
    cut.write_bytes(cut.read_bytes()[:-40])
    pictures["file_boxes"] |= {"light/gone.png": [], "light/RGB-16.png": [[0, 0, 8, 9]]}
    problems = r"gone.png has boxes.*phon-128.JPG is rotated.*L-128.png can't.*RGB-16.png: the box"
    with pytest.raises(ValueError, match=f"(?s){problems}"):
        run_cells(63, pictures, "def load_image", "def make_sample_folder", "def make_index")


def test_nested_folders_need_to_say_which_is_the_class(pictures, tmp_path):
    steps = "def load_image", "def make_sample_folder", "def make_index"
    with pytest.raises(ValueError, match="set class_level"):
        run_cells(63, {"image_folder": tmp_path}, *steps)
    found = run_cells(63, {"image_folder": tmp_path, "class_level": -1}, *steps)
    assert found["for_testing"]["label"].value_counts().to_dict() == {"$dark$": 3, "light": 3}
