"""The ways to treat an image's border, one module each. Start with pad_channel.py.

A module's name is its variant's, with underscores for dashes, so that they can be listed without
importing torch. Each registers itself as a plugin's variant would.
"""
