"""Importing ultralytics without its network calls, installs and changes to the user's settings."""

import atexit
import os
import shutil
import tempfile

import cv2
import torch

_config_directory = tempfile.mkdtemp(prefix="cmst-")
atexit.register(shutil.rmtree, _config_directory, ignore_errors=True)
os.environ.update(
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_VERBOSE="false",
    YOLO_CONFIG_DIR=_config_directory,
)
_thread_counts = cv2.getNumThreads(), torch.get_num_threads()

from ultralytics.nn import tasks  # noqa: E402
from ultralytics.utils.loss import DFLoss  # noqa: E402
from ultralytics.utils.metrics import bbox_iou  # noqa: E402

cv2.setNumThreads(_thread_counts[0])
torch.set_num_threads(_thread_counts[1])

__all__ = ["DFLoss", "bbox_iou", "tasks"]
