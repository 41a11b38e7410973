"""The Paddle frontend. Importing this package registers all of its lowerings."""

from lite.system.discovery import import_submodules
from lite_converter.frontends.paddle.loader import PaddleModel

__all__ = ["PaddleModel"]

import_submodules(__name__)
