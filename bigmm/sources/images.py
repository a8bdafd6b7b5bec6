"""Image files as arrays, the way up and in the colours that a viewer would show."""

import io
import os
from typing import Any, NamedTuple

import numpy as np

from bigmm.errors import InputError, needing_extra
from bigmm.sources.access import kind_of, open_file
from bigmm.sources.credentials import public
from bigmm.sources.files import absolute

MAX_PIXELS = 160_000_000

# Pillow keeps only the high byte of 16-bit colour. Decoded in the other byte order, the file gives its low bytes.
_OTHER_ORDER = {f"{bands};16{a}": f"{bands};16{b}" for bands in ("RGB", "RGBA", "RGBX") for a, b in ("BL", "LB", "NB")}


class Picture(NamedTuple):
    colours: np.ndarray  # (height, width, 1 or 3): uint8, uint16, or float32 where the file holds other numbers
    alpha: np.ndarray | None = None  # (height, width), of the same type; 0 is transparent
    profile: bytes | None = None  # the ICC profile that gives the colours their meaning

    @classmethod
    def of(cls, pixels: np.ndarray, profile: bytes | None = None) -> "Picture":
        """From (height, width), or (height, width, channels) where the last of 2 or 4 channels is alpha."""
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] in (2, 4):
            return cls(pixels[..., :-1], pixels[..., -1], profile)
        return cls(pixels, None, profile)


def read_image(path: str | os.PathLike[str]) -> Picture:
    """The first frame of any file that Pillow decodes, up to MAX_PIXELS."""
    with needing_extra("image", "Reading an image"):
        from PIL import Image, UnidentifiedImageError
    name = public(os.fspath(path))
    if (kind := kind_of(absolute(path))) is None:
        raise InputError(f"{name} does not exist.")
    if kind == "directory":
        raise InputError(f"{name} is a folder. Name an image file.")
    try:
        with open_file(absolute(path)) as file:
            return _decode(file, name)
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image that can be read. Save it as PNG, JPEG or TIFF.") from None
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow's decoders raise all four
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot open {name} ({reason}).") from error
        raise InputError(f"{name} is damaged or cut short ({error}). Use a whole copy of it.") from error


def picture_of(image: Any) -> Picture:
    """From one of Pillow's images, which is left as it is."""
    from PIL import ImageOps

    return _as_arrays(ImageOps.exif_transpose(image))


def eight_bits(values: np.ndarray) -> np.ndarray:
    """Whole numbers scaled from the range of their type. Floats are taken to span 0 to 1, or else stretched to fit."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.uint16:
        return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    finite = np.isfinite(values)
    low, high = float(values.min(initial=0, where=finite)), float(values.max(initial=1, where=finite))
    return np.rint((np.where(finite, values, low) - low) * (255 / (high - low))).astype(np.uint8)


def _decode(file: Any, name: str) -> Picture:
    from PIL import Image

    image = Image.open(file)
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(name)
    if image.format == "EPS":  # a program, which Pillow would hand to Ghostscript
        raise InputError(f"{name} is PostScript, which is not read. Save it as PNG, JPEG or TIFF.")
    layout, key = _layout(image), image.info.get("transparency")
    if layout == "LA;16B":
        return Picture.of(_decoded_as(file, "RGBA").view(">u2").astype(np.uint16))
    if layout in _OTHER_ORDER:
        pixels = _decoded_as(file, layout).astype(np.uint16) << 8 | _decoded_as(file, _OTHER_ORDER[layout])
        return _keyed(Picture.of(pixels, image.info.get("icc_profile")), key)
    return _as_arrays(_upright(image))


def _too_large(name: str) -> InputError:
    return InputError(f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down, or cut it up.")


def _upright(image: Any) -> Any:
    from PIL import ImageOps

    ImageOps.exif_transpose(image, in_place=True)
    return image


def _layout(image: Any) -> str | None:
    """Pillow's name for how the file packs a pixel."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    arguments = image.tile[0].args
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _decoded_as(file: Any, layout: str) -> np.ndarray:
    from PIL import Image

    image = Image.open(file)
    image.tile = [
        tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout) for tile in image.tile
    ]
    return np.asarray(_upright(image))


def _as_arrays(image: Any) -> Picture:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        is_16_bit = image.mode != "F" and values.min() >= 0 and values.max() < 2**16
        picture = Picture.of(values.astype(np.uint16 if is_16_bit else np.float32), profile)
        return _keyed(picture, image.info.get("transparency"))
    if image.mode in ("CMYK", "LAB"):
        return Picture(np.asarray(_in_srgb(image, profile)))
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return Picture.of(np.asarray(image if image.mode == mode else image.convert(mode)), profile)


def _keyed(picture: Picture, key: Any) -> Picture:
    """A PNG without an alpha channel may name one colour as transparent."""
    if key is None:
        return picture
    return picture._replace(alpha=(picture.colours != key).any(axis=2) * np.uint16(2**16 - 1))


def _in_srgb(image: Any, profile: bytes | None) -> Any:
    from PIL import ImageCms

    if profile and image.mode == "CMYK":
        try:
            return ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError:
            pass  # viewers, too, pass over a profile that they cannot use
    return image.convert("RGB")
