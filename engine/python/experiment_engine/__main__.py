"""The `engine` command."""

import sys

from . import _native
from ._process import hand_over


def main() -> int:
    hand_over()
    return _native.main(["engine", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
