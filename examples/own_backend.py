"""A feature extractor of your own. In config.json: "backend": "examples/own_backend.py:SmallFeature"."""

from keras_yolo2.backend import BaseFeatureExtractor
from keras_yolo2.network import Network


class SmallFeature(BaseFeatureExtractor):
    name = "Small"

    def build(self, net: Network, x: str) -> str:
        for number, filters in enumerate((8, 16, 24, 32)):
            x = net.conv(x, f"down_{number}", filters, kernel=3, stride=2)
        return net.add(x, net.conv(x, "context", 32, kernel=3))
