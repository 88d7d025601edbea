"""The GPU against the CPU. It needs no data and no pytest: `python -m unittest tests.test_gpu`."""

import unittest
import warnings

import torch

import vprobe
from tests.made import blobs, image_data, pictures, small_resnet
from vprobe.models.architectures import build
from vprobe.notes import Caution
from zoo.spec import RunSpec
from zoo.training import Trainer


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class AgainstTheCpu(unittest.TestCase):
    def test_probes_agree_and_use_cuda_graphs(self):
        x, y = blobs(3000, 16)
        for options in ({"precision": "float32"}, {"precision": "bfloat16"}, {"protocol": "paper", "epochs": 10}):
            with self.subTest(options), warnings.catch_warnings():
                warnings.simplefilter("error", Caution)
                gpu = vprobe.v_minimality(x, y, width=32, device="cuda", **options)
                cpu = vprobe.v_minimality(x, y, width=32, device="cpu", **options | {"precision": "float32"})
                self.assertAlmostEqual(gpu.value, cpu.value, delta=0.05 * cpu.value + 3 * cpu.stderr)

    def test_every_measure_agrees(self):
        images, labels = pictures(600)
        data = images / 127.5 - 1, labels
        start = build("resnet8", 3, width=4)
        cpu, gpu = (vprobe.measure(small_resnet(), data, data, "all", device=on, init=start) for on in ("cpu", "cuda"))
        self.assertAlmostEqual(gpu.test.accuracy, cpu.test.accuracy, delta=0.005)
        for name, expected in cpu.measures.items():
            with self.subTest(name):
                self.assertIsNone(gpu.measures[name].reason)
                # Weight noise is drawn on the device, so the two runs meet different noise.
                share = 0.5 if "pac_bayes" in name or "flatness" in name else 0.05
                slack = share * abs(expected.value) + 5 * (expected.stderr or 0)
                self.assertAlmostEqual(gpu.measures[name].value, expected.value, delta=slack)

    def test_training_converges(self):
        images, labels = pictures(300)
        data = image_data(images, labels)
        for extra in ({"augmentation": "crop-flip"}, {"regularizer": "dib", "beta": 0.1}):
            trainer = Trainer(RunSpec(width=16, z_dim=8, lr=0.01, **extra), data, torch.device("cuda"))
            for _ in range(15):
                trainer.train_epoch()
            self.assertLess(trainer.loss, 0.3)
