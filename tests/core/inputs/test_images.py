import torch

from dropworks.inputs.images import crop_and_flip
from dropworks.training.batches import shuffle
from tests.core.training.runs import prepared, small


def test_each_image_gets_its_own_crop_and_flip(tmp_path):
    dataset = {"train_limit": 400, "image_size": 14, "augment": {"crop": True, "flip": True}}
    rows = shuffle(prepared(small(dataset=dataset), tmp_path), 0, 0)
    images = torch.randint(256, (len(rows), 16, 16, 3), dtype=torch.uint8)
    crops = crop_and_flip(images, rows, 14, flip=True)
    for crop, (index, top, left, flip) in zip(crops, rows.tolist(), strict=True):
        expected = images[index, top : top + 14, left : left + 14]
        assert torch.equal(crop, expected.flip(1) if flip else expected)
    assert len(rows[:, 1:].unique(dim=0)) == 3 * 3 * 2
