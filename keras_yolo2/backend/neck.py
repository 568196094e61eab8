"""The layers that join an extractor's features of strides 8, 16 and 32 on one grid."""

import itertools

from keras_yolo2.network.layers import Network

WIDTH = 96  # channels at stride 16
FINE_WIDTH = 32  # at stride 8, where three narrow layers give tighter boxes than one wide one
CLASS_WIDTHS = {8: 64, 16: 128}  # by the stride of the grid
_INPUT_LAYERS = ("neck.fine", "neck.middle", "neck.coarse", "neck.classes")


def passthrough(
    net: Network, fine: str, middle: str, coarse: str, widest: str | None = None, *, stride: int = 16
) -> str:
    """Append the neck, and return its last layer.

    Args:
        net: The extractor.
        fine, middle, coarse: Its features of stride 8, 16 and 32. A transformer's `coarse` ones have stride 16.
        widest: The features that tell classes apart best, if they are not `coarse`. They pass by the layers that
            learn the boxes, straight to the head.
        stride: Of the grid, 8 or 16.
    """
    net.begin_neck()
    levels = [
        net.conv(middle, "neck.middle", WIDTH, activation="linear"),
        _at_stride(net, net.conv(coarse, "neck.coarse", WIDTH, activation="linear"), 16),
    ]
    if stride == 16:
        levels.append(net.conv(fine, "neck.fine", WIDTH, 2, 2, padding=0, activation="linear"))
    x = net.add(*levels, activation="relu")
    x = _residual(net, net.add(x, _wide_view(net, x)), "neck.mix")
    if stride == 16:
        x = _residual(net, x, "neck.context")
    else:
        context = net.upsample(net.conv(x, "neck.context", FINE_WIDTH, activation="linear"))
        x = net.add(context, net.conv(fine, "neck.fine", FINE_WIDTH, activation="linear"), activation="relu")
        x = _residual(net, _residual(net, x, "neck.detail"), "neck.edges")
    x = _residual(net, x, "neck.refine")

    classes = net.conv(widest or coarse, "neck.classes", CLASS_WIDTHS[stride], activation="linear")
    classes = net.pool(classes, 3, 1, padding=1, op="padded_average_pool")
    return net.concat(x, _at_stride(net, classes, stride))


def _wide_view(net: Network, x: str) -> str:
    """A detour at half the resolution, which lets a cell see the edges of a large object at little cost."""
    x = net.conv(x, "neck.down", WIDTH, 3, 2)
    x = _residual(net, _residual(net, x, "neck.wide"), "neck.wider")
    return net.upsample(x)


def _at_stride(net: Network, x: str, stride: int) -> str:
    while net.stride(x) > stride:
        x = net.upsample(x)
    return x


def _residual(net: Network, x: str, name: str) -> str:
    return net.add(x, net.conv(x, name, net.channels(x), 3))


def with_fine_grid(net: Network) -> Network:
    """The same extractor with its neck on a grid of stride 8. One that does not end in this neck stays as it is."""
    inputs = {layer.name: layer.inputs[0] for layer in net.layers if layer.in_neck}
    if not inputs.keys() >= set(_INPUT_LAYERS):
        return net
    fine, middle, coarse, widest = (inputs[name] for name in _INPUT_LAYERS)
    rebuilt = Network(net.input_size, itertools.takewhile(lambda layer: layer.name != "neck.middle", net.layers))
    passthrough(rebuilt, fine, middle, coarse, widest, stride=8)
    return rebuilt
