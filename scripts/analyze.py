"""Make the paper's tables and figures: python scripts/analyze.py PATH... [--out DIR]"""

import sys

from padchannel.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["analyze", *sys.argv[1:]]))
