"""Pictures, however they come, to upright 8-bit BGR arrays, and those back to files."""

import io
import math
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.files import MEGABYTE, find_files, read_bytes, replacing
from keras_yolo2.utils.pixels import array_to_bgr

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif", ".gif")
MAX_PIXELS = 175_000_000
MAX_FILE_SIZE = 1024 * MEGABYTE
# Pillow would otherwise try every format it knows, and some start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_PNG_START = b"\x89PNG"
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # for `cv2.flip`, by EXIF orientation

Size = tuple[int, int]  # width, height
PictureSource = str | PathLike[str] | bytes | np.ndarray | Image.Image


def find_pictures(folder: Path) -> list[Path]:
    return find_files(folder, SUFFIXES)


def to_bgr(source: PictureSource) -> np.ndarray:
    """A path, a file's bytes, a PIL image or an OpenCV array -> (height, width, 3) 8-bit BGR, as a viewer shows it."""
    if isinstance(source, np.ndarray):
        return array_to_bgr(source)
    if isinstance(source, str | PathLike):
        if Path(source).is_dir():
            raise UserError(f"{source} is a folder. Give a picture, or a list of pictures.")
        return read_picture(Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(bytes(source), None, "The given bytes")[0]
    if isinstance(source, Image.Image):
        return _pillow_to_bgr(ImageOps.exif_transpose(source))
    if source is None:
        raise UserError("The picture is None. cv2.imread gives that for a path that it cannot read.")
    raise UserError(f"Expected a path, bytes, a NumPy array or a PIL image, not {type(source).__name__}.")


def in_form_of(source: PictureSource, image: np.ndarray) -> np.ndarray | Image.Image:
    """A BGR result, as a PIL image if its `source` was one."""
    return Image.fromarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)) if isinstance(source, Image.Image) else image


def read_picture(path: Path) -> np.ndarray:
    """The whole picture: (height, width, 3) 8-bit BGR, upright."""
    return read_reduced(path, None)[0]


def read_reduced(path: Path, least: Size | None) -> tuple[np.ndarray, Size]:
    """The picture and its full displayed size. A JPEG may come back smaller, which is faster, but not below `least`."""
    return _decode(read_bytes(path, MAX_FILE_SIZE), least, str(path))


def read_resized(path: Path, size: Size) -> np.ndarray:
    """`resize(read_picture(path), size)` up to rounding, and several times faster for a large JPEG."""
    image, _ = read_reduced(path, (2 * size[0], 2 * size[1]))
    return resize(image, size)


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear. A large reduction averages too, so that fine texture does not turn into noise."""
    width, height = size
    if image.shape[:2] == (height, width):
        return image
    # These are the halvings that the JPEG decoder makes in `read_resized`, so files and arrays come out alike.
    while image.shape[1] >= 4 * width and image.shape[0] >= 4 * height:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    if image.shape[1] > 2 * width and image.shape[0] > 2 * height:
        image = cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(image, size)


def crop(image: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """A copy of the pixels that a box touches, and at least one."""
    size = np.array([image.shape[1], image.shape[0]])
    start = np.floor(xyxy[:2]).astype(int).clip(0, size - 1)
    end = np.ceil(xyxy[2:]).astype(int).clip(start + 1, size)
    return image[start[1] : end[1], start[0] : end[0]].copy()


def encode_picture(image: np.ndarray, suffix: str) -> bytes:
    """A file's bytes, in the format that the suffix names, or else as JPEG."""
    if suffix.lower() == ".pgm":
        suffix = ".ppm"  # its colour form
    if not cv2.haveImageWriter(f"name{suffix}"):
        suffix = ".jpg"
    return cv2.imencode(suffix, image)[1].tobytes()


def write_picture(path: Path, image: np.ndarray) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(encode_picture(image, path.suffix))


def _decode(data: bytes, least: Size | None, name: str) -> tuple[np.ndarray, Size]:
    is_cut_short = data.startswith(_JPEG_START) and not data.endswith(_JPEG_END)
    try:
        if _is_deep(data):
            image = _decode_deep(data)
            return image, (image.shape[1], image.shape[0])
        image, size = _decode_8_bits(data + _JPEG_END if is_cut_short else data, least)
    except Image.DecompressionBombError as error:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UserError(f"{name}: over the limit of {limit}. Cut it up or scale it down.") from error
    except Exception as error:  # Decoders raise all kinds on damaged bytes.
        raise UserError(
            f"{name}: not a readable picture. It is damaged, or not JPEG, PNG, BMP, TIFF or WebP."
        ) from error
    if is_cut_short and _lost_share(image) > 0.35:
        raise UserError(f"{name}: the file is cut short, and much of the picture is missing. Copy it again.")
    return image, size


