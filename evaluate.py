"""The same as `padchannel evaluate`. See --help."""

import sys

from padchannel.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
