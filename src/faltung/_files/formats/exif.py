"""A picture's EXIF. Pillow writes it anew from its tags, so no preview of the original comes along."""

from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

from faltung._files.contents import Wanted

# These hold previews, or point to them.
_LEFT_OUT = {
    Base.MakerNote: "maker note",
    Base.XMLPacket: "XMP",
    Base.ImageResources: "Photoshop and IPTC data",
    Base.DNGPrivateData: "maker note",
    **dict.fromkeys((Base.JpegIFOffset, Base.JpegIFByteCount, Base.SubIFDs, Base.StripOffsets), "thumbnail"),
}
_RESOLUTIONS = (
    (Base.XResolution, Base.YResolution),
    (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution),
)
_SIZES = ((Base.ImageLength, Base.ImageWidth), (Base.ExifImageHeight, Base.ExifImageWidth))
# The other formats have their own places for these.
_OF_APPEARANCE = {Base.Orientation, Base.ResolutionUnit, *_RESOLUTIONS[0]}


def read(image: Image.Image) -> tuple[dict[str, Any], list[str]]:
    """Details, and the names of what there is."""
    details: dict[str, Any] = {}
    try:
        tags = image.getexif()
        details["orientation"] = tags[Base.Orientation] if tags.get(Base.Orientation) in range(1, 9) else None
        names = ["thumbnail"] * bool(tags.get_ifd(IFD.IFD1))
        for directory in _directories(tags):
            for tag in sorted(_LEFT_OUT.keys() & directory.keys()):
                names.append(_LEFT_OUT[tag])
                del directory[tag]
        details["exif"] = tags.tobytes() if tags else b""
    except Exception:  # Pillow raises what it happens to on a malformed tag, and the pixels are still good
        return details, ["malformed EXIF"]
    return details, names + ["EXIF"] * bool(tags.keys() - _OF_APPEARANCE)


def encoded(wanted: Wanted) -> bytes:
    """With the size and resolution of the result. Empty if there is nothing to say."""
    details, tags = wanted.source.details, Image.Exif()
    tags.load(details.get("exif", b""))
    if details.get("orientation"):
        tags[Base.Orientation] = int(details["orientation"])
    for directory in _directories(tags):
        for pair in _SIZES:
            if all(tag in directory for tag in pair):
                directory.update(zip(pair, wanted.shape[:2], strict=True))
        for pair in _RESOLUTIONS:
            if all(hasattr(directory.get(tag), "denominator") and directory[tag] > 0 for tag in pair):
                directory.update(zip(pair, wanted.resolution([directory[tag] for tag in pair]), strict=True))
    return tags.tobytes() if tags else b""


def _directories(tags: Image.Exif) -> list[Any]:
    return [tags, tags.get_ifd(IFD.Exif)] if IFD.Exif in tags else [tags]
