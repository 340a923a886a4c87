"""Gives a study the tests' model, without importing torch into its supervisor."""

import padchannel


@padchannel.register_model("tiny")
def tiny(num_classes):
    from tests.helpers import TinyNet

    return TinyNet(num_classes)
