"""The same as `padchannel train`. See --help."""

import sys

from padchannel.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
