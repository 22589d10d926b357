"""Small images for tests, and the images in what a model was sent."""

import base64
import random
from io import BytesIO

from PIL import Image

from goalgraph.plan.images import image_uri


def picture(colour="red", size=(8, 6), kind="png", **options):
    Image.new("RGB", size, colour).save(buffer := BytesIO(), kind, **options)
    return buffer.getvalue()


def noise(side):
    Image.frombytes("RGB", (side, side), random.Random(0).randbytes(side * side * 3)).save(
        data := BytesIO(), "png"
    )
    return data.getvalue()


def uri(*args, **options):
    return image_uri(picture(*args, **options))


def images_in(request):
    lists = (message["content"] for message in request.messages if isinstance(message["content"], list))
    return [part["image_url"]["url"] for parts in lists for part in parts if part["type"] == "image_url"]


def opened(url):
    return Image.open(BytesIO(base64.b64decode(url.partition(",")[2])))
