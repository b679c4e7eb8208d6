"""The results reported in the two papers. Tables always mark them as published."""

import pandas as pd

# Stump et al., Tables III and IV: mAP@0.5 of YOLOv3, with COCO as the color source.
_DETECTION_ROWS = {
    "none": [0.647, 0.593, 0.582, 0.427],
    "identity": [0.650, 0.660, 0.610, 0.478],
    "gray_inverted": [0.676, 0.660, 0.684, 0.488],
    "gray": [0.666, 0.640, 0.693, 0.478],
    "thermaldet": [0.628, 0.689, 0.641, 0.485],
    "wct2": [0.642, 0.660, 0.643, 0.490],
    "cyclegan": [0.600, 0.669, 0.603, 0.451],
    "cycada": [0.640, 0.684, 0.634, 0.469],
    "cycada_supervised": [0.647, 0.686, 0.666, 0.469],
    "mlst": [0.629, 0.716, 0.749, 0.459],
    "mlst_supervised": [0.653, 0.723, 0.751, 0.471],
    "thermalgan": [0.642, 0.675, 0.615, 0.475],
    "infragan": [0.666, 0.687, 0.653, 0.479],
    "aug": [0.632, 0.657, 0.641, 0.419],
    "mlst_aug": [0.646, 0.664, 0.610, 0.454],
    "mlst_style_aug": [0.662, 0.713, 0.769, 0.481],
}
DETECTION = pd.DataFrame(_DETECTION_ROWS, index=["FLIR", "DSIAC", "CAMEL", "KAIST"]).T

# Suárez and Sappa, Table 1: trained on M3FD.
_FIDELITY_ROWS = {
    "cyclegan": [12.589, 0.501, 11.939, 0.419, 12.031, 0.462],
    "cut": [13.391, 0.672, 12.348, 0.537, 11.986, 0.529],
    "fastcut": [13.901, 0.703, 13.163, 0.673, 12.432, 0.611],
    "contrastive_gan": [14.734, 0.772, 17.098, 0.733, 13.133, 0.691],
}
_COLUMNS = [f"{d} {m}" for d in ("M3FD", "Thermal Stereo", "FLIR v2") for m in ("PSNR", "SSIM")]
FIDELITY = pd.DataFrame(_FIDELITY_ROWS, index=_COLUMNS).T
