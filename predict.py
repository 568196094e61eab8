"""The same as `yolo2 predict`."""

import sys

from keras_yolo2.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
