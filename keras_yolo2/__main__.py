import sys

from keras_yolo2.cli import main

sys.exit(main())
