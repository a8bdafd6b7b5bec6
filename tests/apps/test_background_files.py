"""From a video or a folder of frames to a folder of masks."""

import signal
import subprocess
import time
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

from bigmm import BackgroundSubtractor, subtract_background
from bigmm.errors import InputError, StorageError
from tests.apps import scenes
from tests.support import BIGMM, run, run_json, snapshot

FRAMES, TRUTHS = scenes.film(size=(48, 64), n_frames=30, enter=10)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "frames").mkdir()
    for t, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / "frames" / f"shot{t}.PNG")
    return tmp_path / "frames"


def save_video(path, frames=FRAMES, codec="ffv1", layout="bgr0", rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=10)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], layout
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def read_masks(folder):
    return np.array([Image.open(path) for path in sorted(folder.iterdir())])


def assert_masks_are_right(folder):
    masks = read_masks(folder)
    np.testing.assert_array_equal(masks, list(map(BackgroundSubtractor().apply, FRAMES)), strict=True)
    assert scenes.f_measure(masks, TRUTHS, 0) > 0.85


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_command_on_a_folder_with_stray_files(folder, tmp_path):
    for stray in "notes.txt", "Thumbs.db", "._shot3.png":
        (folder / stray).write_text("no image")
    (folder / "old.png").mkdir()
    fields = run_json("background", folder, "-o", "out/masks", "--background", "out/empty.png")
    assert_masks_are_right(tmp_path / "out/masks")
    assert (fields["n_frames"], fields["width"], fields["height"]) == (30, 64, 48)
    assert fields["foreground_share"] == pytest.approx(read_masks(tmp_path / "out/masks").mean() / 255)
    assert np.median(abs(np.array(Image.open("out/empty.png"), int) - FRAMES[0])) <= 3
    assert names_in(tmp_path / "out") == ["empty.png", "masks"]


def test_the_command_passes_on_its_settings(folder, tmp_path):
    assert run_json("background", folder, "-o", "masks", "--threshold", 500)["foreground_share"] == 0
    refused = run("background", folder, "-o", "other", "--learning-rate", 2)
    assert (refused.returncode, refused.stderr) == (
        2,
        "Error: The learning rate must be a number from 0 to 1, not 2.0.\n",
    )


def test_a_video_gives_the_masks_of_its_frames(tmp_path):
    assert subtract_background(save_video(tmp_path / "clip: 1.mkv"), "masks").n_frames == 30
    assert_masks_are_right(tmp_path / "masks")


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
def test_a_video_is_turned_as_a_player_turns_it(tmp_path):
    subtract_background(save_video(tmp_path / "clip.mp4", codec="libx264", layout="yuv420p", rotation=90), "masks")
    assert scenes.f_measure(read_masks(tmp_path / "masks"), np.rot90(TRUTHS, axes=(1, 2)), 0) > 0.75


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        pytest.param(lambda path: path.write_text("no image"), "shot20.PNG is not an image", id="no image"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:900]), "shot20.PNG is damaged", id="cut"),
        pytest.param(lambda path: Image.new("RGB", (9, 8)).save(path), "shot20.PNG is 9 x 8 pixels, but", id="size"),
    ],
)
def test_a_bad_frame_leaves_the_old_masks_and_nothing_new(folder, tmp_path, spoil, message):
    subtract_background(folder, "masks")
    spoil(folder / "shot20.PNG")
    before = snapshot(tmp_path)
    for output in "masks", "new":
        with pytest.raises(InputError, match=message):
            subtract_background(folder, output, background="empty.png", force=True)
    assert snapshot(tmp_path) == before
    assert names_in(tmp_path) == ["frames", "masks"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.mp4", "does not exist"),
        ("empty", "holds no images"),
        ("empty.mp4", "not a video"),
        ("notes.txt", "not a video"),
        ("list.ffconcat", "not a video"),
        ("cut.avi", "damaged or cut short"),
    ],
)
def test_what_is_no_whole_video_is_refused(tmp_path, name, message):
    whole = save_video(tmp_path / "whole.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Filmed from the bridge.\n" * 100)
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile whole.avi\n")
    before = names_in(tmp_path)
    with pytest.raises(InputError, match=message):
        subtract_background(name, "masks")
    assert names_in(tmp_path) == before


def test_a_video_that_ends_early_is_mentioned(tmp_path, caplog):
    whole = save_video(tmp_path / "whole.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) // 3])
    subtract_background("whole.mkv", "all")
    assert not caplog.text
    assert subtract_background("cut.mkv", "some").n_frames < 15
    assert "may be cut short" in caplog.text


def test_only_force_replaces_masks_and_none_of_them_remain(folder, tmp_path):
    (tmp_path / "masks").mkdir()
    subtract_background(folder, "masks")
    (folder / "shot29.PNG").unlink()
    with pytest.raises(StorageError, match="--force"):
        subtract_background(folder, "masks")
    subtract_background(folder, "masks", force=True)
    assert names_in(tmp_path / "masks") == [f"{number:08}.png" for number in range(1, 30)]


@pytest.mark.parametrize(
    ("output", "background"),
    [
        ("frames", None),
        ("frames/masks", None),
        (".", None),
        ("annotated", None),
        ("retouched", None),
        ("annotated/notes.txt", None),
        ("new", "frames/shot1.PNG"),
        ("new", "retouched/00000002.png"),
        ("new", "new/empty.png"),
    ],
)
def test_force_destroys_nothing_of_the_users(folder, tmp_path, output, background):
    for name in "annotated", "retouched":
        subtract_background(folder, name)
    (tmp_path / "annotated/notes.txt").write_text("mine")
    Image.new("L", (64, 48)).save("retouched/00000002.png")
    before = snapshot(tmp_path)
    with pytest.raises(StorageError):
        subtract_background(folder, output, background=background, force=True)
    assert snapshot(tmp_path) == before


def test_a_stopped_command_leaves_nothing(tmp_path):
    save_video(tmp_path / "long.avi", [FRAMES[0]] * 3000, "rawvideo", "bgr24")
    with subprocess.Popen([*BIGMM, "background", "long.avi", "-o", "masks", "-q"], stderr=subprocess.PIPE) as job:
        deadline = time.monotonic() + 300
        while not any(tmp_path.glob("*/*/*.png")):
            assert job.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.005)
        job.send_signal(signal.SIGTERM)
        assert b"Nothing was written" in job.communicate(timeout=60)[1]
    assert (job.returncode, names_in(tmp_path)) == (143, ["long.avi"])


@pytest.mark.long
def test_frames_and_masks_do_not_pile_up(tmp_path):
    frame, held = np.tile(FRAMES[0], (4, 4, 1)), []
    save_video(tmp_path / "long.avi", [frame] * 600, "mpeg4", "yuv420p")
    tracemalloc.start()
    try:
        subtract_background(
            "long.avi", "masks", threads=2, progress=lambda *_: held.append(tracemalloc.get_traced_memory()[0])
        )
    finally:
        tracemalloc.stop()
    assert np.median(held[500:]) - np.median(held[50:150]) < 10 * frame.nbytes
