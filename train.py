"""The same as `recon train`."""

import sys

from recon.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
