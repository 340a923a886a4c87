"""A plugin with the network of the Fashion-MNIST study: `--plugin configs/small_cnn.py`."""

from torch import nn

import padchannel


@padchannel.register_model("small_cnn")
def small_cnn(num_classes: int) -> nn.Module:
    """Six padded layers under an average. At 28 pixels, padding reaches all of the last map."""
    layers: list[nn.Module] = []
    for before, width in [(3, 16), (16, 32), (32, 64)]:
        for inputs, stride in [(before, 2), (width, 1)]:
            convolution = nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, num_classes))
