"""Score facebook/detr-resnet-50 through its own processor and through gpuloader, and look for its objects in our boxes.

python -m bench.detr FOLDER, which has images/ and instances.json. It needs transformers, timm and pycocotools.
"""

import contextlib
import io
import sys
from typing import Any

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert, box_iou
from transformers import AutoImageProcessor, DetrForObjectDetection

import gpuloader as ds
from gpuloader import vision

_MODEL = "facebook/detr-resnet-50"
_COLUMNS = ["image", "bbox", "category_id", "image_id"]


class _Trial:
    def __init__(self, folder: str) -> None:
        self.folder, self.truth = folder, COCO(f"{folder}/instances.json")
        self.processor = AutoImageProcessor.from_pretrained(_MODEL)
        self.model = DetrForObjectDetection.from_pretrained(_MODEL).eval()

    def ours(self, *ops: Any) -> ds.Loader:
        coco = ds.CocoDataset(f"{self.folder}/images", f"{self.folder}/instances.json", columns_list=_COLUMNS)
        resize = vision.RandomShortestSize([800], 1333, antialias=True)
        normalize = vision.Normalize(self.processor.image_mean, self.processor.image_std, is_hwc=False)
        steps = [vision.Decode(), *ops, resize, vision.ConvertBoxes("xyxy"), vision.ToTensor(), normalize]
        return ds.Loader(coco.map(steps).batch(1), framework="torch", seed=0)

    def theirs(self, number: int) -> torch.Tensor:
        picture = Image.open(f"{self.folder}/images/{self.truth.imgs[number]['file_name']}").convert("RGB")
        return self.processor(picture, return_tensors="pt").pixel_values

    def detect(self, image: torch.Tensor, size: Any, least_score: float) -> dict[str, torch.Tensor]:
        return self.processor.post_process_object_detection(self.model(image.cpu()), least_score, [size])[0]

    def mean_precision(self, images: Any) -> float:
        results = []
        for number, image in images:
            found = self.detect(image, [self.truth.imgs[number][side] for side in ("height", "width")], 0)
            columns = found["labels"], found["scores"], box_convert(found["boxes"], "xyxy", "xywh")
            for label, score, box in zip(*(column.tolist() for column in columns), strict=True):
                results.append({"image_id": number, "category_id": label, "score": score, "bbox": box})
        with contextlib.redirect_stdout(io.StringIO()):
            scoring = COCOeval(self.truth, self.truth.loadRes(results), "bbox")
            for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
                step()
        return 100 * scoring.stats[0]

    def recall(self, *ops: Any) -> str:
        """How many of our boxes have a sure detection of their class that overlaps them by half."""
        hits = []
        for image, boxes, labels, _ in self.ours(*ops):
            found = self.detect(image, image.shape[2:], 0.5)
            matches = (box_iou(boxes.values.cpu(), found["boxes"]) > 0.5) & (labels.values.cpu() == found["labels"])
            hits += matches.any(dim=1).tolist()
        return f"{sum(hits)} of {len(hits)} boxes found"


@torch.no_grad()
def main(folder: str) -> None:
    trial = _Trial(folder)
    print(f"its processor: mAP {trial.mean_precision((n, trial.theirs(n)) for n in trial.truth.imgs):.2f}")
    print(f"gpuloader: mAP {trial.mean_precision((int(n), image) for image, *_, n in trial.ours()):.2f}")
    print("whole images:", trial.recall())
    crop = vision.RandomResizedCrop(600, scale=(0.4, 0.7), antialias=True)
    print("flipped and cropped:", trial.recall(vision.HorizontalFlip(), crop))


if __name__ == "__main__":
    main(*sys.argv[1:])
