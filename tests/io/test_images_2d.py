import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from monai_semiseg import io
from monai_semiseg.errors import UserError

GRAY = np.add.outer(np.arange(24) * 4, np.arange(40) * 3).astype(np.uint8)
CLASSES = np.zeros((24, 40), dtype=np.uint8)
CLASSES[3:12, 5:20] = 1
CLASSES[14:21, 22:37] = 2


def save_image(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def round_trip_mask(path, tmp_path):
    """Read a mask, and write it as a prediction with the class table that it gives."""
    mask = io.read_mask(path)
    values, classes = np.unique(mask.data, return_inverse=True)
    table = [
        io.LabelClass(name=str(value), value=value, color=mask.colors.get(value)) for value in values.tolist()
    ]
    scan = io.read_scan(save_image(tmp_path / "scan.jpg", GRAY))
    io.write_mask(classes, scan, io.get_mask_path(scan.source, tmp_path / "out"), table)
    with Image.open(tmp_path / "out" / "scan.png") as image:
        return image.copy()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("pixels", "channels"),
    [
        (GRAY, 1),
        (GRAY.astype(np.uint16) * 257, 1),
        (np.dstack([GRAY, CLASSES]), 1),
        (np.dstack([GRAY] * 3), 3),
        (np.dstack([GRAY] * 3 + [CLASSES]), 3),
    ],
    ids=["gray", "16 bit", "gray and alpha", "RGB", "RGBA"],
)
def test_every_kind_of_image_is_on_one_scale(tmp_path, suffix, pixels, channels):
    scan = io.read_scan(save_image(tmp_path / f"a{suffix}", pixels))
    assert scan.is_2d_image
    assert scan.data.shape == (channels, 40, 24, 1)
    for count in (1, 3):
        assert np.allclose(io.convert_channels(scan, count).data[..., 0], [GRAY.T] * count, atol=1e-3)


def test_a_image_is_read_by_content(tmp_path):
    scan = io.read_scan(save_image(tmp_path / "a.jpg", GRAY, format="PNG"))
    assert np.array_equal(scan.data[0, ..., 0], GRAY.T)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_overlays_the_image_as_shown(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save_image(tmp_path / f"a{suffix}", (CLASSES == 1) * np.uint8(255), exif=exif)
    scan = io.read_scan(path)
    assert io.read_grid(path).shape == scan.grid.shape == ((24, 40, 1) if orientation > 4 else (40, 24, 1))
    table = [io.LabelClass(name="skin", value=0), io.LabelClass(name="lesion", value=255)]
    io.write_mask((scan.data[0] > 127).astype(np.uint8), scan, tmp_path / "mask.png", table)
    with Image.open(path) as source, Image.open(tmp_path / "mask.png") as mask:
        assert np.array_equal(mask, (np.asarray(ImageOps.exif_transpose(source)) > 127) * 255)


def test_a_palette_mask_is_read_by_index(tmp_path):
    image = Image.fromarray(CLASSES)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(tmp_path / "a.png")
    assert np.array_equal(io.read_mask(tmp_path / "a.png").data[..., 0], CLASSES.T)
    result = round_trip_mask(tmp_path / "a.png", tmp_path)
    assert np.array_equal(result, CLASSES)
    assert np.array_equal(result.convert("RGB"), image.convert("RGB"))


@pytest.mark.parametrize("colors", [[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 255)]])
def test_a_color_mask_is_read_by_color(tmp_path, colors):
    rgb = np.array([(0, 0, 0), *colors], dtype=np.uint8)[CLASSES]
    both = io.read_mask(save_image(tmp_path / "a.png", rgb))
    one = io.read_mask(save_image(tmp_path / "b.png", rgb * (CLASSES == 2)[..., None]))
    assert sorted(both.colors.values()) == sorted([(0, 0, 0), *colors])
    assert np.array_equal(one.data, both.data * (CLASSES == 2).T[..., None])
    assert np.array_equal(round_trip_mask(tmp_path / "a.png", tmp_path), rgb)


def test_black_and_white_masks_agree_however_saved(tmp_path):
    white = (CLASSES > 0) * np.uint8(255)
    files = {
        "gray.png": white,
        "bits.png": white > 0,
        "rgb.png": np.dstack([white] * 3),
        "alpha.png": np.dstack([0 * white] * 3 + [white]),
        "lossy.jpg": white,
    }
    for name, pixels in files.items():
        assert np.array_equal(io.read_mask(save_image(tmp_path / name, pixels)).data[..., 0], white.T), name
    assert round_trip_mask(tmp_path / "lossy.jpg", tmp_path).mode == "L"


