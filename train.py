"""The same as `yolo2 train`."""

import sys

from keras_yolo2.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
