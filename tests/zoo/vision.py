"""torchvision's detectors and segmenters, with seeded weights."""

import numpy as np
import torch
from torchvision.models import detection, segmentation
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from exports import ENTRIES, EXPORTERS, Entry, from_torch

UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": 4}
SMALL = {"num_classes": 4, "min_size": 128, "max_size": 160}


def backbone():
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None)


# With the higher threshold, a detector finds nothing.
DETECTORS = {
    "ssdlite": lambda least: detection.ssdlite320_mobilenet_v3_large(
        score_thresh=least, **UNTRAINED
    ),
    "retinanet": lambda least: detection.RetinaNet(backbone(), score_thresh=least, **SMALL),
    "fcos": lambda least: detection.FCOS(
        backbone(), anchor_generator=None, score_thresh=least, **SMALL
    ),
    "maskrcnn": lambda least: detection.MaskRCNN(
        backbone(),
        box_score_thresh=least,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=5,
        **SMALL,
    ),
}
SEGMENTERS = {
    "lraspp": segmentation.lraspp_mobilenet_v3_large,
    "deeplabv3": segmentation.deeplabv3_mobilenet_v3_large,
}


class Heads(torch.nn.Module):
    """A one-stage detector without its choice of boxes, which the dynamo exporter cannot trace."""

    def __init__(self, detector):
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head

    def forward(self, images):
        return tuple(self.head(list(self.backbone(images).values())).values())


def images(*shapes):
    return lambda: [
        {"images": np.random.default_rng(0).random(shape, "float32")} for shape in shapes
    ]


for exporter, dynamo in EXPORTERS.items():
    for name, make in DETECTORS.items():
        for outcome, least in {"finds": 0.001, "blind": 0.999}.items():
            ENTRIES[f"{name}-{outcome}-{exporter}"] = Entry(
                from_torch(
                    lambda make=make, least=least: make(least),
                    lambda: (torch.rand(1, 3, 128, 160),),
                    {"images": {} if dynamo else {2: "height", 3: "width"}},
                    dynamo,
                ),
                images((1, 3, 128, 160), (1, 3, 96, 64)),
                ("--input", "images=1,3,128,160"),
            )
    for name, make in SEGMENTERS.items():
        ENTRIES[f"{name}-{exporter}"] = Entry(
            from_torch(
                lambda make=make: make(**UNTRAINED),
                lambda: (torch.rand(2, 3, 96, 128),),
                {"images": {0: "batch", 2: "height", 3: "width"}},
                dynamo,
            ),
            images((1, 3, 64, 96), (3, 3, 129, 129), (0, 3, 64, 64), (1, 3, 33, 47)),
            ("--input", "images=3,3,129,129"),
        )

for name in ["ssdlite", "retinanet", "fcos"]:
    ENTRIES[f"{name}-heads-dynamo"] = Entry(
        from_torch(
            lambda name=name: Heads(DETECTORS[name](0.5)),
            lambda: (torch.rand(2, 3, 320, 320),),
            {"images": {0: "batch"}},
            dynamo=True,
        ),
        images((1, 3, 320, 320), (3, 3, 320, 320)),
        ("--max-batch", 3),
    )