@pytest.mark.parametrize("pixels", [GRAY, CLASSES * 127], ids=["photograph", "three levels"])
def test_a_jpeg_with_more_than_two_levels_is_no_mask(tmp_path, pixels):
    with pytest.raises(UserError, match="not black and white"):
        io.read_mask(save_image(tmp_path / "a.jpg", pixels))


def test_a_mask_of_another_size_is_rejected(tmp_path):
    scan = io.read_scan(save_image(tmp_path / "a.png", GRAY))
    with pytest.raises(UserError, match=r"b.png is 24×40 and .*a.png is 40×24"):
        io.read_mask(save_image(tmp_path / "b.png", CLASSES.T), on=scan)


def test_stacks_truncated_files_and_huge_headers_are_rejected(tmp_path):
    save_image(tmp_path / "stack.tif", GRAY, save_all=True, append_images=[Image.fromarray(GRAY)])
    content = save_image(tmp_path / "a.png", GRAY).read_bytes()
    (tmp_path / "cut.png").write_bytes(content[:60])
    header = b"IHDR" + struct.pack(">II", 90000, 90000) + content[24:29]
    (tmp_path / "huge.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    for name, expected_message in {
        "stack.tif": "several pages",
        "cut.png": "cannot be read",
        "huge.png": "limit",
    }.items():
        with pytest.raises(UserError, match=f"{name} .*{expected_message}"):
            io.read_scan(tmp_path / name)


@pytest.mark.parametrize(
    "resample", [Image.Resampling.BOX, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS]
)
def test_antialiased_binary_mask_is_thresholded(tmp_path, resample):
    rows, columns = np.mgrid[:96, :128]
    disc = ((rows - 44) ** 2 + (columns - 60) ** 2 < 24**2) * np.uint8(255)
    Image.fromarray(disc).resize((64, 48), resample).save(tmp_path / "a.png")
    data = io.read_mask(tmp_path / "a.png").data
    assert np.unique(data).tolist() == [0, 255]
    assert np.count_nonzero(data) == pytest.approx(np.count_nonzero(disc) / 4, rel=0.05)


@pytest.mark.parametrize("colors", [[0, 128, 255], [(0, 0, 0), (255, 0, 0), (0, 255, 0)]])
def test_antialiased_mask_with_several_classes_is_an_error(tmp_path, colors):
    image = Image.fromarray(np.array(colors, np.uint8)[CLASSES])
    image.resize((150, 100), Image.Resampling.BILINEAR).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="smoothed mask"):
        io.read_mask(tmp_path / "a.png")


def test_gray_levels_of_thin_classes_are_kept(tmp_path):
    levels = np.array([0, 255, 170], np.uint8)[CLASSES]
    levels[12, 5:20] = 85
    assert np.array_equal(io.read_mask(save_image(tmp_path / "a.png", levels)).data[..., 0], levels.T)


def test_gif_and_64_bit_tiff_masks(tmp_path):
    levels = np.array([0, 255, 128], np.uint8)[CLASSES]
    tifffile.imwrite(tmp_path / "a.tif", levels.astype(np.int64))
    tifffile.imwrite(tmp_path / "b.tif", levels.astype(np.float64))
    save_image(tmp_path / "c.gif", levels)
    masks = [io.read_mask(source).data[..., 0] for source in io.find_masks([tmp_path]).sources]
    assert np.array_equal(masks, [levels.T] * 3)


@pytest.mark.parametrize(
    ("order", "colors"),
    [
        ([2, 1, 0], [(0, 0, 0), (255, 0, 0), (0, 255, 0)]),
        ([0, 1, 2], [(255, 255, 255), (0, 0, 0), (255, 0, 0)]),
    ],
    ids=["reordered black background", "black structure on white"],
)
def test_palette_background_has_the_value_0(tmp_path, order, colors):
    image = Image.fromarray(np.array(order, np.uint8)[CLASSES])
    image.putpalette(np.array(colors, np.uint8)[order].tobytes())
    image.save(tmp_path / "a.png")
    mask = io.read_mask(tmp_path / "a.png")
    assert np.array_equal(mask.data[..., 0], CLASSES.T)
    assert mask.colors == dict(enumerate(colors))