def _decode_8_bits(data: bytes, least: Size | None) -> tuple[np.ndarray, Size]:
    picture = _open(data)
    size = picture.size
    # Pillow turns a TIFF upright by itself.
    orientation = 1 if picture.format == "TIFF" else _orientation(picture)
    is_sideways = orientation in (5, 6, 7, 8)
    if least and is_sideways:
        least = least[::-1]
    if least and orientation in _FLIP_CODES:
        # A flip would bring the decoder's incomplete last pixels to the front, so allow only exact reductions.
        most = math.gcd(*size, 8)
        least = max(least[0], size[0] // most), max(least[1], size[1] // most)
    picture.draft("RGB", least)
    reduction = round(size[0] / picture.width)
    image = _turn_upright(_pillow_to_bgr(picture), orientation)
    width, height = size[::-1] if is_sideways else size
    # The decoder rounds a reduced size up, and `resize` rounds it down.
    return np.ascontiguousarray(image[: height // reduction, : width // reduction]), (width, height)


def _is_deep(data: bytes) -> bool:
    """Whether the file has more than 8 bits a channel, of which Pillow keeps only the top 8 in a colour picture."""
    if data.startswith(_PNG_START):
        return data[24] == 16
    if data[:4] in TiffImagePlugin.PREFIXES:
        return max(_tiff_tags(data).get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    if data.startswith((b"P5", b"P6")):  # The header of a PGM or PPM file ends with the value of white.
        header = data[: _open(data).tile[0].offset]  # type: ignore[attr-defined]
        return int(header.split()[-1]) > 255
    return False


def _decode_deep(data: bytes) -> np.ndarray:
    if data[:4] not in TiffImagePlugin.PREFIXES:
        orientation = _orientation(_open(data))
        return _turn_upright(_decode_with_opencv(data), orientation)
    tags = _tiff_tags(data)
    _check_size(tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH])
    channels = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    has_planes = channels > 1 and tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    is_float16 = tags[TiffImagePlugin.BITSPERSAMPLE][0] == 16 and 3 in tags.get(TiffImagePlugin.SAMPLEFORMAT, ())
    if not (has_planes or is_float16):
        return _decode_with_opencv(data)  # It turns a TIFF upright by itself.
    # OpenCV scrambles the one kind and refuses the other. It reads all else, since tifffile lacks LZW.
    import tifffile

    if channels > 4:
        raise ValueError("too many channels")
    pixels = tifffile.imread(io.BytesIO(data), key=0)
    if has_planes:
        pixels = np.moveaxis(pixels, 0, -1)
    if channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    return _turn_upright(array_to_bgr(pixels), tags.get(ExifTags.Base.Orientation, 1))


def _decode_with_opencv(data: bytes) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return array_to_bgr(pixels)


def _open(data: bytes) -> Image.Image:
    """Reads the header alone."""
    picture = Image.open(io.BytesIO(data), formats=_FORMATS)
    _check_size(*picture.size)
    return picture


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _tiff_tags(data: bytes) -> TiffImagePlugin.ImageFileDirectory_v2:
    """Those of the first page. `Image.open` would refuse a TIFF of colour floats."""
    is_big_tiff = b"+" in data[2:4]
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if is_big_tiff else 8])
    file = io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    return tags


def _orientation(picture: Image.Image) -> int:
    return picture.getexif().get(ExifTags.Base.Orientation, 1)


def _turn_upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """`orientation` is EXIF's number, from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        image = cv2.transpose(image)
    if orientation in _FLIP_CODES:
        image = cv2.flip(image, _FLIP_CODES[orientation])
    return image


def _pillow_to_bgr(picture: Image.Image) -> np.ndarray:
    if picture.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip
        return array_to_bgr(np.asarray(picture))
    if picture.has_transparency_data:
        return array_to_bgr(cv2.cvtColor(np.asarray(picture.convert("RGBA")), cv2.COLOR_RGBA2BGRA))
    rgb = picture if picture.mode == "RGB" else picture.convert("RGB")
    return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)


def _lost_share(image: np.ndarray) -> float:
    """The JPEG decoder paints what a file lacks in one grey."""
    return float((image[::4, ::4] == 128).all(axis=-1).mean())
