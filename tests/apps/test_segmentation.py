import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import bigmm
from bigmm.errors import InputError, SettingsError, StorageError
from tests.support import run, run_json, snapshot

COLOURS = np.array([[200, 40, 40], [40, 160, 60], [30, 30, 90]])
TRUTH = np.repeat([0, 1, 2], [45, 30, 15]) + np.zeros((60, 1), int)
PHOTO = (COLOURS[TRUTH] + np.random.default_rng(0).normal(0, 4, (60, 90, 3))).round().astype(np.uint8)


@pytest.mark.parametrize(
    "image",
    [
        pytest.param(PHOTO, id="8-bit"),
        pytest.param(PHOTO.astype(int), id="int64"),
        pytest.param(PHOTO.astype(np.uint16) * 257, id="16-bit"),
        pytest.param(PHOTO.astype(np.uint16) + 30_000, id="faint 16-bit"),
        pytest.param(PHOTO / 255, id="float"),
        pytest.param(PHOTO[..., 0] // 2 + PHOTO[..., 2] // 2 * (TRUTH == 2) * 4, id="grey"),
    ],
)
def test_each_region_gets_its_mean_colour(image):
    found = bigmm.segment(image, 3)
    np.testing.assert_array_equal(found.labels, TRUTH)
    means = np.array([image[label == TRUTH].mean(0) for label in range(3)])
    np.testing.assert_allclose(found.colours.squeeze(), means)
    np.testing.assert_allclose(found.image, means[TRUTH], atol=1e-9 if image.dtype == float else 0.5)
    np.testing.assert_allclose(found.shares, [1 / 2, 1 / 3, 1 / 6])


def test_transparent_pixels_stay_so_and_take_no_segment(rng):
    hidden = rng.random(TRUTH.shape) < 0.4
    alpha = np.where(hidden, 0, rng.integers(1, 256, TRUTH.shape)).astype(np.uint8)
    image = np.dstack([np.where(hidden[..., None], rng.integers(0, 256, PHOTO.shape, np.uint8), PHOTO), alpha])
    found = bigmm.segment(Image.fromarray(image), 3)
    np.testing.assert_array_equal(found.labels, np.where(hidden, -1, TRUTH))
    np.testing.assert_array_equal(found.image[..., 3], alpha)
    assert not found.image[hidden].any()
    np.testing.assert_array_equal(bigmm.segment(np.where(hidden[..., None], np.nan, PHOTO), 3).labels, found.labels)


@pytest.mark.parametrize("k", [3, 5])
def test_a_flat_picture_is_given_back_down_to_one_pixel(caplog, k):
    image = np.full((900, 1200, 3), 250, np.uint8)
    image[:300], image[555, 777] = (250, 250, 251), (0, 0, 0)
    found = bigmm.segment(image, k)
    np.testing.assert_array_equal(found.image, image)
    assert len(found.colours) == 3
    assert ("only 3 of the 5" in caplog.text) == (k == 5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2, 3), (40, 30, 3)], ids=str)
@pytest.mark.parametrize("position", [False, True])
def test_one_colour_stays_that_colour(shape, position):
    image = np.full(shape, 7, np.uint8)
    np.testing.assert_array_equal(bigmm.segment(image, 4, position=position).image, image)


def test_clipped_regions_do_not_split_along_the_clipping(rng):
    colours = np.array([[256, 255, 254], [0, 1, 0], [120, 100, 80], [135, 100, 65]])
    truth = np.repeat([0, 1, 2, 3], [60, 40, 12, 8]) + np.zeros((100, 1), int)
    image = (colours[truth] + rng.normal(0, 2.5, (100, 120, 3))).round().clip(0, 255).astype(np.uint8)
    assert adjusted_rand_score(truth.ravel(), bigmm.segment(image, 4).labels.ravel()) > 0.99


def test_position_tells_apart_two_things_of_one_colour(rng):
    truth = np.zeros((80, 120), int)
    truth[10:40, 5:35], truth[50:70, 90:115] = 1, 2
    image = (np.where(truth, 200, 60) + rng.normal(0, 3, truth.shape)).astype(np.uint8)
    np.testing.assert_array_equal(bigmm.segment(image, 3, position=True).labels, truth)


@pytest.mark.parametrize(
    ("image", "k", "error", "message"),
    [
        pytest.param(PHOTO, 0, SettingsError, "from 1 to", id="none"),
        pytest.param(PHOTO, 10**6, SettingsError, "from 1 to", id="too many"),
        pytest.param(PHOTO.transpose(2, 0, 1), 3, InputError, "1 to 4 channels", id="channels first"),
        pytest.param(np.zeros((0, 5)), 3, InputError, "shape", id="empty"),
        pytest.param(np.zeros((5, 5, 4)), 3, InputError, "wholly transparent", id="transparent"),
    ],
)
def test_what_cannot_be_segmented_is_refused(image, k, error, message):
    with pytest.raises(error, match=message):
        bigmm.segment(image, k)


def test_saving_keeps_16_bit_grey_and_many_labels(tmp_path):
    image = (np.arange(300, dtype=np.uint16) * 200).reshape(15, 20)
    found = bigmm.segment(image, 300)
    found.save(tmp_path / "a.png", tmp_path / "labels.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), image)
    np.testing.assert_array_equal(Image.open(tmp_path / "labels.png"), found.labels)
    with pytest.raises(StorageError, match="exists"):
        found.save(tmp_path / "b.png", tmp_path / "labels.png")
    assert not (tmp_path / "b.png").exists()


@pytest.mark.parametrize("labels", ["labels.png", "labels.npy"])
def test_the_command_on_a_rotated_image_with_alpha(tmp_path, labels):
    alpha, exif = np.full(TRUTH.shape, 255, np.uint8), Image.Exif()
    alpha[:5], exif[274] = 0, 8
    Image.fromarray(np.dstack([PHOTO, alpha])).save(tmp_path / "in.png", exif=exif)
    fields = run_json("segment", "in.png", "-k", 3, "-o", "out.png", "--labels", labels, cwd=tmp_path)
    assert (fields["width"], fields["height"], fields["n_segments"]) == (60, 90, 3)
    written = np.load(tmp_path / labels) if "npy" in labels else Image.open(tmp_path / labels)
    np.testing.assert_array_equal(written, np.rot90(np.where(alpha, TRUTH, -1 if "npy" in labels else 255)))
    expected = np.dstack([COLOURS[TRUTH] * (alpha > 0)[..., None], alpha])
    np.testing.assert_allclose(np.asarray(Image.open(tmp_path / "out.png"), int), np.rot90(expected), atol=1)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("cut.png -o out.png --labels labels.npy", 1, "cut.png is damaged"),
        pytest.param("in.png -o in.png --force", 1, "overlaps the input", marks=pytest.mark.long),
        pytest.param("in.png -o cut.png --force", 1, "not a file that bigmm wrote", marks=pytest.mark.long),
        pytest.param("in.png -o out.jpg", 2, "End its name in .png", marks=pytest.mark.long),
        pytest.param("in.png -o out.png --labels out.png", 2, "share one file", marks=pytest.mark.long),
        pytest.param("in.png -o out.png --labels labels.csv", 2, ".png or .npy", marks=pytest.mark.long),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, arguments, code, message):
    Image.fromarray(PHOTO).save(tmp_path / "in.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:5000])
    before = snapshot(tmp_path)
    done = run("segment", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, message in done.stderr, snapshot(tmp_path)) == (code, True, before)
